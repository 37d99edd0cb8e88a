// A summary's sections, and a table's rows.

import { counted, h } from "./dom.js";

const NUMERIC = /^[-+(]?[\d.]/;
const cell = (tag, text, isNumber) => h(isNumber ? `${tag}.number` : tag, text);

export function sections(summary, { narrow } = {}) {
  const body = (one) => (one.facts ? facts(one) : grid(narrow ? upright(one) : one));
  const section = (one) => h("section.result", one.title && h("h3", one.title), body(one));
  return [
    summary.sections.map(section),
    summary.workings.length > 0 &&
      h("details.fold.workings", h("summary", "How it was reached"), summary.workings.map(section)),
  ];
}

/** A few groups with many values each fit a narrow panel only with a column for each group. */
function upright(section) {
  const { columns, rows } = section;
  if (columns.length <= 5 || rows.length + 1 >= columns.length) return section;
  const [head, ...body] = columns.map((name, i) => [name, ...rows.map((row) => row[i])]);
  return { ...section, columns: head, rows: body };
}

function facts({ facts }) {
  return h(
    "dl.facts",
    facts.map(([name, value]) => h(value.length > 24 ? ".long" : "", h("dt", name), h("dd", value))),
  );
}

function grid({ title, columns, rows, more }) {
  const numeric = columns.map((_, i) => i > 0 && rows.some((row) => NUMERIC.test(row[i])));
  const line = (tag, row) =>
    h(
      "tr",
      row.map((text, i) => cell(tag, text, numeric[i])),
    );
  return [
    scrolling(
      title,
      h(
        "table.grid",
        h("thead", line("th", columns)),
        h(
          "tbody",
          rows.map((row) => line("td", row)),
        ),
      ),
    ),
    more > 0 && h("p.hint", `And ${counted(more, "more row")}.`),
  ];
}

function scrolling(name, table) {
  return h(".scroll", { tabindex: 0, role: "group", "aria-label": name || "Table" }, table);
}

/** Rows beside their lines in the file. The view may mark a `line` and a `column`. */
export function sheet(view, { name = "Rows", under = () => null, stressed = [] } = {}) {
  const numeric = view.columns.map((_, i) =>
    view.rows.some((row) => /^[-+]?[\d.]+(e[-+]?\d+)?$/.test(row[i])),
  );
  const head = view.columns.map((text, i) => cell("th", [text, under(i)], numeric[i]));
  const body = view.rows.map((row, r) => {
    const cells = row.map((text, i) => {
      const one = cell("td", text, numeric[i]);
      one.classList.toggle("marked", view.lines[r] === view.line && (view.column ?? i) === i);
      one.classList.toggle("stressed", i >= stressed[0] && i < stressed[1]);
      return one;
    });
    return h(
      "tr",
      view.numbers && h("th.line", String(view.numbers[r])),
      h("th.line", { scope: "row" }, String(view.lines[r])),
      cells,
    );
  });
  const margin = [view.numbers && h("th.line", "row"), h("th.line", { title: "In the file" }, "line")];
  return scrolling(name, h("table.sheet", h("thead", h("tr", margin, head)), h("tbody", body)));
}
