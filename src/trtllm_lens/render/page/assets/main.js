// Starts the page and connects its controls. `document.py` joins these modules into one script.

import { COLOURINGS } from "./colours.js";
import { loadData } from "./data.js";
import { byId, fill, html, swatch } from "./dom.js";
import { exportSvg, legendKeys } from "./export.js";
import { findingCount } from "./findings.js";
import { connectKeys, ZOOM_STEP } from "./keys.js";
import { connectFolding, keepingFocus } from "./layout.js";
import { showPanel } from "./panel.js";
import { twinsName } from "./ranks.js";
import { connectSearch } from "./search.js";
import { showSidebar } from "./sidebar.js";
import { Viewer } from "./viewer.js";

function showSurroundings(viewer) {
  document.documentElement.dataset.theme = viewer.theme;
  byId("theme").textContent = viewer.theme === "dark" ? "Light" : "Dark";
  byId("rank").value = viewer.rank.rank;
  byId("step").value = viewer.state.step;
  const { hasSteps, isTimed } = viewer.data;
  byId("step").parentElement.hidden = !(hasSteps || (isTimed && viewer.state.colouring === "time"));
  byId("colour").value = viewer.state.colouring;
  byId("shapes").checked = viewer.state.withShapes;
  fill(
    byId("legend"),
    legendKeys(viewer).map((key) => html("div", {}, swatch(key.fill, key.stroke), key.name)),
  );
  byId("undrawn").hidden = !viewer.state.selection || Boolean(viewer.selectedStop);
  showSidebar(byId("sidebar"), viewer);
  showPanel(byId("panel"), viewer);
}

function fillChoices(data) {
  const option = (value, name) => html("option", { value }, name);
  const group = (twins) =>
    html(
      "optgroup",
      { label: twinsName(twins) },
      twins.map(({ rank }) => option(rank, rank)),
    );
  if (data.findings.length) fill(byId("alarm"), findingCount(data).slice(0, 1));
  fill(byId("rank"), data.twins.map(group));
  fill(
    byId("colour"),
    Object.entries(COLOURINGS).map(([value, name]) =>
      html("option", { value, disabled: value === "time" && !data.isTimed }, name),
    ),
  );
}

function clickCanvas(viewer, event) {
  if (viewer.camera.wasDragged) return;
  const { action, key, tensor, run, step } = event.target.closest("[data-action]")?.dataset ?? {};
  if (action === "card") viewer.press(viewer.tree.byKey.get(key), event.detail > 0 ? event : undefined);
  else if (action === "tensor") viewer.select({ tensor: Number(tensor) });
  else if (action === "step") viewer.step(run, Number(step));
  else if (viewer.state.selection) viewer.select(null);
}

function connectControls(viewer) {
  const on = (id, type, action) => byId(id).addEventListener(type, action);
  const set = (changes) => viewer.change((state) => Object.assign(state, changes));
  on("canvas", "click", (event) => clickCanvas(viewer, event));
  on("rank", "change", (event) => viewer.switchRank(Number(event.target.value)));
  on("step", "change", (event) => viewer.switchStep(event.target.value));
  on("colour", "change", (event) => set({ colouring: event.target.value }));
  on("shapes", "change", (event) => viewer.showShapes(event.target.checked));
  on("theme", "click", () => set({ theme: viewer.theme === "dark" ? "light" : "dark" }));
  on("export", "click", () => exportSvg(viewer));
  on("overview", "click", () => viewer.reset());
  on("fit", "click", () => viewer.camera.fit(viewer.drawing));
  on("zoom-in", "click", () => viewer.camera.zoom(ZOOM_STEP));
  on("zoom-out", "click", () => viewer.camera.zoom(1 / ZOOM_STEP));
  window.addEventListener("popstate", () => viewer.openAddress());
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => viewer.draw());
  connectSearch(byId("search"), byId("results"), viewer, () => byId("canvas").focus());
  connectKeys(viewer, byId("canvas"), byId("search"));
}

try {
  const data = await loadData();
  fillChoices(data);
  connectFolding();
  const viewer = new Viewer(data, byId("canvas"), () => keepingFocus(() => showSurroundings(viewer)));
  await viewer.openAddress();
  connectControls(viewer);
} catch (error) {
  byId("failure").textContent = `The page could not start: ${error.message}. It needs a browser from 2023 or later.`;
  byId("failure").hidden = false;
  throw error;
}
