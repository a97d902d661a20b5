// The sensor panel: a strip chart of the three axes of each of the ring's sensors.

import { getColor, getElement, getFont, resetCanvas, setText } from "./dom.js";
import { formatAge, formatNumber } from "./labels.js";
import { roundUpToStep } from "./viewport.js";

const TIME_SPAN_S = 10;
const MAX_SAMPLE_INTERVAL_S = 0.3; // a longer interval means missing readings, and breaks the line
const SENSOR_COUNT = 8;
const AXIS_COLORS = ["axis-x", "axis-y", "axis-z"];
const MIN_RANGE_UT = 2;
const LABEL_WIDTH_PX = 16;
const FOOTER_HEIGHT_PX = 16;

/** Plot the recent readings of `service`. Each channel has its mean subtracted, and all share one scale. */
export function updateTracePanel({ service }, poller) {
  const canvas = getElement("traces");
  const [width, height] = [canvas.clientWidth, canvas.clientHeight];
  const context = resetCanvas(canvas, width, height);
  const samples = service.traces
    .flatMap(({ times_s, field_ut }) => times_s.map((at_s, row) => ({ at_s, field_ut: field_ut[row] })))
    .filter(({ at_s }) => poller.getAgeS(at_s) < TIME_SPAN_S);
  const nowS = poller.getAgeS(0); // the age of the timestamp 0 is the server's current time
  setText("traces-age", formatAge(poller.getAgeS(service.traces.at(-1)?.at_s)));

  const axisCount = AXIS_COLORS.length;
  const channels = Array.from({ length: SENSOR_COUNT * axisCount }, (_, index) =>
    extractChannel(samples, index),
  );
  const rangeUt = roundUpToStep(Math.max(MIN_RANGE_UT, ...channels.map((channel) => channel.peakUt)));
  const rowHeightPx = (height - FOOTER_HEIGHT_PX) / SENSOR_COUNT;
  context.font = getFont("12px");
  context.textBaseline = "middle";
  context.lineWidth = 1;
  for (let sensorIndex = 0; sensorIndex < SENSOR_COUNT; sensorIndex++) {
    const centerPx = (sensorIndex + 0.5) * rowHeightPx;
    const sensorChannels = channels.slice(sensorIndex * axisCount, (sensorIndex + 1) * axisCount);
    context.fillStyle = getColor(sensorIndex % 2 ? "surface" : "background");
    context.fillRect(0, sensorIndex * rowHeightPx, width, rowHeightPx);
    context.fillStyle = getColor("muted");
    context.textAlign = "left";
    context.fillText(sensorIndex + 1, 4, centerPx);
    if (sensorChannels.every((channel) => !channel.points.length)) {
      context.fillText("no readings", LABEL_WIDTH_PX + 8, centerPx);
    }
    sensorChannels.forEach(({ points }, axisIndex) => {
      context.beginPath();
      let previousS = -Infinity;
      for (const [at_s, valueUt] of points) {
        const x = width - ((nowS - at_s) / TIME_SPAN_S) * (width - LABEL_WIDTH_PX);
        const y = centerPx - (valueUt / rangeUt) * (rowHeightPx / 2);
        if (at_s - previousS > MAX_SAMPLE_INTERVAL_S) context.moveTo(x, y);
        else context.lineTo(x, y);
        previousS = at_s;
      }
      context.strokeStyle = getColor(AXIS_COLORS[axisIndex]);
      context.stroke();
    });
  }
  context.fillStyle = getColor("muted");
  const footerLabels = [
    ["left", LABEL_WIDTH_PX, `−${TIME_SPAN_S} s`],
    ["center", width / 2, `±${formatNumber(rangeUt)} µT`],
    ["right", width, "now"],
  ];
  for (const [alignment, x, text] of footerLabels) {
    context.textAlign = alignment;
    context.fillText(text, x, height - FOOTER_HEIGHT_PX / 2 + 2);
  }
}

// Returns the [time, field minus its mean] points of one channel, and their largest magnitude.
function extractChannel(samples, channelIndex) {
  const validSamples = samples.filter(({ field_ut }) => field_ut[channelIndex] !== null);
  const sumUt = validSamples.reduce((sum, { field_ut }) => sum + field_ut[channelIndex], 0);
  const meanUt = sumUt / validSamples.length;
  const points = validSamples.map(({ at_s, field_ut }) => [at_s, field_ut[channelIndex] - meanUt]);
  return { points, peakUt: points.reduce((peak, point) => Math.max(peak, Math.abs(point[1])), 0) };
}
