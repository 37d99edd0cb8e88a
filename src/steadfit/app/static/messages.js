// Findings, refusals and progress. A setting that a message names becomes a control.

import { button, h } from "./dom.js";
import { readingField, readingLabel } from "./reading.js";
import { declared } from "./settings.js";
import { changed } from "./store.js";
import { sheet } from "./tables.js";

/** `about` holds the `source` that a message speaks of, and the `tab` and its `settings` if it has any. */
export function message(tone, { parts, excerpt }, about) {
  const asked = parts.filter((part) => part.setting && part.value === null).map((part) => part.setting);
  const controls = [...new Set(asked)].filter(readingLabel).map((name) => readingField(about.source, name));
  return h(
    `.message.${tone}`,
    h(
      "p",
      tone === "warning" && h("b", "Warning. "),
      parts.map((part) => (part.setting ? remedy(part, about) : part)),
    ),
    excerpt && sheet(excerpt, { name: "The place in the table" }),
    controls.length > 0 && h(".remedies", controls),
  );
}

function remedy({ setting: name, value, text }, { source, settings, tab }) {
  if (readingLabel(name)) {
    if (value === null) return h("b", readingLabel(name));
    const marks = () => [...(source.reading.missing ?? []), ...[value].flat().map(String)];
    return setter(
      readingLabel(name),
      value,
      () => (source.reading[name] = name === "missing" ? marks() : value),
    );
  }
  if (name === "report") return "the plots";
  const setting = declared(tab, name);
  if (!setting) return h("code", { title: "A setting of the Python library" }, text);
  // A button can give a value to a control that holds just one.
  if (value === null || typeof value === "object" || !document.querySelector(`aside [name="${name}"]`))
    return button(".link", `“${setting.label}”`, () => reveal(name));
  const shown = setting.menu.find(([choice]) => choice === value)?.[1] ?? value;
  const typed = value === setting.default ? undefined : setting.is_switch ? value : String(value);
  return setter(setting.label, setting.is_switch ? (value ? "on" : "off") : shown, () => (settings[name] = typed));
}

function setter(label, value, set) {
  return button(".remedy", `${label}: ${value === false ? "none" : value}`, () => {
    set();
    changed();
  });
}

function reveal(name) {
  const control = document.querySelector(`aside [name="${name}"], aside [data-sets~="${name}"]`);
  for (let fold = control; (fold = fold?.parentElement.closest("details")); ) fold.open = true;
  control?.focus();
}

export function findings(list, about) {
  return list.map((finding) => message(finding.severity, finding, about));
}

/** The findings, after a word that all is well if none is a warning. */
export function verdict(list, about) {
  const sound = list.every((finding) => finding.severity !== "warning");
  return [sound && h(".message.sound", h("p", "No warnings.")), findings(list, about)];
}

/** A bar for a slot's job. Call its `update` at each refresh. */
export function progress(slot, cancel) {
  const [words, bar] = [h("span"), h("progress", { max: 1, "aria-label": "Progress" })];
  const element = h(".progress", bar, words, button("", "Cancel", cancel));
  element.update = () => {
    const { doing, share } = slot.report;
    element.hidden = !slot.busy;
    words.textContent = `${doing ?? "Working"}… ${Math.floor((Date.now() - slot.since) / 1000)} s`;
    if (share) bar.value = share;
    else bar.removeAttribute("value");
  };
  return element;
}
