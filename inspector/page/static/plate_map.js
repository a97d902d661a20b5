// The map panel: selects the odometry frame and the viewport, and draws the layers in order.

import {
  drawDefects,
  drawHead,
  drawLabel,
  drawRulers,
  getMarkerRadiusPx,
  layOutLabel,
} from "./annotations.js";
import { drawCells } from "./cell_layer.js";
import {
  containsPoint,
  drawGaps,
  drawInspectedRegions,
  drawOutline,
  drawUninspectedBackground,
  findUpdatedGap,
} from "./coverage_layer.js";
import { getElement, resetCanvas, setRows, setText } from "./dom.js";
import { addGestureListeners } from "./gestures.js";
import { formatAge, formatArea, formatNumber, formatPosition, joinLabels } from "./labels.js";
import { BoundingBox, Viewport, roundUpToStep } from "./viewport.js";

const MAX_HEAD_AGE_S = 2;
const MIN_SPAN_MM = 50;
const MAX_FOLLOW_SPAN_MM = 300;
const ZOOM_FACTOR = 1.8;
const TAP_TOLERANCE_PX = 16;
const MIN_SCALE_BAR_PX = 50;
// If the base layer takes longer than SLOW_RENDER_MS to render, its cached image is moved and scaled
// instead, until the viewport has been unchanged for DEBOUNCE_MS.
const SLOW_RENDER_MS = 25;
const DEBOUNCE_MS = 150;
// New data is rendered only after this multiple of the previous render's duration has elapsed.
const THROTTLE_FACTOR = 8;

