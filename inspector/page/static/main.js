// Entry point: creates the state and the panels, and redraws them on a timer.

import { CoveragePanel } from "./coverage_panel.js";
import { DefectList } from "./defect_list.js";
import { getElement, setText } from "./dom.js";
import { updateLookPanel } from "./look_panel.js";
import { PlateMap } from "./plate_map.js";
import { Poller } from "./polling.js";
import { PageState } from "./state.js";
import { updateStatusPanels } from "./status_panels.js";
import { updateTracePanel } from "./trace_panel.js";

const RENDER_INTERVAL_MS = 100;

/** All data received from the page server. */
export const state = new PageState();
const poller = new Poller();
/** The map panel. */
export const map = new PlateMap(state, poller);
const defectList = new DefectList(state, poller, map);
const coveragePanel = new CoveragePanel(state, poller, map);
let renderCount = 0;

/** Update every panel. The browser's own timer calls this, so a lost connection shows without any message. */
export function renderPage() {
  if (document.hidden) return;
  updateStatusPanels(state, poller);
  getElement("login").hidden = !poller.isUnauthorized;
  setText("login-error", poller.hasToken ? "The token is not correct." : "");
  map.update();
  defectList.update();
  coveragePanel.update();
  updateLookPanel(state, poller);
  if (renderCount++ % 2) updateTracePanel(state, poller);
}

getElement("login").onsubmit = (event) => {
  event.preventDefault();
  poller.setToken(getElement("token").value);
  getElement("token").value = "";
};
document.addEventListener("visibilitychange", renderPage);
setInterval(renderPage, RENDER_INTERVAL_MS);
poller.pollForever(state);
