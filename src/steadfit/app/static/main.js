// The frame: the bar at the top, and the view of the tab that is open.

import { opening } from "./api.js";
import { syncControls } from "./controls.js";
import { dataView, description } from "./data.js";
import { button, chooseFile, h, paint } from "./dom.js";
import { formulaView } from "./formula.js";
import { acceptDropsAndPastes, openFile, saveWork, welcomeView } from "./opening.js";
import { changed, newWork, onRefresh, replaceWork, work } from "./store.js";
import { refreshTakeaway } from "./takeaway.js";
import { clusterView, predictView, stopStaleTraining } from "./training.js";

const TABS = {
  data: ["Data", dataView],
  formula: ["Formula", formulaView],
  predict: ["Predict", predictView],
  cluster: ["Cluster", clusterView],
};
const [top, main] = ["top", "view"].map((id) => document.getElementById(id));
let shown = {};

function openTab(tab) {
  work.tab = tab;
  changed();
}

function bar(tab, isRead) {
  const tabs = Object.entries(TABS).map(([name, [title]]) =>
    button("", title, () => openTab(name), {
      name,
      "aria-current": name === tab && "page",
      disabled: name !== "data" && !isRead,
    }),
  );
  return [
    h(".brand", h("img", { src: "icon.svg", alt: "" }), "Steadfit"),
    work && [
      h("nav", { "aria-label": "Steps" }, tabs),
      h("span.file", work.source.name),
      button("", "Open…", () => chooseFile(openFile), { name: "open" }),
      button("", "Save work", saveWork, { name: "save" }),
    ],
  ];
}

/** A view is built for one piece of work and one set of columns, and then only updated. */
function render() {
  if (work !== shown.work) description.ask("tables", null);
  description.ask("tables", work && { action: "describe", source: work.source });
  stopStaleTraining();
  const table = description.settled.result;
  const tab = work && (table && Object.hasOwn(TABS, work.tab) ? work.tab : "data");
  const columns = tab === "data" ? "" : JSON.stringify(table?.columns.map(({ name, kind }) => [name, kind]));
  paint(top, [tab, Boolean(table), work?.source.name], () => bar(tab, table));
  if (work !== shown.work || tab !== shown.tab || columns !== shown.columns) {
    shown.view?.close?.();
    shown = { work, tab, columns, view: work ? TABS[tab][1](table, openTab) : welcomeView() };
    main.replaceChildren(shown.view.element);
    document.title = work ? `${work.source.name} · Steadfit` : "Steadfit";
  }
  shown.view.update();
  refreshTakeaway();
  syncControls();
}

onRefresh(render);
acceptDropsAndPastes();
const source = opening.source ?? opening.state?.source;
replaceWork(work ?? (source ? newWork(source, opening.state) : null));
