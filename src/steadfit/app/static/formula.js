// The Formula tab: the fit follows every change.

import { Slot } from "./api.js";
import { applying } from "./applying.js";
import { chartIn } from "./chart.js";
import { checkBox, menu, none } from "./controls.js";
import { button, counted, h, paint } from "./dom.js";
import { editor, spelt } from "./editor.js";
import { formulaHelp, sides } from "./formula-help.js";
import { formulaPanel, leaveOut, putBack } from "./formula-panel.js";
import { message, verdict } from "./messages.js";
import { work } from "./store.js";
import { sections } from "./tables.js";
import { takeAway } from "./takeaway.js";

const [fit, shapes] = [new Slot("fit"), new Slot("shapes")];

export function formulaView(table) {
  const { formula: settings, look, source } = work;
  const columns = table.columns.map((column) => column.name);
  const numeric = chooseAxes(table, settings);
  const about = { source, settings, tab: "formula" };
  const box = editor(settings);
  const [help, panel] = [formulaHelp(settings, numeric, box), formulaPanel(settings, columns, numeric)];
  const [plot, caption, status] = [h(".plot", { role: "img" }), h("p.hint"), h("span.status")];
  const [refusal, results] = [h(".messages", { role: "status" }), h(".summary")];
  const unknowns = applying("formula", "formula");
  const chart = chartIn(plot, {
    point: (row) => leaveOut(settings, String(row)),
    leftOut: (position) => fit.result && putBack(settings, settings.left_out[position]),
    range: (column, low, high) => leaveOut(settings, rangeTest(column, low, high)),
  });
  // The last answer that could be drawn, which stays while a formula is half typed.
  let good = {};
  let names = [];
  let drawn;
  fit.ask("formula", null);

  const request = () => ({ source, settings: essentials(settings) });
  const response = () => (good.known.responses.includes(look.response) ? look.response : undefined);
  const along = () => (good.result.chart.x_choices.includes(look.x) ? look.x : undefined);
  const isLog = (axis) => good.result?.chart[axis].least != null;
  const logBoxes = ["x", "y"].map((axis) =>
    checkBox(
      `log ${axis}`,
      () => (fit.busy ? (look[`log_${axis}`] ?? isLog(axis)) : isLog(axis)),
      (on) => (look[`log_${axis}`] = on),
    ),
  );
  const take = button(".primary", "Take it away", () =>
    takeAway({
      worker: "formula",
      request: request(),
      result: fit.result,
      axes: {
        ...(good.result.chart.kind === "curve" && { log_x: isLog("x"), log_y: isLog("y") }),
        response: response(),
        x: along(),
      },
    }),
  );
  const [responses, columnsOfX] = [h("span"), h("span")];
  const tools = h(
    ".tools",
    responses,
    columnsOfX,
    logBoxes,
    menu(
      look,
      "dragging",
      [
        [undefined, "Dragging leaves out"],
        ["zoom", "Dragging zooms"],
      ],
      { "aria-label": "What dragging does" },
    ),
    button(".link", "Reset zoom", () => chart.resetZoom()),
  );
  const key = h("p.key", h("span.column", "column"), h("span.parameter", "parameter"));
  const centre = h(
    ".centre",
    h(".heading", h("h2", "Formula"), key),
    box.element,
    help.element,
    h(".canvas", plot, refusal),
    h(".under", caption, tools),
  );
  const side = h(".results", h(".heading", h("h2", "Results"), status, take), results, unknowns.element);

  function update() {
    forgetLapsed(settings, source);
    shapes.ask("formula", { action: "shapes" });
    fit.ask("formula", {
      action: "fit",
      ...request(),
      log_x: look.log_x,
      log_y: look.log_y,
      response: look.response,
      x: look.x,
    });
    const { error, known } = fit.settled;
    if (fit.settled.result && good !== fit.settled) {
      good = fit.settled;
      const {
        chart: { column, kind },
        target,
      } = good.result;
      if (target && kind === "curve" && numeric.includes(column)) settings.x = column;
      if (numeric.includes(target)) settings.y = target;
    }
    names = settings.text.trim() ? (known?.parameters ?? names) : [];
    const { summary, groups = [], shared = [], chart: view } = good.result ?? {};
    const [y, x] = sides(settings);

    box.update(known?.columns ?? good.known?.columns ?? columns, `${y} = a*${x} + b`);
    help.update(shapes.result?.shapes);
    panel.update({ names, groups, shared });
    paint(refusal, error, () => error && message("refusal", error, about));
    paint(results, good.key, () =>
      summary
        ? [
            h("p.answer", summary.answer),
            h(".messages", verdict(summary.findings, about)),
            sections(summary, { narrow: true }),
          ]
        : invitation(),
    );
    const several = good.known?.responses ?? [];
    responses.hidden = several.length < 2;
    paint(responses, several, () =>
      menu(look, "response", [none("All responses"), ...several], { "aria-label": "Response" }),
    );
    const choices = view?.x_choices ?? [];
    columnsOfX.hidden = !choices.length || (choices.length < 2 && view.kind === "curve" && !along());
    paint(columnsOfX, choices, () =>
      menu(look, "x", [none("Usual plot"), ...choices.map((name) => [name, `Against ${name}`])], {
        "aria-label": "Along x",
      }),
    );
    status.textContent = fit.busy ? `${fit.report.doing ?? "Fitting"}…` : "";
    take.disabled = !fit.result?.summary;
    element.classList.toggle("outdated", Boolean(error));
    element.setAttribute("aria-busy", fit.busy);
    unknowns.update(fit.result?.summary && request(), summary && good.result);
    if (view && drawn !== (drawn = JSON.stringify([good.key, look.x_label, look.y_label, look.dragging]))) {
      chart.draw(view, look, look.dragging);
      plot.setAttribute("aria-label", `${view.y.name} against ${view.x.name}`);
      caption.textContent = captionOf(view);
      logBoxes.forEach((label, i) => (label.control.disabled = view.kind !== "curve" || view["xy"[i]].low < 0));
    }
  }

  const element = h(".split.formula", panel.element, h(".stage", centre, side));
  queueMicrotask(() => settings.text || box.focus());
  return { element, update, close: () => [chart, help].forEach((part) => part.close()) };
}

