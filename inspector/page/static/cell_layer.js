// Draws the map's 1 mm cells. When zoomed out, a pixel shows the highest defect probability of its cells,
// so that no defect signal disappears.

import { BoundingBox } from "./viewport.js";

// These two must equal the constants in tiles.py.
const TILE_SIZE_MM = 64;
const PROBABILITY_STEP_COUNT = 15;
const MAX_POOLING_LEVEL = Math.log2(TILE_SIZE_MM);
const MIN_CELL_SIZE_PX = 1.5;
const TRACK_RGBA = [18, 60, 90, 32];
const MIN_SIGNAL_PROBABILITY = 0.2;
const SIGNAL_COLOR_RAMP = [
  [245, 144, 165],
  [179, 18, 46],
  [92, 6, 32],
];

function computeCellColor(p_defect) {
  if (p_defect < MIN_SIGNAL_PROBABILITY) return TRACK_RGBA;
  const signalFraction = (p_defect - MIN_SIGNAL_PROBABILITY) / (1 - MIN_SIGNAL_PROBABILITY);
  const position = signalFraction * (SIGNAL_COLOR_RAMP.length - 1);
  const index = Math.min(Math.floor(position), SIGNAL_COLOR_RAMP.length - 2);
  const [start, end] = SIGNAL_COLOR_RAMP.slice(index);
  return [...start.map((value, channel) => value + (end[channel] - value) * (position - index)), 255];
}

const STEP_COLORS = Array.from({ length: PROBABILITY_STEP_COUNT + 1 }, (_, step) =>
  computeCellColor(step / PROBABILITY_STEP_COUNT),
);
// RGBA by cell value. The value 0 means that the cell has no reading, and is transparent.
const PALETTE = new Uint32Array(Uint8ClampedArray.from([0, 0, 0, 0, ...STEP_COLORS.flat()]).buffer);

/** Decompress a tile from the server, and compute the bounds of its cells that have a reading. */
export async function decodeTile({ frame, column, row, cells }) {
  const binaryString = atob(cells);
  const compressed = new Uint8Array(binaryString.length).map((_, index) => binaryString.charCodeAt(index));
  const stream = new Response(compressed).body.pipeThrough(new DecompressionStream("deflate"));
  const values = new Uint8Array(await new Response(stream).arrayBuffer());
  const bounds = new BoundingBox();
  for (let index = 0; index < values.length; index++) {
    if (!values[index]) continue;
    const x_mm = column * TILE_SIZE_MM + (index % TILE_SIZE_MM);
    bounds.addPoint(x_mm, row * TILE_SIZE_MM + (index >> MAX_POOLING_LEVEL));
  }
  return { frame, column, row, bounds, valuesByLevel: [values] };
}

// Returns the values of `tile`, max-pooled over squares of 2 ** level cells a side. Each level is cached.
function getPooledValues(tile, level) {
  if (!tile.valuesByLevel[level]) {
    const finer = getPooledValues(tile, level - 1);
    const sideLength = TILE_SIZE_MM >> level;
    const values = new Uint8Array(sideLength * sideLength);
    for (let y = 0; y < sideLength; y++) {
      for (let x = 0; x < sideLength; x++) {
        const lower = 4 * y * sideLength + 2 * x;
        const upper = lower + 2 * sideLength;
        values[y * sideLength + x] = Math.max(finer[lower], finer[lower + 1], finer[upper], finer[upper + 1]);
      }
    }
    tile.valuesByLevel[level] = values;
  }
  return tile.valuesByLevel[level];
}

const bufferCanvas = document.createElement("canvas");

/** Draw the cells of `tiles`, a Map of decoded tiles, that lie within `viewport`. */
export function drawCells(context, viewport, tiles) {
  const level = Math.max(0, Math.ceil(Math.log2(MIN_CELL_SIZE_PX / viewport.pxPerMm)));
  const cellSizeMm = 2 ** level;
  const { bounds } = viewport;
  const [left, top] = [Math.floor(bounds.left / cellSizeMm) - 1, Math.ceil(bounds.top / cellSizeMm) + 1];
  const columnCount = Math.ceil(bounds.right / cellSizeMm) + 2 - left;
  const rowCount = top - Math.floor(bounds.bottom / cellSizeMm) + 2;
  const maxValues = new Uint8Array(columnCount * rowCount);
  const poolingLevel = Math.min(level, MAX_POOLING_LEVEL);
  const sideLength = TILE_SIZE_MM >> poolingLevel;
  for (const tile of tiles.values()) {
    const firstColumn = Math.floor((tile.column * TILE_SIZE_MM) / cellSizeMm) - left;
    const bottomRow = top - Math.floor((tile.row * TILE_SIZE_MM) / cellSizeMm);
    const [xStart, xEnd] = [Math.max(0, -firstColumn), Math.min(sideLength, columnCount - firstColumn)];
    const [yStart, yEnd] = [Math.max(0, bottomRow - rowCount + 1), Math.min(sideLength, bottomRow + 1)];
    if (xStart >= xEnd || yStart >= yEnd) continue;
    const values = getPooledValues(tile, poolingLevel);
    for (let y = yStart; y < yEnd; y++) {
      const offset = (bottomRow - y) * columnCount + firstColumn;
      for (let x = xStart; x < xEnd; x++) {
        maxValues[offset + x] = Math.max(maxValues[offset + x], values[y * sideLength + x]);
      }
    }
  }
  const image = new ImageData(columnCount, rowCount);
  const pixels = new Uint32Array(image.data.buffer);
  for (let index = 0; index < pixels.length; index++) pixels[index] = PALETTE[maxValues[index]];
  [bufferCanvas.width, bufferCanvas.height] = [columnCount, rowCount];
  bufferCanvas.getContext("2d").putImageData(image, 0, 0);
  const cellSizePx = cellSizeMm * viewport.pxPerMm;
  context.imageSmoothingEnabled = false;
  // Cells are centred on whole millimetres, so their edges are offset by 0.5 mm.
  const leftPx = viewport.toScreenX(left * cellSizeMm - 0.5);
  const topPx = viewport.toScreenY((top + 1) * cellSizeMm - 0.5);
  context.drawImage(bufferCanvas, leftPx, topPx, columnCount * cellSizePx, rowCount * cellSizePx);
}
