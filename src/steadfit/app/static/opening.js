// Getting a table or saved work into the page, and the page that asks for one.

import { addTable, opening, openWork, packWork } from "./api.js";
import { button, chooseFile, h, telling, toast } from "./dom.js";
import { newWork, replaceWork, work } from "./store.js";
import { save, stem } from "./takeaway.js";

const formula = (settings) => ({ tab: "formula", formula: settings });
const EXAMPLES = [
  ["assay.csv", "An enzyme's rate", "Fit a formula", formula({ text: "rate = Vm*conc/(K + conc)" })],
  [
    "plate.xlsx",
    "A dose-response plate",
    "Fit by group",
    formula({ text: "value = hill(dose)", wide: true }),
  ],
  ["spectrum.csv", "A spectrum", "Find its formula", formula({})],
  ["houses.csv", "House prices", "Predict a column", { tab: "predict", predict: { target: "price" } }],
  ["birds.csv", "Birds' measurements", "Find clusters", { tab: "cluster" }],
];

export const openFile = telling(async (file, changes) => {
  if (file.size > 2 ** 22) toast(`Opening ${file.name}…`);
  const saved = file.name.endsWith(opening.work_suffix) && (await openWork(file));
  const [before, after] = [
    work,
    saved ? newWork(saved.source, saved) : newWork(await addTable(file), changes),
  ];
  replaceWork(after);
  if (before)
    toast(
      `Opened ${file.name}.`,
      button(".link", "Undo", () => replaceWork(before)),
    );
});

export const saveWork = telling(async () => {
  const tables = [work.source, ...Object.values(work.applied).map((one) => one.other)];
  const keys = tables.filter(Boolean).map((source) => source.table);
  save(await packWork(work, keys), stem(work.source) + opening.work_suffix);
});

async function openExample(name, changes) {
  const content = await (await fetch(`examples/${name}`)).blob();
  await openFile(new File([content], name), structuredClone(changes));
}

export function acceptDropsAndPastes() {
  const hasFiles = (event) => event.dataTransfer.types.includes("Files");
  const invite = (shown) => document.body.classList.toggle("dropping", shown);
  document.addEventListener("dragover", (event) => {
    if (!hasFiles(event)) return;
    event.preventDefault();
    invite(true);
  });
  document.addEventListener("dragleave", (event) => event.relatedTarget || invite(false));
  document.addEventListener("drop", (event) => {
    if (!hasFiles(event)) return;
    event.preventDefault();
    invite(false);
    openFile(event.dataTransfer.files[0]);
  });
  document.addEventListener("paste", (event) => {
    if (event.target.closest?.("input[type=text], textarea, dialog")) return;
    // A spreadsheet also offers a picture of the cells, so text comes first.
    const [text, [file]] = [event.clipboardData.getData("text/plain"), event.clipboardData.files];
    if (text.trim().includes("\n")) openFile(new File([text], "pasted.txt"));
    else if (file) openFile(file);
    else toast("Copy at least two rows of cells, and paste again.");
  });
}

export function welcomeView() {
  const paste = navigator.platform.startsWith("Mac") ? "⌘V" : "Ctrl+V";
  const examples = EXAMPLES.map(([name, title, job, changes]) =>
    button(
      ".example",
      [h("b", title), h("span", job)],
      telling(() => openExample(name, changes)),
    ),
  );
  const element = h(
    ".welcome",
    h("h1", "Start with a table"),
    h("p.lead", "Steadfit fits it, and says if anything is wrong. Your data stays on this computer."),
    h(
      ".dropzone",
      h("p", "Drop a file here, or copy cells from a spreadsheet and press ", h("kbd", paste)),
      button(".primary", "Choose a file", () => chooseFile(openFile)),
      h(
        "p.hint",
        `CSV, text, Excel or Parquet, up to ${opening.max_upload / 2 ** 20} MB, or work that you saved`,
      ),
    ),
    h("h2", "Or open an example"),
    h(".examples", examples),
  );
  return { element, update() {} };
}