/** The map of the plate, with its buttons and touch gestures. */
export class PlateMap {
  viewport = new Viewport();
  selectedDefectId = null;
  onDefectTap = () => {};
  #selectedGap = null;
  #mode = "fit"; // "fit" shows the whole frame, "follow" centres on the head, "manual" follows gestures
  #selectedFrameId = null; // null selects the frame that the head is in
  #jobId = null;
  #canvas = getElement("map");
  // The cached image of the coverage, the cells and the planned area.
  #baseLayer = {
    canvas: document.createElement("canvas"),
    viewport: null,
    cacheKey: "",
    mapRevision: 0,
    renderDurationMs: 0,
    renderedAtMs: 0,
  };
  #movedAtMs = 0;
  #drawnSignature = "";
  #isDrawScheduled = false;

  constructor(state, poller) {
    this.state = state;
    this.poller = poller;
    addGestureListeners(this.#canvas, {
      onPan: (...offsetPx) => this.#setMode("manual", () => this.viewport.panBy(...offsetPx)),
      onZoom: (...zoomArguments) => this.#zoomBy(...zoomArguments),
      onTap: (...positionPx) => this.#handleTap(...positionPx),
    });
    getElement("zoom-in").onclick = () => this.#zoomBy(ZOOM_FACTOR);
    getElement("zoom-out").onclick = () => this.#zoomBy(1 / ZOOM_FACTOR);
    getElement("fit").onclick = () => this.#setMode("fit");
    getElement("follow").onclick = () =>
      this.#setMode("follow", () => {
        this.#selectedFrameId = null;
        this.viewport.pxPerMm = Math.max(this.viewport.pxPerMm, this.viewport.width / MAX_FOLLOW_SPAN_MM);
      });
    getElement("frames").onchange = (event) =>
      this.#setMode("fit", () => (this.#selectedFrameId = Number(event.target.value)));
  }

  /** Select `defect`, and zoom to it. */
  showDefect(defect) {
    [this.selectedDefectId, this.#selectedGap] = [defect.id, null];
    const minSpanMm = Math.max(MIN_SPAN_MM, 1.5 * (defect.length_mm ?? 0));
    this.#showBounds(defect.frame, BoundingBox.fromPoints([[defect.x_mm, defect.y_mm]]), minSpanMm);
  }

  /** Select `gap`, and zoom to it. */
  showGap(gap) {
    [this.selectedDefectId, this.#selectedGap] = [null, gap];
    this.#showBounds(gap.frame, gap.bounds, MIN_SPAN_MM);
  }

  /** Schedule a redraw for the next animation frame. */
  update() {
    if (this.#isDrawScheduled) return;
    this.#isDrawScheduled = true;
    requestAnimationFrame(() => {
      this.#isDrawScheduled = false;
      this.#drawMap();
    });
  }

  /** Whether the cached base layer shows the current data in the current viewport. */
  get isBaseLayerCurrent() {
    const { cacheKey, mapRevision, viewport } = this.#baseLayer;
    return (
      cacheKey === this.#cacheKey &&
      mapRevision === this.state.job.mapRevision &&
      viewport.signature === this.viewport.signature
    );
  }

  get #cacheKey() {
    return `${this.state.job.storeId} ${this.#visibleFrameId}`;
  }

  get #visibleFrameId() {
    const { job, service } = this.state;
    return this.#selectedFrameId ?? service.head?.frame ?? [...job.frames.keys()].at(-1) ?? 0;
  }

  #showBounds(frameId, bounds, minSpanMm) {
    this.#setMode("manual", () => {
      this.#selectedFrameId = frameId;
      this.viewport.fitBounds(bounds, minSpanMm);
    });
    getElement("map-panel").scrollIntoView({ block: "end", behavior: "smooth" });
  }

  #zoomBy(...zoomArguments) {
    this.#setMode(this.#mode === "follow" ? "follow" : "manual", () =>
      this.viewport.zoomBy(...zoomArguments),
    );
  }

  #setMode(mode, changeViewport = () => {}) {
    // A manually positioned viewport stays in its frame, even if an odometry reset starts a new one.
    if (mode === "manual") this.#selectedFrameId = this.#visibleFrameId;
    this.#mode = mode;
    changeViewport();
    this.#movedAtMs = performance.now();
    this.update();
  }

  #getVisibleDefects() {
    const [frameId, { left, right, bottom, top }] = [this.#visibleFrameId, this.viewport.bounds];
    return this.state.job.rankedDefects.filter(({ x_mm, y_mm, length_mm, frame }) => {
      const radiusMm = (length_mm ?? 0) / 2;
      return (
        frame === frameId &&
        x_mm + radiusMm > left &&
        x_mm - radiusMm < right &&
        y_mm + radiusMm > bottom &&
        y_mm - radiusMm < top
      );
    });
  }

  #handleTap(xPx, yPx) {
    const { viewport } = this;
    const getDistancePx = ({ x_mm, y_mm }) =>
      Math.hypot(viewport.toScreenX(x_mm) - xPx, viewport.toScreenY(y_mm) - yPx);
    const candidates = this.#getVisibleDefects().filter(
      (defect) => getDistancePx(defect) < getMarkerRadiusPx(viewport, defect) + TAP_TOLERANCE_PX,
    );
    const [nearestDefect] = candidates.sort((first, second) => getDistancePx(first) - getDistancePx(second));
    const gaps = this.state.job.frames.get(this.#visibleFrameId)?.gaps ?? [];
    const positionMm = viewport.toPlate(xPx, yPx);
    this.selectedDefectId = nearestDefect?.id ?? null;
    this.#selectedGap = nearestDefect ? null : gaps.find((gap) => containsPoint(gap, positionMm));
    if (nearestDefect) this.onDefectTap(nearestDefect);
    this.update();
  }

  #drawMap() {
    const { job, service } = this.state;
    if (job.id && job.id !== this.#jobId) {
      this.#jobId = job.id;
      [this.#selectedFrameId, this.selectedDefectId, this.#selectedGap] = [null, null, null];
      if (this.#mode === "manual") this.#mode = "fit";
    }
    const { viewport } = this;
    [viewport.width, viewport.height] = [this.#canvas.clientWidth, this.#canvas.clientHeight];
    if (!viewport.width || !viewport.height) return;
    const frame = job.frames.get(this.#visibleFrameId);
    const head = service.head?.frame === this.#visibleFrameId ? service.head : null;
    const isHeadCurrent = this.poller.getAgeS(head?.at_s) < MAX_HEAD_AGE_S;
    if (this.#selectedGap?.frame === this.#visibleFrameId && !frame?.gaps.includes(this.#selectedGap)) {
      this.#selectedGap = findUpdatedGap(this.#selectedGap, frame?.gaps ?? []);
    }
    this.#positionViewport(frame, head);
    this.#updateControls();
    this.#renderBaseLayer(frame);

    const signature = JSON.stringify([
      viewport.signature,
      this.#baseLayer.renderedAtMs,
      head && formatPosition(head),
      isHeadCurrent,
      [this.selectedDefectId, this.#selectedGap?.bounds],
    ]);
    if (signature === this.#drawnSignature) return;
    this.#drawnSignature = signature;
    const context = resetCanvas(this.#canvas, viewport.width, viewport.height);
    this.#drawBaseLayer(context);
    const defects = this.#getVisibleDefects();
    const selectedDefect = defects.find((defect) => defect.id === this.selectedDefectId);
    drawDefects(context, viewport, defects, selectedDefect);
    if (this.#selectedGap?.frame === this.#visibleFrameId) this.#drawSelectedGap(context);
    if (head) drawHead(context, viewport, head, isHeadCurrent);
    drawRulers(context, viewport);
  }

  #positionViewport(frame, head) {
    if (this.#mode === "follow" && head) [this.viewport.x_mm, this.viewport.y_mm] = [head.x_mm, head.y_mm];
    if (this.#mode !== "fit") return;
    const bounds = new BoundingBox();
    if (frame) bounds.addBox(frame.bounds);
    if (head && bounds.isEmpty) bounds.addPoint(head.x_mm, head.y_mm);
    this.viewport.fitBounds(bounds, MIN_SPAN_MM);
  }

  #renderBaseLayer(frame) {
    if (this.isBaseLayerCurrent) return;
    const [layer, cacheKey, { job }, { viewport }] = [this.#baseLayer, this.#cacheKey, this.state, this];
    const startMs = performance.now();
    if (layer.cacheKey === cacheKey) {
      const isDebounced = layer.renderDurationMs > SLOW_RENDER_MS && startMs - this.#movedAtMs < DEBOUNCE_MS;
      const isThrottled =
        this.#movedAtMs < layer.renderedAtMs &&
        startMs - layer.renderedAtMs < THROTTLE_FACTOR * layer.renderDurationMs;
      if (isDebounced || isThrottled) return;
    }
    const context = resetCanvas(layer.canvas, viewport.width, viewport.height, { willReadFrequently: true });
    drawUninspectedBackground(context, viewport);
    if (frame) {
      drawInspectedRegions(context, viewport, frame.inspected);
      drawGaps(context, viewport, frame.gaps);
      drawCells(context, viewport, frame.tiles);
    }
    const area = job.summary?.plan.area;
    if (area?.frame === this.#visibleFrameId)
      drawOutline(context, viewport, area.outline_mm, "foreground", 1.5);
    // The browser may defer drawing until a pixel is read. Read one, so that the duration includes it.
    context.getImageData(0, 0, 1, 1);
    const renderedAtMs = performance.now();
    Object.assign(layer, {
      viewport: viewport.clone(),
      cacheKey,
      mapRevision: job.mapRevision,
      renderDurationMs: renderedAtMs - startMs,
      renderedAtMs,
    });
  }

  #drawBaseLayer(context) {
    const { viewport } = this;
    const { canvas, viewport: cachedViewport } = this.#baseLayer;
    if (cachedViewport.signature !== viewport.signature) drawUninspectedBackground(context, viewport);
    const [leftMm, topMm] = cachedViewport.toPlate(0, 0);
    const scale = viewport.pxPerMm / cachedViewport.pxPerMm;
    const [width, height] = [cachedViewport.width * scale, cachedViewport.height * scale];
    context.drawImage(canvas, viewport.toScreenX(leftMm), viewport.toScreenY(topMm), width, height);
  }

  #drawSelectedGap(context) {
    const [gap, { viewport }] = [this.#selectedGap, this];
    if (!gap.bounds.intersectsBox(viewport.bounds)) return;
    drawOutline(context, viewport, gap.outline_mm, "blue", 3);
    const text = joinLabels(gap.name, formatArea(gap.area_mm2));
    const centerPx = viewport.toScreenX((gap.bounds.left + gap.bounds.right) / 2);
    const bottomPx = viewport.toScreenY(gap.bounds.top) - 4;
    drawLabel(context, text, layOutLabel(context, viewport, text, centerPx, bottomPx), "blue", "surface");
  }

  #updateControls() {
    getElement("fit").ariaPressed = this.#mode === "fit";
    getElement("follow").ariaPressed = this.#mode === "follow";
    this.#updateScaleBar();
    this.#updateHeadPosition();
    this.#updateFrameSelector();
  }

  #updateScaleBar() {
    const lengthMm = roundUpToStep(MIN_SCALE_BAR_PX / this.viewport.pxPerMm);
    getElement("scale-bar").style.width = `${lengthMm * this.viewport.pxPerMm}px`;
    const text = lengthMm < 1000 ? `${formatNumber(lengthMm)} mm` : `${formatNumber(lengthMm / 1000)} m`;
    setText("scale-text", text);
  }

  #updateHeadPosition() {
    const { head } = this.state.service;
    if (!head) return setText("head-position", "Head: no position");
    const position = head.frame === this.#visibleFrameId ? formatPosition(head) : `in frame ${head.frame}`;
    setText("head-position", joinLabels(`Head: ${position}`, formatAge(this.poller.getAgeS(head.at_s))));
  }

  #updateFrameSelector() {
    const frameIds = [...new Set([...this.state.job.frames.keys(), this.#visibleFrameId])];
    frameIds.sort((first, second) => first - second);
    const options = frameIds.map((id, index) => [`Frame ${id} (${index + 1} of ${frameIds.length})`, id]);
    setRows("frames", options, (option) => new Option(...option));
    const selector = getElement("frames");
    if (selector.value !== String(this.#visibleFrameId)) selector.value = this.#visibleFrameId;
    selector.hidden = frameIds.length < 2;
  }
}
