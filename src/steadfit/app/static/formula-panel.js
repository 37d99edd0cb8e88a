// The Formula tab's settings.

import { checkBox, field, fold, menu, none, textBox } from "./controls.js";
import { button, h, paint } from "./dom.js";
import { changed } from "./store.js";

const NOISES = {
  squared: "The same everywhere",
  auto: "Choose it for me",
  relative: "In proportion to the curve",
  poisson: "Counts (Poisson)",
  huber: "Some outliers (Huber)",
  soft_l1: "Some outliers (soft L1)",
  cauchy: "Wild outliers (Cauchy)",
  bisquare: "Wild outliers (bisquare)",
};
const LIMITS = [
  ["fixed", "fix at", "fixed"],
  ["lower", "min", "bounds"],
  ["upper", "max", "bounds"],
  ["start", "start", "start"],
];
const ROLES = [
  none("Each group's own"),
  ["shared", "Shared by all"],
  ["random", "Random, from a population"],
];

export function formulaPanel(settings, columns, numeric) {
  const [parameters, roles, leftOut, noise] = [h(""), h(".fields"), h("ul.chips"), h(".field")];
  const groupBy = field("Group by", menu(settings, "by", [none("No groups"), ...columns]));
  const measured = (key) =>
    textBox(settings, key, { list: "numeric-columns", placeholder: "A column or a number" });
  const element = h(
    "aside",
    fold(
      "Parameters",
      true,
      parameters,
      fold(
        "Constraints and derived values",
        Boolean(settings.constraints || settings.derived),
        field("Constraints", textBox(settings, "constraints", { placeholder: "k1 > k2; a + b = 1" })),
        field("Also report", textBox(settings, "derived", { placeholder: "half_life = log(2)*tau" })),
      ),
    ),
    fold(
      "Groups",
      true,
      groupBy,
      checkBox(
        "Each column is a sample",
        () => settings.wide,
        (on) => (settings.wide = on),
        { name: "wide" },
      ),
      roles,
    ),
    fold(
      "Noise",
      true,
      noise,
      fold(
        "Errors, drift and limits",
        ["sigma", "x_sigma", "sample_weight", "correlation", "censored"].some((key) => settings[key]),
        field("σ of y", measured("sigma")),
        field("σ of x", measured("x_sigma")),
        field("Weights", menu(settings, "sample_weight", [none("None"), ...numeric])),
        field(
          "Drift",
          menu(settings, "correlation", [
            none("None"),
            ["ar1", "From row to row"],
            ...numeric.map((name) => [`ar1(${name})`, `Along ${name}`]),
          ]),
        ),
        field("Words for limits", textBox(settings, "censored", { placeholder: "BLQ = <0.05" })),
      ),
    ),
    fold(
      "Left out",
      true,
      leftOut,
      field("Leave out rows", leaveOutBox(settings), "Or click a point, or drag across a range."),
    ),
    h(
      "datalist",
      { id: "numeric-columns" },
      numeric.map((name) => h("option", { value: name })),
    ),
  );

  function update({ names, groups, losses }) {
    const own = (name) =>
      Object.hasOwn(settings.parameters, name) ? settings.parameters[name] : (settings.parameters[name] = {});
    const grouped = Boolean(settings.wide || settings.by);
    groupBy.hidden = Boolean(settings.wide);
    paint(parameters, names, () => limitsTable(names, own));
    paint(noise, losses, () =>
      field(
        "Kind of noise",
        menu(
          settings,
          "loss",
          losses.map((name) => [name === "squared" ? undefined : name, NOISES[name] ?? name]),
        ),
      ),
    );
    paint(
      roles,
      [grouped, names, groups],
      () =>
        grouped && [
          field("Compare with", menu(settings, "reference", [none("No reference group"), ...groups])),
          names.map((name) =>
            h(
              ".role",
              field(
                name,
                menu(own(name), "role", ROLES, { name: `role ${name}`, "data-sets": "shared random" }),
              ),
            ),
          ),
        ],
    );
    paint(leftOut, settings.left_out, () => settings.left_out.map((entry) => chip(entry, settings)));
  }

  return { element, update };
}

function limitsTable(names, own) {
  if (!names.length)
    return h(
      "p.hint",
      "Any name in the formula that is not a column is a parameter. It needs no starting value.",
    );
  const box = (name, [key, title, sets]) =>
    textBox(own(name), key, {
      name: `${key} ${name}`,
      "aria-label": `${name}: ${title}`,
      "data-sets": sets,
      inputmode: "decimal",
    });
  return h(
    "table.limits",
    h(
      "thead",
      h(
        "tr",
        h("td"),
        LIMITS.map(([, title]) => h("th", title)),
      ),
    ),
    h(
      "tbody",
      names.map((name) =>
        h(
          "tr",
          h("th.parameter", { scope: "row", title: name }, name),
          LIMITS.map((limit) => h("td", box(name, limit))),
        ),
      ),
    ),
  );
}

export function leaveOut(settings, entry) {
  if (!settings.left_out.includes(entry)) settings.left_out.push(entry);
  changed();
}

export function putBack(settings, entry) {
  settings.left_out = settings.left_out.filter((other) => other !== entry);
  changed();
}

function leaveOutBox(settings) {
  const box = h("input", {
    type: "text",
    name: "left_out",
    placeholder: "4, 9  or  x > 20",
    autocomplete: "off",
  });
  box.addEventListener("change", () => {
    const text = box.value.trim();
    box.value = "";
    for (const entry of /^[\d\s,]*$/.test(text) ? (text.match(/\d+/g) ?? []) : [text])
      leaveOut(settings, entry);
  });
  return box;
}

function chip(entry, settings) {
  const text = /^\d+$/.test(entry) ? `row ${entry}` : entry;
  return h(
    "li",
    text,
    button("", "×", () => putBack(settings, entry), { "aria-label": `Put back ${text}` }),
  );
}
