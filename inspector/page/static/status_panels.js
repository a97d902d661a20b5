// The header, the warnings and the health panel: the state of the service, its coils and its devices.

import { createElement, getElement, setRows, setText } from "./dom.js";
import {
  formatAge,
  formatDeviceName,
  formatDuration,
  formatIdentifier,
  formatNumber,
  joinLabels,
} from "./labels.js";

// A `health` message is published at least every 1.1 s, and the browser polls every 0.2 s.
const LIVENESS_TIMEOUT_S = 1.7;
const MAX_SYNC_AGE_S = 10;
const CONNECT_TIMEOUT_S = 2.5;
const CHECK_LABELS = { passed: "function check passed", incomplete: "function check incomplete" };
const openedAtMs = performance.now();

/** Show the state of `service` and `job`. If the data is stale, every coil and device is "unknown". */
export function updateStatusPanels({ service, job }, poller) {
  const { health } = service;
  const healthAgeS = poller.getAgeS(health?.at_s);
  const messageAgeS = Math.min(healthAgeS, poller.getAgeS(service.traces.at(-1)?.at_s));
  const isLive = messageAgeS < LIVENESS_TIMEOUT_S && healthAgeS < 2 * LIVENESS_TIMEOUT_S;
  const [state, title, detail] = isLive
    ? getLiveStatus(health)
    : getOfflineStatus(health, poller, messageAgeS);
  document.body.dataset.state = state;
  setText("status-title", title);
  setText("status-detail", detail);
  document.title = joinLabels(title, job.summary?.plan.name, "Magnetic inspector");

  const coils = Object.entries(health?.coils ?? { coils: "unknown" }).map(([name, coilState]) => [
    name,
    isLive ? coilState : "unknown",
  ]);
  setRows("coils", state === "locked" ? [] : coils, buildCoilIndicator);
  const warnings = isLive ? listWarnings(service, job, poller) : [];
  setRows("warnings", warnings, (text) => createElement("li", "", text));
  updateJobHeader(job, health);
  updateHealthPanel(health, healthAgeS, isLive);
}

// This function and the next return [state, title, detail]. The style sheet selects on the state.
function getLiveStatus({ inspecting, why_not, max_speed_mm_s }) {
  if (inspecting)
    return ["inspecting", "Inspecting", `Keep the speed under ${formatNumber(max_speed_mm_s)} mm/s`];
  return ["idle", "Not inspecting", why_not.join(", ")];
}

function getOfflineStatus(health, poller, messageAgeS) {
  if (poller.isUnauthorized) return ["locked", "Locked", "Enter the access token"];
  if (!health && performance.now() - openedAtMs < 1000 * CONNECT_TIMEOUT_S) {
    return ["connecting", "Connecting…", ""];
  }
  const durationText = Number.isFinite(messageAgeS) ? ` for ${formatDuration(messageAgeS)}` : "";
  // If the page server has not replied for half of the timeout, the service itself may still be running.
  if (poller.replyAgeS > LIVENESS_TIMEOUT_S / 2) {
    return ["dead", "No connection", `No response from the robot${durationText}`];
  }
  return ["dead", "Service not responding", `No data received${durationText}`];
}

function buildCoilIndicator([name, state]) {
  const label = createElement("span", "", formatIdentifier(name));
  const indicator = createElement("div", "coil", label, createElement("strong", "", state));
  Object.assign(indicator.dataset, { name, coil: state });
  return indicator;
}

function listWarnings({ health, error }, job, poller) {
  const fetchErrors = Object.entries(job.errors).filter(([, message]) => message);
  const isOutOfSync = job.syncedAtS !== null && poller.getAgeS(job.syncedAtS) > MAX_SYNC_AGE_S;
  return [
    health.devices.storage?.state === "failed" && "The job is not being saved",
    job.summary?.function_check === "failed" && "This job's function check failed",
    isOutOfSync && "The map and the defect list are out of date",
    ...health.warnings.map((text) => text.charAt(0).toUpperCase() + text.slice(1)),
    ...fetchErrors.map(([subject, message]) => `The ${subject} shown may be out of date: ${message}`),
    error,
  ].filter(Boolean);
}

function updateJobHeader(job, health) {
  const { summary } = job;
  const hasEnded = summary?.ended || (health && job.id && health.job !== job.id);
  setText("job-name", summary?.plan.name || (job.id ? `Job ${job.id}` : "Magnetic inspector"));
  const wallText = summary && `${summary.wall_mm} mm wall`;
  setText(
    "job-details",
    joinLabels(hasEnded && "Ended", summary?.plan.asset, wallText, CHECK_LABELS[summary?.function_check]),
  );
  getElement("loading").hidden = job.isLoaded || !health;
}

function updateHealthPanel(health, healthAgeS, isLive) {
  setText("health-age", formatAge(healthAgeS));
  const rows = Object.entries(health?.devices ?? {}).map(([name, { state, age_s, detail }]) => ({
    name,
    state: isLive ? state : "unknown",
    // Storage has no `age_s`, so it takes the age of the `health` message. For any other device, a null
    // `age_s` means that it has never responded.
    ageText:
      (age_s !== null || name === "storage") && Number.isFinite(healthAgeS)
        ? formatDuration(age_s + healthAgeS)
        : "–",
    detail: isLive ? detail : null,
  }));
  rows.sort((first, second) => (first.state === "ok") - (second.state === "ok"));
  setRows("devices", rows, buildDeviceRow);
  const dropCounts = Object.entries(health?.drops ?? {}).filter(([, count]) => count);
  const dropsText = dropCounts.map(([name, count]) => `${name} ${formatNumber(count)}`).join(", ");
  setText("drops", dropsText && `Dropped: ${dropsText}`);
}

function buildDeviceRow({ name, state, ageText, detail }) {
  const row = createElement(
    "div",
    "device",
    createElement("span", "", formatDeviceName(name)),
    createElement("b", "", state),
    createElement("small", "", ageText),
  );
  if (detail) row.append(createElement("p", "detail", detail));
  row.dataset.health = state;
  return row;
}