/** The columns of numbers. The first and the last are plotted until the user says otherwise. */
function chooseAxes(table, settings) {
  const numeric = table.columns.filter((column) => column.kind === "number").map((column) => column.name);
  const offered = numeric.length ? numeric : table.columns.map((column) => column.name);
  if (!offered.includes(settings.y)) settings.y = offered.at(-1);
  if (!offered.includes(settings.x)) settings.x = offered[0];
  return offered;
}

/** Only what the fit depends on, so that nothing else asks for a new one. */
function essentials({ parameters, numbering, grouping, x, y, ...settings }) {
  const given = Object.entries(parameters).filter(([, one]) => Object.values(one).some(Boolean));
  return { ...settings, parameters: Object.fromEntries(given), ...(settings.text.trim() ? {} : { x, y }) };
}

/** A row's number, or a group's name, means something else once the table is cut differently. */
function forgetLapsed(settings, { reading: { sheet, header, rows, where } }) {
  const numbering = JSON.stringify([
    sheet,
    header,
    rows,
    Boolean(settings.wide),
    settings.wide ? where : null,
  ]);
  if ((settings.numbering ?? numbering) !== numbering)
    settings.left_out = settings.left_out.filter((entry) => !/^\d+$/.test(entry));
  const grouping = JSON.stringify([settings.by, Boolean(settings.wide)]);
  if ((settings.grouping ?? grouping) !== grouping) settings.reference = undefined;
  Object.assign(settings, { numbering, grouping });
}

/** The ends, rounded as far as a hand could not tell. */
function rangeTest(column, low, high) {
  const rounded = (end) =>
    Number(
      end.toPrecision(Math.min(15, 3 + Math.max(0, Math.ceil(Math.log10(Math.abs(end) / (high - low)))))),
    );
  return `${rounded(low)} <= ${spelt(column)} <= ${rounded(high)}`;
}

function captionOf({ kind, series, n_series, n_groups, n_points }) {
  const shown = series.reduce((sum, one) => sum + one.x.length, 0);
  const bands =
    series.length === 1 && kind === "curve"
      ? "Bands: 95% for the curve, and for a new reading."
      : "Bands: 95% for each curve.";
  return [
    series.some((one) => one.curve?.confidence[0].some((end) => end != null)) && bands,
    n_series > series.length &&
      `Shown: the ${n_groups > series.length ? "worst" : "first"} ${series.length} of ${counted(n_series, "curve")}.`,
    shown < n_points &&
      `Shown: ${shown.toLocaleString("en")} of ${counted(n_points, "point")}, with those that stand apart.`,
  ]
    .filter(Boolean)
    .join(" ");
}

function invitation() {
  return h(
    "p.empty",
    "Type a formula, use a named shape, or ask for suggestions. The parameters and their errors will appear here as you type.",
  );
}
