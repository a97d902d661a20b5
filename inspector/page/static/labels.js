// Formats the service's identifiers and numbers for display.

const DEVICE_LABELS = { assess: "Assessment", poses: "Position" };
const SIDE_LABELS = { near: "near side", far: "far side", through: "through the wall" };

/** Return the snake_case `identifier` as capitalized words: "ring_coil" becomes "Ring coil". */
export function formatIdentifier(identifier) {
  return identifier.charAt(0).toUpperCase() + identifier.slice(1).replaceAll("_", " ");
}

/** Return the label of the device that a `health` message calls `name`. */
export const formatDeviceName = (name) => DEVICE_LABELS[name] ?? formatIdentifier(name);

/** Return the label of the defect `id`, which is the same as in the report. */
export const formatDefectId = (id) => `D${id}`;

/** Return the label of a defect's `side`, or undefined if the side is unknown. */
export const formatSide = (side) => SIDE_LABELS[side];

/** Join the truthy `labels` with a middle dot. */
export const joinLabels = (...labels) => labels.filter(Boolean).join(" · ");

const NUMBER_FORMATS = [0, 1, 2].map(
  (digits) => new Intl.NumberFormat("en", { minimumFractionDigits: digits, maximumFractionDigits: digits }),
);

/**
 * Format `value` with `decimalCount` (0 to 2) decimals.
 * A thin space separates the thousands, because many locales use the comma as the decimal mark.
 */
export function formatNumber(value, decimalCount = 0) {
  return NUMBER_FORMATS[decimalCount]
    .format(value)
    .replace(/^-(?=[0.]*$)/, "")
    .replace("-", "−")
    .replaceAll(",", "\u202f");
}

/** Format a position on the plate, rounded to whole millimetres. */
export const formatPosition = ({ x_mm, y_mm }) => `x ${formatNumber(x_mm)}, y ${formatNumber(y_mm)} mm`;

/** Format `area_mm2` in mm², or in m² from 0.1 m². */
export function formatArea(area_mm2) {
  if (area_mm2 >= 1e5) return `${formatNumber(area_mm2 / 1e6, 2)} m²`;
  return `${formatNumber(area_mm2, area_mm2 > 0 && area_mm2 < 10 ? 1 : 0)} mm²`;
}

/** Format `durationS` in seconds, minutes or hours. */
export function formatDuration(durationS) {
  if (durationS < 9.95) return `${formatNumber(Math.max(durationS, 0), 1)} s`;
  if (durationS < 120) return `${formatNumber(durationS)} s`;
  return durationS < 7200 ? `${formatNumber(durationS / 60)} min` : `${formatNumber(durationS / 3600, 1)} h`;
}

/** Format `ageS` as in "3 min ago", or return "" if it is not finite. */
export const formatAge = (ageS) => (Number.isFinite(ageS) ? `${formatDuration(ageS)} ago` : "");
