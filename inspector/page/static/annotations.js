// Draws the map's foreground: the rulers, the defect markers, the sensor head and the labels.

import { getColor, getFont } from "./dom.js";
import { formatDefectId, formatNumber } from "./labels.js";
import { roundUpToStep } from "./viewport.js";

const MIN_TICK_SPACING_PX = 70;
const RULER_HEIGHT_PX = 19;
const DIGIT_WIDTH_PX = 9;
const LABEL_HEIGHT_PX = 20;
const MAX_LABEL_COUNT = 14;
const MAX_MARKER_COUNT = 150; // with more visible defects than this, each is drawn as a dot
const DOT_SIZES_PX = { unsized: 8, deep: 8, medium: 6, shallow: 4 };
const MIN_MARKER_RADIUS_PX = 9;
const DIAMOND_VERTICES = [
  [1, 0],
  [0, 1],
  [-1, 0],
  [0, -1],
];

/** Draw the x and y rulers, in mm, along the bottom and left edges of `viewport`. */
export function drawRulers(context, viewport) {
  const { bounds } = viewport;
  const digitCount = Math.max(...[bounds.left, bounds.right].map((value) => formatNumber(value).length));
  const textWidthPx = DIGIT_WIDTH_PX * digitCount;
  const stepMm = roundUpToStep(Math.max(Math.max(MIN_TICK_SPACING_PX, textWidthPx) / viewport.pxPerMm, 1));
  const listTicks = (startMm, endMm) => {
    const firstIndex = Math.ceil(startMm / stepMm);
    return Array.from(
      { length: Math.floor(endMm / stepMm) - firstIndex + 1 },
      (_, index) => (firstIndex + index) * stepMm,
    );
  };
  const rulerTopPx = viewport.height - RULER_HEIGHT_PX;
  context.font = getFont("12px");
  context.textBaseline = "middle";
  context.textAlign = "left";
  const drawTickLabel = (text, x, y) => {
    context.fillStyle = getColor("surface");
    context.fillRect(x - 3, y - 8, context.measureText(text).width + 6, 16);
    context.fillStyle = getColor("muted");
    context.fillText(text, x, y + 1);
  };
  const [, minYMm] = viewport.toPlate(0, rulerTopPx - 2 * RULER_HEIGHT_PX);
  const [, maxYMm] = viewport.toPlate(0, RULER_HEIGHT_PX);
  for (const y_mm of listTicks(minYMm, maxYMm)) {
    drawTickLabel(formatNumber(y_mm), 9, viewport.toScreenY(y_mm));
    context.fillRect(0, Math.round(viewport.toScreenY(y_mm)), 6, 1);
  }
  context.fillStyle = getColor("surface");
  context.fillRect(0, rulerTopPx, viewport.width, RULER_HEIGHT_PX);
  const [maxXMm] = viewport.toPlate(viewport.width - textWidthPx, 0);
  for (const x_mm of listTicks(bounds.left, maxXMm)) {
    drawTickLabel(formatNumber(x_mm), viewport.toScreenX(x_mm) + 4, rulerTopPx + 10);
    context.fillRect(Math.round(viewport.toScreenX(x_mm)), rulerTopPx, 1, 12);
  }
}

/** Draw `text` in the `box` from `layOutLabel`. The two colours are names from the style sheet. */
export function drawLabel(context, text, box, backgroundColor, textColor) {
  context.beginPath();
  context.roundRect(box.x, box.y, box.width, LABEL_HEIGHT_PX, 5);
  context.fillStyle = getColor(backgroundColor);
  context.fill();
  context.fillStyle = getColor(textColor);
  context.fillText(text, box.x + box.width / 2, box.y + LABEL_HEIGHT_PX / 2 + 1);
}

/**
 * Set the label font, and return the box of `text` centred on `centerPx` with its lower edge at `bottomPx`.
 * The box is moved as needed to stay inside `viewport`.
 */
export function layOutLabel(context, viewport, text, centerPx, bottomPx) {
  context.font = getFont("bold 13px");
  context.textAlign = "center";
  context.textBaseline = "middle";
  const width = context.measureText(text).width + 12;
  const x = Math.min(Math.max(centerPx - width / 2, 0), viewport.width - width);
  return { x, y: Math.max(bottomPx - LABEL_HEIGHT_PX, 0), width };
}

function isOverlapping(first, second) {
  const overlapsInX = first.x < second.x + second.width && second.x < first.x + first.width;
  return overlapsInX && Math.abs(first.y - second.y) < LABEL_HEIGHT_PX;
}

