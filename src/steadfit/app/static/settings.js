// A control for any setting, built from its declaration, which the server sends.

import { opening } from "./api.js";
import { checkBox, field, menu, none, textBox } from "./controls.js";

const EACH_COLUMN = "{column}";
const UNDECIDED = [none("Decide from the data"), [true, "Yes"], [false, "No"]];

export const declared = (tab, name) =>
  Object.hasOwn(opening.controls[tab] ?? {}, name) ? opening.controls[tab][name] : undefined;

/** The controls of one tab, which edit its `settings`. An empty control leaves the model's default. */
export function settingControls(tab, settings, columns) {
  const placed = new Set();

  function control(name) {
    placed.add(name);
    const setting = declared(tab, name);
    const element = build(setting, name);
    element.title = setting.help;
    return element;
  }

  function build(setting, name) {
    if (setting.is_switch && setting.default !== null) {
      const isOn = () => settings[name] ?? setting.default;
      return checkBox(setting.label, isOn, (on) => (settings[name] = on), { name });
    }
    const choices = setting.is_switch ? UNDECIDED : choicesOf(setting, columns);
    const placeholder =
      setting.example || (setting.default ?? setting.pattern.replaceAll("|", " or ").toLowerCase());
    const list = setting.pattern.includes("COLUMN") && "column-names";
    return field(
      setting.label,
      choices.length ? menu(settings, name, choices) : textBox(settings, name, { placeholder, list }),
    );
  }

  /** The names that have no control yet, in one section or in all. */
  const unplaced = (section) =>
    Object.entries(opening.controls[tab])
      .filter(([name, setting]) => !placed.has(name) && (section ?? setting.section) === setting.section)
      .map(([name]) => name);

  return {
    control,
    /** Say that these settings have controls of the tab's own making. */
    own: (...names) => names.forEach((name) => placed.add(name)),
    /** Whether any of the remaining settings is in use, and their controls. */
    rest(section) {
      const names = unplaced(section);
      return [names.some((name) => settings[name] != null), names.map(control)];
    },
  };
}

function choicesOf({ menu: entries, default: usual, example }, columns) {
  const choices = entries.flatMap((entry) =>
    entry[0].includes(EACH_COLUMN)
      ? columns.map((column) => entry.map((text) => text.replace(EACH_COLUMN, () => column)))
      : [entry[0] === usual ? none(entry[1]) : entry],
  );
  return entries.length && usual === null ? [none(example || "None"), ...choices] : choices;
}
