// Converts pointer and wheel events to pan, zoom and tap gestures.

const MAX_TAP_TRAVEL_PX = 8;
const WHEEL_ZOOM_PER_PX = 0.002;
const WHEEL_LINE_HEIGHT_PX = 30;

/**
 * Listen for gestures on `canvas`. A drag calls `onPan(rightPx, downPx)`, a pinch or the wheel calls
 * `onZoom(factor, xPx, yPx)`, and a touch that does not move calls `onTap(xPx, yPx)`.
 */
export function addGestureListeners(canvas, { onPan, onZoom, onTap }) {
  const pointerPositions = new Map();
  let travelPx = 0;

  const getEventPosition = (event) => {
    const { left, top } = canvas.getBoundingClientRect();
    return [event.clientX - left, event.clientY - top];
  };
  // Returns the midpoint of the first two pointers, and the distance between them (0 for one pointer).
  const measurePointers = () => {
    const [[x1, y1], [x2, y2] = [x1, y1]] = pointerPositions.values();
    return { x: (x1 + x2) / 2, y: (y1 + y2) / 2, distance: Math.hypot(x1 - x2, y1 - y2) };
  };

  canvas.addEventListener("pointerdown", (event) => {
    canvas.setPointerCapture(event.pointerId);
    pointerPositions.set(event.pointerId, getEventPosition(event));
    travelPx = pointerPositions.size > 1 ? Infinity : 0;
  });
  canvas.addEventListener("pointermove", (event) => {
    if (!pointerPositions.has(event.pointerId)) return;
    const previous = measurePointers();
    pointerPositions.set(event.pointerId, getEventPosition(event));
    const current = measurePointers();
    travelPx += Math.hypot(current.x - previous.x, current.y - previous.y);
    if (travelPx < MAX_TAP_TRAVEL_PX) return;
    onPan(current.x - previous.x, current.y - previous.y);
    if (previous.distance && current.distance) {
      onZoom(current.distance / previous.distance, current.x, current.y);
    }
  });
  canvas.addEventListener("pointerup", (event) => {
    if (pointerPositions.delete(event.pointerId) && travelPx < MAX_TAP_TRAVEL_PX) {
      onTap(...getEventPosition(event));
    }
  });
  canvas.addEventListener("pointercancel", (event) => pointerPositions.delete(event.pointerId));
  canvas.addEventListener(
    "wheel",
    (event) => {
      event.preventDefault();
      const pxPerUnit = event.deltaMode ? WHEEL_LINE_HEIGHT_PX : 1;
      onZoom(Math.exp(-WHEEL_ZOOM_PER_PX * event.deltaY * pxPerUnit), ...getEventPosition(event));
    },
    { passive: false },
  );
}
