// Polls the page server for changes, and measures the age of data with the browser's own clocks.

const POLL_INTERVAL_MS = 200;
const CHANGES_TIMEOUT_MS = 4000;
const COVERAGE_TIMEOUT_MS = 60000;

/** The HTTP client of the page server. It also holds the access token. */
export class Poller {
  isUnauthorized = false;
  #token = localStorage.getItem("token");
  // The browser's clocks at the last request that succeeded, and the server's clock in its reply.
  #lastRequest = null;

  get hasToken() {
    return Boolean(this.#token);
  }

  /** Store `token` in the browser, and resume polling with it. */
  setToken(token) {
    this.#token = token.trim().replace(/[^!-~]/g, "?"); // an HTTP header accepts only printable ASCII
    localStorage.setItem("token", this.#token);
    this.isUnauthorized = false;
  }

  /** Seconds since the last request that succeeded. The monotonic clock may stop while a tablet sleeps. */
  get replyAgeS() {
    if (!this.#lastRequest) return Infinity;
    const { monotonicMs, wallMs } = this.#lastRequest;
    return Math.max(performance.now() - monotonicMs, Date.now() - wallMs) / 1000;
  }

  /**
   * Return the age in seconds of the server timestamp `at_s`, or Infinity if it is unknown.
   * The age includes the round-trip time, so it is never underestimated.
   */
  getAgeS(at_s) {
    return this.#lastRequest && at_s != null ? this.#lastRequest.serverS - at_s + this.replyAgeS : Infinity;
  }

  /** Apply the server's changes to `state` whenever the page is visible and authorized. */
  async pollForever(state) {
    for (;;) {
      if (!document.hidden && !this.isUnauthorized) {
        const requestTime = { monotonicMs: performance.now(), wallMs: Date.now() };
        const reply = await this.#fetchJson("changes", state.cursor, CHANGES_TIMEOUT_MS);
        if (reply) {
          await state.applyChanges(reply);
          this.#lastRequest = { ...requestTime, serverS: reply.now_s };
          this.#fetchCoverage(state.job);
          if (reply.job.has_more || reply.service.has_more) continue;
        }
      }
      await new Promise((resolve) => setTimeout(resolve, POLL_INTERVAL_MS));
    }
  }

  async #fetchCoverage(job) {
    const version = job.latestCoverageVersion;
    if (!version || job.isFetchingCoverage) return;
    if (version.checksum !== job.coverage?.checksum) {
      job.isFetchingCoverage = true;
      const coverage = await this.#fetchJson("coverage", { job: job.storeId }, COVERAGE_TIMEOUT_MS);
      job.isFetchingCoverage = false;
      if (!coverage) return;
      job.setCoverage({ ...coverage, checksum: version.checksum });
    }
    job.coverage.at_s = version.at_s;
  }

  // Returns null if the request fails. The data then ages, and the page shows that it is stale.
  async #fetchJson(route, query, timeoutMs) {
    const token = this.#token;
    try {
      const response = await fetch(`${route}?${new URLSearchParams(query)}`, {
        headers: token ? { Authorization: `Bearer ${token}` } : {},
        signal: AbortSignal.timeout(timeoutMs),
      });
      if (response.status === 401 && token === this.#token) this.isUnauthorized = true;
      return response.ok ? await response.json() : null;
    } catch {
      return null;
    }
  }
}
