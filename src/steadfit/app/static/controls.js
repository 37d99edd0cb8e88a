// Controls that each edit one key of one part of the work.

import { h } from "./dom.js";
import { changed } from "./store.js";

function bound(element, sync) {
  element.dataset.bound = "";
  element.sync = sync;
  sync();
  return element;
}

/** Show changes that were made elsewhere, as by a remedy's button. */
export function syncControls() {
  for (const element of document.querySelectorAll("[data-bound]")) {
    if (element !== document.activeElement || element.type !== "text") element.sync();
  }
}

/** With `when: "change"` it waits for Enter. `parse` and `show` go between text and the value. */
export function textBox(part, key, { when = "input", parse = String, show = String, ...attributes } = {}) {
  const box = h("input", {
    type: "text",
    name: key,
    autocomplete: "off",
    spellcheck: "false",
    ...attributes,
  });
  box.addEventListener(when, () => {
    part[key] = box.value.trim() === "" ? undefined : parse(box.value);
    changed();
  });
  return bound(box, () => (box.value = part[key] == null ? "" : show(part[key])));
}

/** Each choice is a value, or a pair of a value and its text. */
export function menu(part, key, choices, attributes = {}) {
  const pairs = choices.map((choice) => (Array.isArray(choice) ? choice : [choice, choice]));
  // A choice that has lapsed, such as a column that is gone, stays in sight until it is changed.
  if (part[key] != null && !pairs.some(([value]) => value === part[key]))
    pairs.push([part[key], String(part[key])]);
  const select = h(
    "select",
    { name: key, ...attributes },
    pairs.map(([, text]) => h("option", text)),
  );
  select.addEventListener("change", () => {
    part[key] = pairs[select.selectedIndex][0];
    changed();
  });
  return bound(
    select,
    () =>
      (select.selectedIndex = Math.max(
        0,
        pairs.findIndex(([value]) => value === part[key]),
      )),
  );
}

export function checkBox(text, isOn, set, attributes = {}) {
  const box = h("input", { type: "checkbox", ...attributes });
  box.addEventListener("change", () => {
    set(box.checked);
    changed();
  });
  return h(
    "label.check",
    bound(box, () => (box.checked = Boolean(isOn()))),
    h("span", text),
  );
}

let fields = 0;

export function field(text, control, hint) {
  control.id = `field-${(fields += 1)}`;
  return h(".field", h("label", { for: control.id }, text), control, hint && h("p.hint", hint));
}

export function fold(title, open, ...content) {
  return h("details.fold", { open }, h("summary", title), h(".fields", content));
}

export const none = (text) => [undefined, text];
