// The Predict and Cluster tabs, whose fits take a while and so wait for a button.

import { Slot } from "./api.js";
import { applying } from "./applying.js";
import { checkBox, field, fold, menu } from "./controls.js";
import { button, h, paint } from "./dom.js";
import { message, progress, verdict } from "./messages.js";
import { declared, settingControls } from "./settings.js";
import { changed, work } from "./store.js";
import { sections } from "./tables.js";
import { downloads, FIGURES, stem, takeAway } from "./takeaway.js";

const slots = { predict: new Slot("predict"), cluster: new Slot("cluster") };

/** A job goes on behind another tab, but not once its work is closed. */
export function stopStaleTraining() {
  for (const [job, slot] of Object.entries(slots)) if (!work?.started[job]) slot.ask("training", null);
}

export function predictView(table) {
  const settings = work.predict;
  const names = table.columns.map((column) => column.name);
  if (!names.includes(settings.target)) settings.target = names.at(-1);
  const controls = settingControls("predict", settings, names);
  controls.own("y");
  const shown = ["classify", "effort", "loss", "costs", "group", "time", "horizon"];
  const [classes, effort, loss, costs, group, time, horizon] = shown.map(controls.control);
  return trainingView("predict", table, {
    title: "Predict a column",
    verb: "Train",
    invitation:
      "Choose the column to predict, and press Train. Steadfit needs no equation and no tuning, and it measures its error on rows that it did not learn from.",
    first: [field(declared("predict", "y").label, menu(settings, "target", names)), classes],
    update() {
      const target = table.columns.find((column) => column.name === settings.target);
      classes.hidden = target.kind !== "number";
      // Two values are classified unless the user says otherwise, or has chosen a loss for numbers.
      loss.hidden = classes.hidden || (settings.classify ?? (target.is_binary && !settings.loss));
      horizon.hidden = !settings.time && !settings.horizon;
      costs.hidden = !loss.hidden && !settings.costs;
    },
    last: [effort, loss, costs, group, time, horizon],
    controls,
  });
}

export function clusterView(table) {
  const names = table.columns.map((column) => column.name);
  const controls = settingControls("cluster", work.cluster, names);
  return trainingView("cluster", table, {
    title: "Find clusters",
    verb: "Cluster",
    invitation:
      "Choose the columns, and press Cluster. They may hold measurements, counts, ratings or categories. Steadfit finds how many groups there are, and what sets each apart.",
    first: controls.control("n_clusters"),
    controls,
  });
}

function trainingView(job, table, { title, verb, invitation, first, last, controls, update: updateOwn }) {
  controls.own("columns", "drop");
  const [settings, slot] = [work[job], slots[job]];
  const names = table.columns.map((column) => column.name);
  settings.dropped = settings.dropped.filter((name) => names.includes(name));
  const wanted = () => ({ job, source: work.source, settings });
  const start = (request) => {
    slot.ask("training", null); // so that a job that failed can be tried again
    work.started[job] = request;
    changed();
  };
  const run = button(".primary", verb, () => start(structuredClone(wanted())), { name: "run" });
  const take = button(".primary", "Take it away", () =>
    takeAway({ worker: "training", request: work.started[job], result: slot.result }),
  );
  const bar = progress(slot, () => start(undefined));
  const behind = h(
    ".message.note",
    h("p", `The settings have changed since this result. Press ${verb} to use them.`),
  );
  const [columns, summary, plots] = [
    h(".checks", { role: "group", "aria-label": "Columns to use" }),
    h(".summary", { "aria-live": "polite" }),
    h(".plots"),
  ];
  const other = applying(job, "training");
  const element = h(
    ".split",
    h(
      "aside",
      h("h2", "Settings"),
      h(
        ".fields",
        first,
        h(".field", h("span.label", declared(job, "drop").label), columns),
        last,
        fold("More settings", ...controls.rest()),
        run,
      ),
    ),
    h(
      ".stage.training",
      h(".page", h(".heading", h("h1", title), take), bar, behind, summary, other.element, plots),
    ),
  );

  function update() {
    const started = work.started[job];
    slot.ask("training", started && { ...started, action: "train" });
    const { key, result, error } = slot.report;
    const about = { source: work.source, settings, tab: job };
    updateOwn?.();
    bar.update();
    take.hidden = !result;
    behind.hidden = !result || JSON.stringify(started) === JSON.stringify(wanted());
    paint(columns, settings.target, () =>
      names.filter((name) => name !== settings.target).map((name) => columnBox(name, settings)),
    );
    paint(summary, slot.busy || [key, error], () => {
      if (error) return message("refusal", error, about);
      if (!result) return !slot.busy && h("p.empty", invitation);
      return [
        h("h2.title", result.summary.answer || result.summary.title),
        result.summary.answer && h("p.hint", result.summary.title),
        h(".messages", verdict(result.summary.findings, about)),
        h(".flow", sections(result.summary)),
      ];
    });
    paint(plots, result && key, () => result?.plots.map((plot) => figure(plot, started)));
    other.update(started, result);
  }

  return { element, update };
}

function columnBox(name, settings) {
  const set = (on) =>
    (settings.dropped = on
      ? settings.dropped.filter((other) => other !== name)
      : [...settings.dropped, name]);
  return checkBox(name, () => !settings.dropped.includes(name), set, {
    name: `use ${name}`,
    "data-sets": "drop columns",
  });
}

function figure({ name, title, caption, is_wide, svg }, request) {
  return h(
    is_wide ? "figure.wide" : "figure",
    downloads(
      h("h3", title),
      "training",
      { ...request, action: "plot", name },
      `${stem(request.source)}-${name}`,
      FIGURES,
    ),
    h("img", { src: `data:image/svg+xml;charset=utf-8,${encodeURIComponent(svg)}`, alt: title }),
    h("figcaption.hint", caption),
  );
}
