// The coverage panel: the inspected area, and the area not inspected by reason.

import { isFault } from "./coverage_layer.js";
import { createElement, getElement, setRows, setText } from "./dom.js";
import { formatAge, formatArea, formatNumber } from "./labels.js";

const sumAreas = (regions) => regions.reduce((sum, region) => sum + region.area_mm2, 0);
const compareByAreaDescending = (first, second) => second.area_mm2 - first.area_mm2;

/** Shows the job's coverage. Each tap on a reason shows its next gap on the map, the largest first. */
export class CoveragePanel {
  #displayedCoverage = undefined;
  #tapCountByReason = new Map();

  constructor(state, poller, map) {
    Object.assign(this, { state, poller, map });
  }

  update() {
    const { coverage } = this.state.job;
    setText("coverage-age", formatAge(this.poller.getAgeS(coverage?.at_s)));
    if (coverage === this.#displayedCoverage) return;
    this.#displayedCoverage = coverage;
    const gaps = coverage?.gaps ?? [];
    setText("inspected-area", coverage ? formatArea(coverage.inspected_mm2) : "?");
    setText("uninspected-area", coverage ? formatArea(sumAreas(gaps)) : "?");
    getElement("inspected-bar").style.flexGrow = coverage?.inspected_mm2 ?? 0;
    const uninspectedBar = getElement("uninspected-bar");
    uninspectedBar.style.flexGrow = coverage?.inspected_mm2 ? sumAreas(gaps) : 1;
    uninspectedBar.hidden = coverage?.inspected_mm2 > 0 && !gaps.length;
    uninspectedBar.className = gaps.some((gap) => isFault(gap.reason)) ? "gap" : "unvisited";
    const rows = [...new Set(gaps.map((gap) => gap.reason))].map((reason) => {
      const reasonGaps = this.#getGaps(reason);
      return {
        reason,
        name: reasonGaps[0].name,
        gapCount: reasonGaps.length,
        area_mm2: sumAreas(reasonGaps),
      };
    });
    setRows("reasons", rows.sort(compareByAreaDescending), (row) => this.#buildRow(row));
    setText("sensitivity", coverage ? formatSensitivity(coverage.slot_depth_mm) : "");
  }

  #getGaps(reason) {
    return this.#displayedCoverage.gaps.filter((gap) => gap.reason === reason);
  }

  #buildRow({ reason, name, gapCount, area_mm2 }) {
    const countText = gapCount > 1 ? ` ×${formatNumber(gapCount)}` : "";
    const row = createElement(
      "button",
      "reason",
      createElement("i", `swatch ${isFault(reason) ? "gap" : "unvisited"}`),
      createElement("span", "", name, createElement("small", "detail", countText)),
      createElement("b", "", formatArea(area_mm2)),
    );
    row.onclick = () => {
      const gaps = this.#getGaps(reason).sort(compareByAreaDescending);
      const tapCount = this.#tapCountByReason.get(reason) ?? 0;
      this.#tapCountByReason.set(reason, tapCount + 1);
      this.map.showGap(gaps[tapCount % gaps.length]);
    };
    return row;
  }
}

function formatSensitivity(slot_depth_mm) {
  if (slot_depth_mm === null) return "The model does not specify the smallest defect that it detects.";
  return `In inspected steel, a slot ${slot_depth_mm} mm deep is detected 95 % of the time.`;
}
