// Under the formula's box: the columns to plot, the named shapes, and suggestions.

import { Slot } from "./api.js";
import { field, menu } from "./controls.js";
import { button, h, paint } from "./dom.js";
import { spelt } from "./editor.js";
import { findings, message, progress } from "./messages.js";
import { refresh, work } from "./store.js";

const search = new Slot("suggestions");

/** The names on the two sides of a new formula. */
export function sides(settings) {
  return [settings.wide ? "value" : spelt(settings.y ?? "y"), spelt(settings.x ?? "x")];
}

export function formulaHelp(settings, numeric, editor) {
  const [shapes, found] = [h("select", { "aria-label": "Named shapes", name: "shape" }), h(".suggestions")];
  const yField = field("y", menu(settings, "y", numeric));
  const ask = (request) => {
    search.ask("training", request);
    refresh();
  };
  const close = () => ask(null);
  const bar = progress(search, close);
  const suggest = () => {
    const { x, y, wide, left_out } = settings;
    ask({ action: "suggest", source: work.source, settings: { text: "", x, y, wide, left_out } });
  };
  // A button of its own, as a menu changes at each arrow key.
  const insert = (adding) => () => {
    const [y, x] = sides(settings);
    const term = `${shapes.value}(${x})`;
    editor.type(
      adding && settings.text.trim() ? `${settings.text.trimEnd()} + ${term}` : `${y} = ${term}`,
      true,
    );
  };
  const add = button("", "Add", insert(true), { title: "Add this shape to the formula" });
  const element = [
    h(
      ".helpers",
      h(".inline", yField, field("x", menu(settings, "x", numeric))),
      h(".joined", shapes, button("", "Use", insert(false), { title: "Make this shape the formula" }), add),
      button("", "Suggest", suggest, { title: "Search for the formulas that fit best" }),
    ),
    bar,
    found,
  ];

  function update(known = []) {
    yField.hidden = Boolean(settings.wide);
    add.disabled = !settings.text.trim();
    paint(shapes, known, () =>
      known.map(({ name, about }) => h("option", { value: name, title: about }, `${name}(x)`)),
    );
    bar.update();
    const { key, result, error } = search.report;
    const about = { source: work.source, settings, tab: "formula" };
    paint(
      found,
      search.busy || key,
      () =>
        (result || error) && [
          h(".heading", h("h3", "Suggestions, best first"), button(".link", "Close", close)),
          error
            ? message("refusal", error, about)
            : [
                h(
                  ".scroll",
                  result.formulas.map(({ formula, name, verdict }) =>
                    button(
                      ".suggestion",
                      [h("code", formula), h("span", [name, verdict].filter(Boolean).join(" · "))],
                      () => editor.type(formula, true),
                    ),
                  ),
                  findings(result.findings, about),
                ),
              ],
        ],
    );
  }

  return { element, update, close: () => search.ask("training", null) };
}
