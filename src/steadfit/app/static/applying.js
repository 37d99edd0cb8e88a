// Applying a fitted model to another table, and reading unknowns off a curve.

import { addTable, Slot } from "./api.js";
import { menu } from "./controls.js";
import { button, chooseFile, counted, h, paint, telling } from "./dom.js";
import { findings, message } from "./messages.js";
import { changed, work } from "./store.js";
import { sheet } from "./tables.js";
import { codeBlocks, downloads, stem } from "./takeaway.js";

const slots = Object.fromEntries(
  ["formula", "predict", "cluster"].map((tab) => [tab, new Slot(`apply ${tab}`)]),
);

/** Typed lines such as `31.5`, or `A 31.5` for a group, as a file with the model's own headings. */
function readingsFile(text, { by, target }) {
  const quoted = (name) => `"${name.replaceAll('"', '""')}"`;
  const lines = text
    .split("\n")
    .map((line) => line.trim())
    .filter(Boolean);
  const rows = lines.map((line) => (by.length ? line.replace(/[\s,;]*[\s;](?=\S+$)/, "\t") : line));
  return new File([[[...by, target].map(quoted).join("\t"), ...rows, ""].join("\n")], "unknowns.txt");
}

export function applying(tab, worker) {
  const isCurve = tab === "formula";
  const own = (work.applied[tab] ??= isCurve ? { inverse: true } : {});
  const [slot, answer] = [slots[tab], h(".applied")];
  let fitted;
  let isNew = false;
  slot.ask(worker, null);

  const use = telling(async (file, reading = {}) => {
    own.other = { ...(await addTable(file)), reading };
    isNew = true;
    changed();
  });
  const typed = h("textarea", { name: "unknowns", rows: 2, "aria-label": "Readings of unknowns" }, own.typed);
  const readOff = () => {
    Object.assign(own, { typed: typed.value, inverse: true });
    use(readingsFile(typed.value, fitted), { separator: "tab", header: 1 });
  };
  const choose = button("", "Choose a table…", () => chooseFile(use));
  const element = h(
    "section.result.applying",
    h("h3", isCurve ? "Unknowns" : "Apply it to another table"),
    isCurve && typed,
    h(".actions", isCurve && button("", "Read off the curve", readOff), choose),
    answer,
  );

  /** Without a `request`, the model is changing, and the last answer waits. */
  function update(request, result) {
    fitted = result;
    element.hidden = !result;
    if (!result) return;
    if (isCurve)
      typed.placeholder = result.by.length
        ? `A group and its ${result.target} on each line`
        : `One ${result.target} on each line`;
    const asked = request &&
      own.other && { ...request, action: "apply", other: own.other, inverse: own.inverse };
    if (request) slot.ask(worker, asked);
    answer.setAttribute("aria-busy", slot.busy);
    const { key, result: applied, error } = slot.settled;
    const about = { source: own.other };
    if (!request || slot.busy) return;
    paint(
      answer,
      [key, error],
      () =>
        own.other && [
          isCurve &&
            menu(
              own,
              "inverse",
              [
                [true, "From y, find x"],
                [false, "From x, predict y"],
              ],
              { "aria-label": "Direction" },
            ),
          error && message("refusal", error, about),
          applied && [
            h(".messages", findings(applied.summary.findings, about)),
            sheet(applied.rows, { name: "Results", stressed: applied.results }),
            downloads(
              `${counted(applied.n_rows, "row")} of ${own.other.name}`,
              worker,
              asked,
              `${stem(own.other)}-results`,
              ["csv", "xlsx"],
            ),
            h("details.fold", h("summary", "The same with the saved model"), codeBlocks(applied.script)),
          ],
        ],
    );
    if (isNew) answer.scrollIntoView({ block: "nearest" });
    isNew = false;
  }

  return { element, update };
}
