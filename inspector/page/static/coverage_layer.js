// Draws inspected regions and gaps, and looks up gaps. The background is hatched, so steel counts as not
// inspected by default. Only a region that the service reports as inspected gets a solid fill.

import { getColor } from "./dom.js";

const HATCH_SPACING_PX = 9;
const MIN_SEGMENT_LENGTH_PX = 0.7;
const MIN_GAP_SIZE_PX = 3;

/** Return whether a gap's `reason` is a fault, as opposed to steel that the ring has not visited. */
export const isFault = (reason) => reason !== "not_visited";

function createHatchPattern(context, backgroundColor, lineColor, isRising) {
  const size = Math.round(HATCH_SPACING_PX * devicePixelRatio);
  const tile = Object.assign(document.createElement("canvas"), { width: size, height: size });
  const tileContext = tile.getContext("2d");
  tileContext.fillStyle = getColor(backgroundColor);
  tileContext.fillRect(0, 0, size, size);
  tileContext.strokeStyle = getColor(lineColor);
  tileContext.lineWidth = (isRising ? 0.8 : 1.6) * devicePixelRatio;
  for (const offset of [-size, 0, size]) {
    tileContext.moveTo(offset - size, isRising ? 2 * size : -size);
    tileContext.lineTo(offset + 2 * size, isRising ? -size : 2 * size);
  }
  tileContext.stroke();
  const pattern = context.createPattern(tile, "repeat");
  pattern.setTransform(new DOMMatrix().scale(1 / devicePixelRatio));
  return pattern;
}

/** Fill all of `viewport` with the hatching that means "not inspected". */
export function drawUninspectedBackground(context, viewport) {
  context.fillStyle = createHatchPattern(context, "surface", "hatch", true);
  context.fillRect(0, 0, viewport.width, viewport.height);
}

function addOutlineToPath(context, viewport, outline_mm) {
  const [startX, startY] = [viewport.toScreenX(outline_mm[0][0]), viewport.toScreenY(outline_mm[0][1])];
  let [previousX, previousY] = [startX, startY];
  context.moveTo(startX, startY);
  for (const point of outline_mm) {
    const x = viewport.toScreenX(point[0]);
    const y = viewport.toScreenY(point[1]);
    if (Math.abs(x - previousX) + Math.abs(y - previousY) < MIN_SEGMENT_LENGTH_PX) continue;
    context.lineTo(x, y);
    previousX = x;
    previousY = y;
  }
  context.lineTo(startX, startY);
}

// Returns false, and leaves the path empty, if `region` lies outside `viewport`.
function buildRegionPath(context, viewport, region) {
  context.beginPath();
  if (!region.bounds.intersectsBox(viewport.bounds)) return false;
  for (const outline_mm of [region.outline_mm, ...region.holes_mm]) {
    addOutlineToPath(context, viewport, outline_mm);
  }
  return true;
}

/** Fill `regions` with the solid colour that means "inspected". */
export function drawInspectedRegions(context, viewport, regions) {
  context.fillStyle = getColor("inspected");
  for (const region of regions) if (buildRegionPath(context, viewport, region)) context.fill("evenodd");
}

/** Draw `gaps` with a border and a minimum size, so that each is visible at any zoom. */
export function drawGaps(context, viewport, gaps) {
  const faultPattern = createHatchPattern(context, "amber", "dark-amber", false);
  context.lineWidth = 1;
  for (const gap of gaps) {
    if (!buildRegionPath(context, viewport, gap)) continue;
    const { left, right, bottom, top } = gap.bounds;
    if (Math.max(right - left, top - bottom) * viewport.pxPerMm < MIN_GAP_SIZE_PX) {
      context.beginPath();
      context.rect(
        viewport.toScreenX(left) - 1,
        viewport.toScreenY(top) - 1,
        MIN_GAP_SIZE_PX,
        MIN_GAP_SIZE_PX,
      );
    }
    context.strokeStyle = getColor(isFault(gap.reason) ? "dark-amber" : "muted");
    context.fillStyle = faultPattern;
    if (isFault(gap.reason)) context.fill("evenodd");
    context.stroke();
  }
}

/** Stroke the polygon `outline_mm` with a line of `widthPx` in the style sheet's colour `colorName`. */
export function drawOutline(context, viewport, outline_mm, colorName, widthPx) {
  context.beginPath();
  addOutlineToPath(context, viewport, outline_mm);
  context.strokeStyle = getColor(colorName);
  context.lineWidth = widthPx;
  context.stroke();
}

/** Return whether the point [x_mm, y_mm] lies inside `region` and outside its holes (even-odd rule). */
export function containsPoint(region, [x_mm, y_mm]) {
  let isInside = false;
  for (const outline of [region.outline_mm, ...region.holes_mm]) {
    outline.forEach(([x, y], index) => {
      const [previousX, previousY] = outline.at(index - 1);
      const crossesRow = y > y_mm !== previousY > y_mm;
      if (crossesRow && x_mm < x + ((previousX - x) * (y_mm - y)) / (previousY - y)) isInside = !isInside;
    });
  }
  return isInside;
}

/** Return the gap in `updatedGaps` that corresponds to the outdated `gap`, or undefined if none remains. */
export function findUpdatedGap(gap, updatedGaps) {
  const getAreaDifference = (other) => Math.abs(other.area_mm2 - gap.area_mm2);
  const candidates = updatedGaps.filter(
    (other) => other.reason === gap.reason && other.bounds.intersectsBox(gap.bounds),
  );
  return candidates.sort((first, second) => getAreaDifference(first) - getAreaDifference(second))[0];
}
