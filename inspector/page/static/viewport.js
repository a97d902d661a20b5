// Converts between plate coordinates (mm, +y up) and screen coordinates (CSS pixels, +y down).

const MIN_PX_PER_MM = 1e-6;
const MAX_PX_PER_MM = 60;
const FIT_MARGIN_PX = 44;

/** An axis-aligned rectangle on the plate, in mm. It is empty until a point or a box is added. */
export class BoundingBox {
  left = Infinity;
  right = -Infinity;
  bottom = Infinity;
  top = -Infinity;

  /** Return the smallest box that contains each [x, y] of `points_mm`. */
  static fromPoints(points_mm) {
    const box = new BoundingBox();
    for (const [x_mm, y_mm] of points_mm) box.addPoint(x_mm, y_mm);
    return box;
  }

  get isEmpty() {
    return this.left > this.right;
  }

  addPoint(x_mm, y_mm) {
    this.addBox({ left: x_mm, right: x_mm, bottom: y_mm, top: y_mm });
  }

  addBox(other) {
    this.left = Math.min(this.left, other.left);
    this.right = Math.max(this.right, other.right);
    this.bottom = Math.min(this.bottom, other.bottom);
    this.top = Math.max(this.top, other.top);
  }

  intersectsBox(other) {
    return (
      this.left <= other.right &&
      other.left <= this.right &&
      this.bottom <= other.top &&
      other.bottom <= this.top
    );
  }
}

/** The visible part of the plate: its centre in mm, its scale, and its size in CSS pixels. */
export class Viewport {
  x_mm = 0;
  y_mm = 0;
  pxPerMm = 4;
  width = 1;
  height = 1;

  /** A string that changes whenever the viewport does. */
  get signature() {
    return [this.x_mm, this.y_mm, this.pxPerMm, this.width, this.height, devicePixelRatio].join();
  }

  get bounds() {
    return BoundingBox.fromPoints([this.toPlate(0, 0), this.toPlate(this.width, this.height)]);
  }

  clone() {
    return Object.assign(new Viewport(), this);
  }

  toScreenX(x_mm) {
    return this.width / 2 + (x_mm - this.x_mm) * this.pxPerMm;
  }

  toScreenY(y_mm) {
    return this.height / 2 - (y_mm - this.y_mm) * this.pxPerMm;
  }

  /** Return the plate position [x_mm, y_mm] at the pixel (`xPx`, `yPx`). */
  toPlate(xPx, yPx) {
    return [
      this.x_mm + (xPx - this.width / 2) / this.pxPerMm,
      this.y_mm - (yPx - this.height / 2) / this.pxPerMm,
    ];
  }

  panBy(rightPx, downPx) {
    this.x_mm -= rightPx / this.pxPerMm;
    this.y_mm += downPx / this.pxPerMm;
  }

  /** Multiply the scale by `factor`, keeping the plate position at the pixel (`xPx`, `yPx`) fixed. */
  zoomBy(factor, xPx = this.width / 2, yPx = this.height / 2) {
    const [x_mm, y_mm] = this.toPlate(xPx, yPx);
    this.pxPerMm = Math.min(Math.max(this.pxPerMm * factor, MIN_PX_PER_MM), MAX_PX_PER_MM);
    this.panBy(xPx - this.toScreenX(x_mm), yPx - this.toScreenY(y_mm));
  }

  /** Show all of `bounds`, and at least `minSpanMm` along each axis. */
  fitBounds(bounds, minSpanMm) {
    if (bounds.isEmpty) return;
    const subtractMargins = (sizePx) => Math.max(sizePx - 2 * FIT_MARGIN_PX, sizePx / 2);
    this.x_mm = (bounds.left + bounds.right) / 2;
    this.y_mm = (bounds.bottom + bounds.top) / 2;
    this.pxPerMm = Math.min(
      subtractMargins(this.width) / Math.max(bounds.right - bounds.left, minSpanMm),
      subtractMargins(this.height - FIT_MARGIN_PX / 2) / Math.max(bounds.top - bounds.bottom, minSpanMm),
    );
  }
}

/** Round `value` up to 1, 2 or 5 times a power of ten. */
export function roundUpToStep(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 5, 10].find((factor) => power * factor >= value);
}
