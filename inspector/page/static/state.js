// The browser's copy of the page server's two state stores: the service's status, and the latest job.

import { decodeTile } from "./cell_layer.js";
import { BoundingBox } from "./viewport.js";

const MAX_TRACE_COUNT = 120;
// Minimum wall loss of each severity, as a fraction of the wall thickness.
const DEEP_LOSS_FRACTION = 0.5;
const MEDIUM_LOSS_FRACTION = 0.25;

/** All data that the page shows. */
export class PageState {
  service = new ServiceState();
  job = new JobState("");

  /** The query parameters that request only the changes that this state lacks. */
  get cursor() {
    const { service, job } = this;
    return {
      service: service.storeId,
      service_version: service.version,
      job: job.storeId,
      job_version: job.version,
    };
  }

  /** Apply `reply`, a response of the `/changes` route. */
  async applyChanges(reply) {
    if (reply.service.store_id !== this.service.storeId) this.#clearTimestamps();
    this.service.applyChanges(reply.service);
    // A new store is empty until the service responds. Until then, keep showing the previous job data.
    if (reply.job.store_id !== this.job.storeId && reply.job.items.length) {
      this.job = new JobState(reply.job.store_id);
    }
    if (reply.job.store_id === this.job.storeId) await this.job.applyChanges(reply.job);
    else this.job.isLoaded = false;
  }

  // A new store may belong to another server process, whose clock has another origin.
  #clearTimestamps() {
    const { service, job } = this;
    for (const record of [service.health, service.head, job.coverage, job.look]) {
      if (record) record.at_s = null;
    }
    [service.traces, job.syncedAtS, job.latestCoverageVersion] = [[], null, null];
  }
}

class ServiceState {
  storeId = "";
  version = 0;
  health = null;
  head = null;
  error = null;
  traces = [];

  applyChanges({ store_id, version, items }) {
    [this.storeId, this.version] = [store_id, version];
    for (const [kind, value] of items) {
      if (kind === "trace") this.traces.push(value);
      else this[kind] = value;
    }
    this.traces.splice(0, this.traces.length - MAX_TRACE_COUNT);
  }
}

// The map data of one odometry frame. Positions in different frames are unrelated.
class FrameState {
  tiles = new Map();
  inspected = [];
  gaps = [];
  bounds = new BoundingBox();
}

class JobState {
  version = 0;
  mapRevision = 0; // incremented by each change that is visible on the map
  id = null;
  isLoaded = false;
  syncedAtS = null; // when the server last confirmed that it has missed no defect
  summary = null;
  coverage = null;
  latestCoverageVersion = null; // checksum and timestamp of the coverage that the server holds
  isFetchingCoverage = false;
  look = null; // the latest look's result
  lookImage = null; // the latest JPEG, with the result of the look that it belongs to
  errors = {}; // message by subject
  frames = new Map();
  #defects = new Map();
  #rankedDefects = null;

  constructor(storeId) {
    this.storeId = storeId;
  }

  async applyChanges({ version, items }) {
    const tiles = await Promise.all(
      items.filter(([kind]) => kind === "tile").map(([, encodedTile]) => decodeTile(encodedTile)),
    );
    for (const tile of tiles) {
      const frame = this.#getOrCreateFrame(tile.frame);
      frame.tiles.set(`${tile.column},${tile.row}`, tile);
      frame.bounds.addBox(tile.bounds);
      this.mapRevision++;
    }
    for (const [kind, value] of items) {
      if (kind === "defect") this.#setDefect(value);
      else if (kind === "summary") this.#setSummary(value);
      else if (kind === "coverage") this.latestCoverageVersion = value;
      else if (kind === "error") this.errors[value.subject] = value.message;
      else if (kind === "job") this.id = value;
      else if (kind === "loaded") this.isLoaded = value;
      else if (kind === "synced_at_s") this.syncedAtS = value;
      else if (kind === "look") this.look = value;
      else if (kind === "look_image") this.lookImage = value;
    }
    this.version = version;
  }

  setCoverage(coverage) {
    this.coverage = coverage;
    for (const frame of this.frames.values()) [frame.inspected, frame.gaps] = [[], []];
    for (const kind of ["inspected", "gaps"]) {
      for (const region of coverage[kind]) {
        const frame = this.#getOrCreateFrame(region.frame);
        region.bounds = BoundingBox.fromPoints(region.outline_mm);
        frame[kind].push(region);
        frame.bounds.addBox(region.bounds);
      }
    }
    this.mapRevision++;
  }

  /** The active defects, the most severe first, each with its `lossFraction` and `severity`. */
  get rankedDefects() {
    if (!this.#rankedDefects) {
      const wall_mm = this.summary?.wall_mm;
      this.#rankedDefects = [...this.#defects.values()].sort(compareSeverity);
      for (const defect of this.#rankedDefects) Object.assign(defect, classifySeverity(defect, wall_mm));
    }
    return this.#rankedDefects;
  }

  #getOrCreateFrame(frameId) {
    if (!this.frames.has(frameId)) this.frames.set(frameId, new FrameState());
    return this.frames.get(frameId);
  }

  #setDefect(defect) {
    if (defect.status === "active") {
      this.#defects.set(defect.id, defect);
      this.#getOrCreateFrame(defect.frame).bounds.addPoint(defect.x_mm, defect.y_mm);
    } else {
      this.#defects.delete(defect.id);
    }
    this.#rankedDefects = null;
    this.mapRevision++;
  }

  #setSummary(summary) {
    const previousSummary = this.summary;
    this.summary = summary;
    if (previousSummary) return;
    const { area } = summary.plan;
    if (area) this.#getOrCreateFrame(area.frame).bounds.addBox(BoundingBox.fromPoints(area.outline_mm));
    this.#rankedDefects = null;
    this.mapRevision++;
  }
}

// Compares lexicographically by `severity_key`, which the server computes as it does for the report.
function compareSeverity(first, second) {
  const keyIndex = first.severity_key.findIndex((value, index) => value !== second.severity_key[index]);
  return first.severity_key[keyIndex] - second.severity_key[keyIndex];
}

function classifySeverity({ side, depth_mm }, wall_mm) {
  if (side === "through") return { lossFraction: 1, severity: "deep" };
  if (depth_mm === null || !wall_mm) return { lossFraction: null, severity: "unsized" };
  const lossFraction = Math.min(depth_mm / wall_mm, 1);
  if (lossFraction >= DEEP_LOSS_FRACTION) return { lossFraction, severity: "deep" };
  return { lossFraction, severity: lossFraction >= MEDIUM_LOSS_FRACTION ? "medium" : "shallow" };
}
