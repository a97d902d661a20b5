// The defect list. It is virtualized: only the visible rows exist in the DOM.

import { createElement, getElement, setRows, setText } from "./dom.js";
import {
  formatAge,
  formatDefectId,
  formatIdentifier,
  formatNumber,
  formatPosition,
  formatSide,
  joinLabels,
} from "./labels.js";

const ROW_HEIGHT_PX = 68; // must equal the height of .defect in panels.css
const OVERSCAN_ROW_COUNT = 4;

/** Lists the active defects, the most severe first. A tap on a row shows that defect on the map. */
export class DefectList {
  constructor(state, poller, map) {
    Object.assign(this, { state, poller, map });
    getElement("defect-scroll").onscroll = () => this.update();
    map.onDefectTap = (defect) => {
      getElement("defect-scroll").scrollTop = ROW_HEIGHT_PX * (state.job.rankedDefects.indexOf(defect) - 1);
    };
  }

  update() {
    const { job } = this.state;
    const defects = job.rankedDefects;
    getElement("defects").style.height = `${defects.length * ROW_HEIGHT_PX}px`;
    const { scrollTop, clientHeight } = getElement("defect-scroll");
    const startIndex = Math.max(0, Math.floor(scrollTop / ROW_HEIGHT_PX) - OVERSCAN_ROW_COUNT);
    const endIndex = Math.ceil((scrollTop + clientHeight) / ROW_HEIGHT_PX) + OVERSCAN_ROW_COUNT;
    const rows = defects.slice(startIndex, endIndex).map((defect, offset) => ({
      defect,
      index: startIndex + offset,
      isSelected: defect.id === this.map.selectedDefectId,
      showsFrame: job.frames.size > 1,
    }));
    setRows("defects", rows, (row) => this.#buildRow(row));
    setText("defect-count", job.isLoaded || defects.length ? formatNumber(defects.length) : "");
    setText("defects-age", joinLabels("worst first", formatAge(this.poller.getAgeS(job.syncedAtS))));
    getElement("no-defects").hidden = defects.length > 0;
    setText("no-defects", getEmptyListText(job));
  }

  #buildRow({ defect, index, isSelected, showsFrame }) {
    const { lossFraction, shape } = defect;
    const lossText = lossFraction === null ? "?" : `${formatNumber(100 * lossFraction)}%`;
    const unitText = defect.depth_mm === null ? "not sized" : "of wall";
    const shapeText = shape && shape !== "unknown" && formatIdentifier(shape);
    const lengthText = defect.length_mm !== null && `${formatNumber(defect.length_mm, 1)} mm long`;
    const frameText = showsFrame && `frame ${defect.frame}`;
    const saveWarning = !defect.saved && "not saved";
    const title = joinLabels(formatDefectId(defect.id), shapeText, formatSide(defect.side), saveWarning);
    const lossLines = [createElement("strong", "", lossText), createElement("small", "", unitText)];
    const descriptionLines = [
      createElement("strong", "", title),
      createElement("span", "detail", formatDepth(defect)),
      createElement("span", "detail", joinLabels(frameText, formatPosition(defect), lengthText)),
    ];
    const row = createElement(
      "button",
      "defect",
      createElement("span", "loss", ...lossLines),
      createElement("span", "description", ...descriptionLines),
    );
    Object.assign(row.dataset, { id: defect.id, severity: defect.severity });
    row.ariaPressed = isSelected;
    row.style.top = `${index * ROW_HEIGHT_PX}px`;
    row.onclick = () => {
      this.map.showDefect(defect);
      this.update();
    };
    return row;
  }
}

// An empty list must not imply that the steel is sound, so the text states what was inspected.
function getEmptyListText({ isLoaded, coverage }) {
  if (!isLoaded || !coverage) return "Not known yet.";
  if (!coverage.inspected_mm2) return "No steel has been inspected.";
  return "None found in the steel inspected so far.";
}

function formatDepth({ depth_mm, depth_interval_mm }) {
  if (depth_mm === null) return "Depth unknown: use another method";
  const intervalText = depth_interval_mm?.map((limit) => formatNumber(limit, 2)).join("–");
  return `${formatNumber(depth_mm, 2)} mm deep${intervalText ? ` (80 %: ${intervalText})` : ""}`;
}
