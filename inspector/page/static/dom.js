// DOM and canvas helpers. They insert the service's strings as text, never as markup.

/** Return the element whose id is `id`. */
export const getElement = (id) => document.getElementById(id);

/** Create a `tag` element with `className`. Strings among `children` become text nodes. */
export function createElement(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

/** Set the content of the element `id` to `text`, unless it is unchanged. */
export function setText(id, text) {
  if (getElement(id).textContent !== text) getElement(id).textContent = text;
}

const rowSignatures = new Map();

/**
 * Replace the children of the element `id` with `buildRow(row)` for each of `rows`.
 * Unchanged rows are not rebuilt, because replacing a button during a touch would cancel the tap.
 */
export function setRows(id, rows, buildRow) {
  const signature = JSON.stringify(rows);
  if (rowSignatures.get(id) === signature) return;
  rowSignatures.set(id, signature);
  getElement(id).replaceChildren(...rows.map(buildRow));
}

const cssVariableCache = new Map();

function getCssVariable(name) {
  if (!cssVariableCache.has(name)) {
    const value = getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
    cssVariableCache.set(name, value);
  }
  return cssVariableCache.get(name);
}

/** Return the colour that the style sheet defines as `--name`, for drawing on a canvas. */
export const getColor = (name) => getCssVariable(name);

/** Return a canvas font of `style`, such as "bold 13px", in the style sheet's font family. */
export const getFont = (style) => `${style} ${getCssVariable("font-family")}`;

/**
 * Resize `canvas` to `width` × `height` CSS pixels at the screen's resolution, and clear it.
 * Return its 2D context, created with `options`, which draws in CSS pixels.
 */
export function resetCanvas(canvas, width, height, options = {}) {
  const [columnCount, rowCount] = [width, height].map((size) =>
    Math.max(1, Math.round(size * devicePixelRatio)),
  );
  if (canvas.width !== columnCount || canvas.height !== rowCount) {
    [canvas.width, canvas.height] = [columnCount, rowCount];
  }
  const context = canvas.getContext("2d", options);
  context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  context.clearRect(0, 0, width, height);
  return context;
}
