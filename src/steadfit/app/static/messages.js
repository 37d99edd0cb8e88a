// Findings, refusals and progress. A setting that a message names becomes a control.

import { button, h } from "./dom.js";
import { readingField, readingLabel } from "./reading.js";
import { changed } from "./store.js";
import { sheet } from "./tables.js";

const PAGE_NAMES = { "DataFrame.query": "where", "DataFrame.drop": "dropped", "DataFrame.filter": "dropped" };
const LABELS = {
  bounds: "a min or max",
  by: "Group by",
  censored: "Words for limits",
  correlation: "Drift",
  derived: "Also report",
  dropped: "the list of columns",
  effort: "Effort",
  fixed: "a fixed value",
  group: "Hold out whole",
  constraints: "Constraints",
  loss: "Noise",
  n_clusters: "Clusters",
  random: "random parameters",
  reference: "Compare with",
  sample_weight: "Weights",
  shared: "shared parameters",
  sigma: "σ of y",
  start: "a start",
  time: "Forecast along",
  x_sigma: "σ of x",
  y: "the target",
};
// The settings that a button can give the value that a message suggests.
const SET_BY_BUTTON = ["loss", "correlation", "effort", "group", "time", "n_clusters", "sigma", "by"];

const nameOf = (part) => PAGE_NAMES[part.setting] ?? part.setting;

/** `about` holds the `source` that a message speaks of, and the tab's `settings` if it has any. */
export function message(tone, { parts, excerpt }, about) {
  const asked = parts.filter((part) => part.setting && part.value === undefined).map(nameOf);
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

function remedy(part, { source, settings }) {
  const name = nameOf(part);
  const { value } = part;
  if (readingLabel(name)) {
    if (value === undefined) return h("b", readingLabel(name));
    const marks = () => [...(source.reading.missing ?? []), ...[value].flat().map(String)];
    return setter(
      readingLabel(name),
      value,
      () => (source.reading[name] = name === "missing" ? marks() : value),
    );
  }
  if (!settings || !Object.hasOwn(LABELS, name))
    return h("code", { title: "A setting of the Python library" }, part.text);
  if (value !== undefined && SET_BY_BUTTON.includes(name)) {
    return setter(
      name === "loss" && !("text" in settings) ? "Aim for" : LABELS[name],
      value,
      () => (settings[name] = String(value)),
    );
  }
  return button(".link", LABELS[name], () => reveal(name));
}

function setter(label, value, set) {
  return button(".remedy", `${label}: ${value === false ? "none" : value}`, () => {
    set();
    changed();
  });
}

function reveal(name) {
  const control = document.querySelector(`aside [name="${name}"], aside [data-sets~="${name}"]`);
  control?.closest("details")?.setAttribute("open", "");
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
