// The Data tab: the table as it was read.

import { Slot } from "./api.js";
import { button, counted, h, paint } from "./dom.js";
import { findings, message } from "./messages.js";
import { readingFields } from "./reading.js";
import { refresh, work } from "./store.js";
import { sheet } from "./tables.js";

export const description = new Slot("description");
const rows = new Slot("rows");
const KINDS = { boolean: "yes or no" };
const MOST_PROBLEMS = 5;

export function dataView(_, openTab) {
  const [controls, head, notes, body] = [
    h(".fields"),
    h(".heading"),
    h(".messages", { "aria-live": "polite" }),
    h(".rows"),
  ];
  const about = { source: work.source };
  let page = 0;
  let reading;
  rows.ask("tables", null);

  function turn(by) {
    page += by;
    refresh();
  }

  function update() {
    if (reading !== (reading = JSON.stringify(work.source))) page = 0;
    const { key, result: table, error, known = {} } = description.settled;
    rows.ask("tables", table && { action: "rows", source: work.source, page });
    paint(controls, [known.kind, known.sheets], () => readingFields(work.source, known.kind, known.sheets));
    paint(head, key, () => heading(table, error, openTab));
    paint(notes, [key, error], () =>
      error ? message("refusal", error, about) : table && remarks(table, about),
    );
    paint(body, [key, rows.settled.key], () => {
      if (error) return known.first_lines && sheet(known.first_lines, { name: "The file's first lines" });
      return table && rows.settled.result && grid(table, rows.settled.result, turn);
    });
    body.setAttribute("aria-busy", description.busy || rows.busy);
  }

  return {
    element: h(
      ".split",
      h("aside", h("h2", "How it is read"), controls),
      h(".stage.data", head, notes, body),
    ),
    update,
  };
}

function heading(table, error, openTab) {
  if (!table) return h("h1", error ? "This table could not be read" : "Reading…");
  return [
    h(
      "",
      h("h1", `${counted(table.n_rows, "row")} of ${counted(table.columns.length, "column")}`),
      h("p.hint", table.account),
    ),
    button(".primary", "Fit a formula", () => openTab("formula")),
    button("", "Predict a column", () => openTab("predict")),
    button("", "Find clusters", () => openTab("cluster")),
  ];
}

function remarks(table, about) {
  const problems = table.columns.map((column) => column.problem).filter(Boolean);
  const more = problems.length - MOST_PROBLEMS;
  return [
    problems.slice(0, MOST_PROBLEMS).map((problem) => message("refusal", problem, about)),
    more > 0 && h("p.hint", `And ${counted(more, "more column")} with such a cell.`),
    findings(table.findings, about),
  ];
}

function grid(table, view, turn) {
  const kind = (column) =>
    column && h(column.problem ? "small.doubt" : "small", KINDS[column.kind] ?? column.kind);
  const last = view.first + view.rows.length;
  const hidden = table.columns.length - view.columns.length;
  return [
    sheet(view, { under: (i) => kind(table.columns[i]) }),
    h(
      ".pager",
      h(
        "span.hint",
        `Rows ${view.first + 1} to ${last}`,
        hidden > 0 && `, without the last ${counted(hidden, "column")}`,
      ),
      view.rows.length < view.n_rows && [
        button("", "Previous", () => turn(-1), { name: "previous", disabled: view.first === 0 }),
        button("", "Next", () => turn(1), { name: "next", disabled: last >= view.n_rows }),
      ],
    ),
  ];
}