/** Return the radius in pixels of the marker that encloses `defect`. */
export function getMarkerRadiusPx(viewport, defect) {
  return Math.max(MIN_MARKER_RADIUS_PX, ((defect.length_mm ?? 0) / 2) * viewport.pxPerMm + 4);
}

// The white halo keeps the line visible on any background.
function strokeWithHalo(context, colorName, widthPx) {
  for (const [name, width] of [
    ["surface", widthPx + 3],
    [colorName, widthPx],
  ]) {
    context.strokeStyle = getColor(name);
    context.lineWidth = width;
    context.stroke();
  }
}

// A sized defect is a circle, and an unsized one a diamond. A line across it shows the defect's angle.
function drawMarker(context, viewport, defect, colorName) {
  const [x, y] = [viewport.toScreenX(defect.x_mm), viewport.toScreenY(defect.y_mm)];
  const radius = getMarkerRadiusPx(viewport, defect);
  context.beginPath();
  if (defect.severity === "unsized") {
    const halfDiagonal = 1.3 * radius;
    for (const [dx, dy] of DIAMOND_VERTICES) context.lineTo(x + dx * halfDiagonal, y + dy * halfDiagonal);
    context.closePath();
  } else {
    context.arc(x, y, radius, 0, 2 * Math.PI);
  }
  if (defect.angle_deg !== null) {
    const angleRad = (defect.angle_deg * Math.PI) / 180;
    const [dx, dy] = [(radius - 4) * Math.cos(angleRad), (radius - 4) * Math.sin(angleRad)];
    context.moveTo(x - dx, y + dy);
    context.lineTo(x + dx, y - dy);
  }
  strokeWithHalo(context, colorName, 2);
}

// Dots shrink as `defectCount` grows, so that the coverage gaps between them stay visible.
function drawDot(context, viewport, defect, defectCount) {
  const size = Math.max(1.5, DOT_SIZES_PX[defect.severity] * Math.cbrt(MAX_MARKER_COUNT / defectCount));
  const [x, y] = [viewport.toScreenX(defect.x_mm), viewport.toScreenY(defect.y_mm)];
  context.fillStyle = getColor(defect.severity === "unsized" ? "foreground" : "red");
  context.fillRect(x - size / 2, y - size / 2, size, size);
}

/**
 * Draw the visible `defects`, which are sorted with the most severe first, and highlight `selectedDefect`.
 * The most severe are drawn on top, and only they are labelled.
 */
export function drawDefects(context, viewport, defects, selectedDefect) {
  const usesDots = defects.length > MAX_MARKER_COUNT;
  for (const defect of defects.toReversed()) {
    if (usesDots) drawDot(context, viewport, defect, defects.length);
    else drawMarker(context, viewport, defect, "foreground");
  }
  if (selectedDefect) drawMarker(context, viewport, selectedDefect, "blue");
  const labelBoxes = [];
  for (const defect of [...(selectedDefect ? [selectedDefect] : []), ...defects.slice(0, MAX_LABEL_COUNT)]) {
    const lossText = defect.lossFraction === null ? "?" : `${formatNumber(100 * defect.lossFraction)} %`;
    const text = `${formatDefectId(defect.id)}  ${lossText}`;
    const bottomPx =
      viewport.toScreenY(defect.y_mm) - (usesDots ? 0 : getMarkerRadiusPx(viewport, defect)) - 5;
    const box = layOutLabel(context, viewport, text, viewport.toScreenX(defect.x_mm), bottomPx);
    if (labelBoxes.some((other) => isOverlapping(box, other))) continue;
    labelBoxes.push(box);
    drawLabel(context, text, box, defect === selectedDefect ? "blue" : "foreground", "surface");
  }
}

/** Draw the position and heading of the sensor `head`: solid if `isCurrent`, otherwise dashed and grey. */
export function drawHead(context, viewport, head, isCurrent) {
  const [x, y] = [viewport.toScreenX(head.x_mm), viewport.toScreenY(head.y_mm)];
  const headingRad = (head.heading_deg * Math.PI) / 180;
  const getArrowPoint = (radius, offsetRad) => [
    x + radius * Math.cos(headingRad + offsetRad),
    y - radius * Math.sin(headingRad + offsetRad),
  ];
  context.beginPath();
  context.arc(x, y, 11, 0, 2 * Math.PI);
  context.moveTo(...getArrowPoint(15, 0.45));
  context.lineTo(...getArrowPoint(21, 0));
  context.lineTo(...getArrowPoint(15, -0.45));
  context.setLineDash(isCurrent ? [] : [4, 4]);
  strokeWithHalo(context, isCurrent ? "blue" : "muted", 3.5);
  context.setLineDash([]);
}
