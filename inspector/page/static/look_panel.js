// The panel of the latest look: the camera's image of the steel while the yoke magnetises it.

import { getElement, setText } from "./dom.js";
import {
  formatAge,
  formatDefectId,
  formatIdentifier,
  formatNumber,
  formatPosition,
  joinLabels,
} from "./labels.js";

let displayedJpeg = null;

/** Show the latest look of `job`. An image is shown only beside the result of the same look. */
export function updateLookPanel({ job }, poller) {
  const result = job.look?.result ?? job.lookImage?.result;
  const jpeg = result && job.lookImage?.result.look_id === result.look_id ? job.lookImage.jpeg : null;
  if (jpeg && jpeg !== displayedJpeg) {
    displayedJpeg = jpeg;
    getElement("look-image").src = `data:image/jpeg;base64,${jpeg}`;
  }
  getElement("look-image").hidden = !jpeg;
  getElement("no-image").hidden = Boolean(jpeg);
  setText("no-image", result ? "No image" : job.isLoaded ? "No camera look in this job" : "Not known yet");
  setText("look-age", job.look ? formatAge(poller.getAgeS(job.look.at_s)) : result ? "earlier" : "");
  setText("look-result", result ? formatClassification(result) : "");
  setText("look-details", result ? formatLookDetails(result) : "");
}

function formatClassification({ shape, probabilities, error, defect_id }) {
  if (error) return "The look failed";
  if (shape === "unknown") return "Could not be classified";
  const probability = probabilities?.[shape];
  return joinLabels(
    defect_id !== null && formatDefectId(defect_id),
    shape === "none" ? "No defect visible" : formatIdentifier(shape),
    probability !== undefined && `${formatNumber(Math.min(100 * probability, 99))}\u00a0%`,
  );
}

function formatLookDetails(result) {
  if (result.error) return result.error;
  const directionsText = result.directions_deg.map((angle) => `${formatNumber(angle)}°`).join(", ");
  return joinLabels(
    result.x_mm !== null && formatPosition(result),
    directionsText && `field at ${directionsText}`,
    result.shape === "none" && "a crack parallel to the field would not be visible",
  );
}
