// The Formula tab's settings.

import { field, fold, menu, none, textBox } from "./controls.js";
import { button, h, paint } from "./dom.js";
import { declared, settingControls } from "./settings.js";
import { changed } from "./store.js";

const LIMITS = [
  ["fixed", "fix at", "fixed"],
  ["lower", "min", "bounds"],
  ["upper", "max", "bounds"],
  ["start", "start", "start"],
];
const ROLES = [
  ["own", "Each group's own"],
  ["shared", "Shared by all"],
  ["random", "Random, from a population"],
];
const label = (name) => declared("formula", name).label;

export function formulaPanel(settings, columns, numeric) {
  const [parameters, roles, leftOut] = [h(""), h(".fields"), h("ul.chips")];
  const { control, own: ownControls, rest } = settingControls("formula", settings, numeric);
  ownControls("y", "start", "bounds", "fixed", "by", "shared", "random", "reference", "leave_out");
  const groupBy = field(label("by"), menu(settings, "by", [none("No groups"), ...columns]));
  const [wide, loss, weights] = ["wide", "loss", "sample_weight"].map(control);
  const ofGroups = h(".fields", roles, rest("Groups")[1]);
  const [isNoisy, noise] = rest("Noise");
  const element = h(
    "aside",
    fold("Parameters", true, parameters, fold("Constraints and derived values", ...rest("Model"))),
    fold("Groups", true, groupBy, wide, ofGroups),
    fold(
      "Noise",
      true,
      loss,
      fold("Errors, drift and limits", isNoisy || Boolean(settings.sample_weight), noise, weights),
    ),
    fold(
      "Left out",
      true,
      leftOut,
      field(label("leave_out"), leaveOutBox(settings), "Or click a point, or drag across a range."),
    ),
    fold("More settings", ...rest()),
    h(
      "datalist",
      { id: "column-names" },
      numeric.map((name) => h("option", { value: name })),
    ),
  );

  /** `shared` holds the parameters that the last fit shared. */
  function update({ names, groups, shared }) {
    const own = (name) =>
      Object.hasOwn(settings.parameters, name) ? settings.parameters[name] : (settings.parameters[name] = {});
    const isChosen = () => names.some((name) => own(name).role);
    // The menus show the model's own choice, until the user changes one and so settles them all.
    const roleOf = (name) => own(name).role ?? (!isChosen() && shared.includes(name) ? "shared" : "own");
    const role = (name) => ({
      get role() {
        return roleOf(name);
      },
      set role(chosen) {
        const shown = names.map(roleOf);
        names.forEach((other, i) => (own(other).role = other === name ? chosen : shown[i]));
      },
    });
    groupBy.hidden = Boolean(settings.wide);
    ofGroups.hidden = !(settings.wide || settings.by);
    paint(parameters, names, () => limitsTable(names, own));
    paint(roles, [names, groups, shared, settings.parallel], () => [
      field(label("reference"), menu(settings, "reference", [none(settings.parallel ? "The first group" : "No reference group"), ...groups])),
      !settings.parallel && h("span.label", `${label("shared")}, and random ones`),
      !settings.parallel &&
        names.map((name) =>
          h(
            ".role",
            field(name, menu(role(name), "role", ROLES, { name: `role ${name}`, "data-sets": "shared random" })),
          ),
        ),
    ]);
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
    name: "leave_out",
    placeholder: "4, 9  or  x > 20",
    autocomplete: "off",
  });
  box.addEventListener("change", () => {
    // A semicolon between quotes belongs to a name or a label.
    const texts = box.value.match(/(?:`[^`]*`|"[^"]*"|'[^']*'|[^;])+/g) ?? [];
    box.value = "";
    for (const text of texts)
      for (const entry of /^[\d\s,]*$/.test(text) ? (text.match(/\d+/g) ?? []) : [text.trim()])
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
