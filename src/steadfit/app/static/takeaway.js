// Everything that leaves the page: files, the figure for a paper, the command and the Python.

import { fileAddress, makeFile, Slot } from "./api.js";
import { field, textBox } from "./controls.js";
import { button, h, paint, telling, toast } from "./dom.js";
import { message } from "./messages.js";
import { work } from "./store.js";
import { sections } from "./tables.js";

export const FIGURES = ["png", "svg", "pdf"];
const NAMES = { xlsx: "Excel", tex: "LaTeX", steadfit: "Model" };
const formatName = (format) => NAMES[format] ?? format.toUpperCase();
const preview = new Slot("figure");
let updateDialog = () => {};

export const refreshTakeaway = () => updateDialog();
const fileName = (source) => source.name.split(/[\\/]/).at(-1);
export const stem = (source) => fileName(source).replace(/\.[^.]*(\.gz)?$/, "") || "table";

export function save(blob, name) {
  const href = URL.createObjectURL(blob);
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** A button that shows that it is busy until its work is done. */
function working(text, work, attributes) {
  const element = button(
    "",
    text,
    telling(async () => {
      element.setAttribute("aria-busy", "true");
      await work().finally(() => element.removeAttribute("aria-busy"));
    }),
    attributes,
  );
  return element;
}

function download(text, worker, request, name, show) {
  return working(text, async () => save(await makeFile(worker, request(), show), name), {
    "aria-label": `Download ${name}`,
    title: name,
  });
}

/** A title, and a button for each format. `request` may be a function, if it can change. */
export function downloads(title, worker, request, name, formats, ...more) {
  const asked = (format) => () => ({ ...(typeof request === "function" ? request() : request), format });
  const buttons = formats.map((format) =>
    download(formatName(format), worker, asked(format), `${name}.${format}`),
  );
  return h(".downloads", h("span", title), h(".joined", buttons, more));
}

async function copy(text) {
  await navigator.clipboard.writeText(await text);
  toast("Copied.");
}

export function codeBlocks({ command, python }) {
  return [
    ["command", "The command", command],
    ["python", "The Python", python],
  ].map(([kind, title, code]) =>
    h(
      `.code.${kind}`,
      h(
        ".downloads",
        h("span", title),
        working("Copy", () => copy(code), { "aria-label": `Copy ${title.replace("The", "the")}` }),
      ),
      h("pre", { tabindex: 0 }, code),
    ),
  );
}

export function takeAway({ worker, request, result, axes }) {
  const name = stem(request.source);
  const asking = (action) => ({ ...request, action });
  const paper = axes && forPaper(request, result, axes, name);
  const files = h(
    "section",
    h("h3", "Files"),
    downloads("The report, with every plot", worker, asking("report"), `${name}-report`, ["html"]),
    downloads("The rows with their results", worker, asking("results"), `${name}-results`, ["csv", "xlsx"]),
    paper &&
      downloads("The parameters in full", worker, asking("parameters"), `${name}-parameters`, ["csv", "xlsx"]),
    paper && posterior(asking("posterior"), name),
    downloads("The model, to use again", worker, asking("model"), "model", ["steadfit"]),
    h(
      ".downloads",
      h("span", "The table, for the code below"),
      download(
        "Table",
        "tables",
        () => ({ action: "original", source: request.source }),
        fileName(request.source),
      ),
    ),
    h("h3", "The same numbers again"),
    codeBlocks(result.script),
  );
  const dialog = h(
    paper ? "dialog.wide" : "dialog",
    { "aria-label": "Take it away" },
    h(
      ".heading",
      h("h1", "Take it away"),
      button("", "Close", () => dialog.close()),
    ),
    h(".columns", paper?.element, files),
  );
  dialog.addEventListener("close", () => {
    updateDialog = () => {};
    preview.ask("formula", null);
    document.body.append(document.getElementById("toast"));
    dialog.remove();
  });
  document.body.append(dialog);
  dialog.showModal();
  updateDialog = paper?.update ?? (() => {});
  updateDialog();
}

/** The draws and their pairs. A file cannot hold their quantiles and warnings, which appear below. */
function posterior(request, name) {
  const told = h("div");
  const warning = (finding) => message(finding.severity, finding, { tab: "formula" });
  const show = (result) => told.replaceChildren(h("div", result.findings.map(warning), sections(result)));
  const row = (title, file, formats) => {
    const one = (format) =>
      download(formatName(format), "formula", () => ({ ...request, format }), `${file}.${format}`, show);
    return h(".downloads", h("span", title), h(".joined", formats.map(one)));
  };
  return [
    row("Draws from the posterior", `${name}-posterior`, ["csv", "xlsx"]),
    row("The posterior's pairs", `${name}-pairs`, FIGURES),
    told,
  ];
}

function forPaper(request, { chart }, axes, name) {
  const { look } = work;
  const picture = h(".preview");
  const figure = () => ({
    ...request,
    ...axes,
    action: "figure",
    x_label: look.x_label,
    y_label: look.y_label,
  });
  const rounded = (format) => makeFile("formula", { ...request, action: "parameters", format });
  const copyRich = async () => {
    const page = rounded("html").then((blob) => new Blob([blob], { type: "text/html" }));
    await navigator.clipboard.write([new ClipboardItem({ "text/html": page })]);
    toast("Copied. Paste it into your document.");
  };
  const element = h(
    "section",
    h("h3", "For a paper"),
    h(
      ".pair",
      ["x", "y"].map((axis) =>
        field(`Label of ${axis}`, textBox(look, `${axis}_label`, { placeholder: chart[axis].name })),
      ),
    ),
    picture,
    downloads(
      "The figure",
      "formula",
      figure,
      `${name}-figure`,
      FIGURES,
      working("Copy command", () => copy(preview.settled.result.command)),
    ),
    downloads(
      "The rounded parameters",
      "formula",
      { ...request, action: "parameters" },
      `${name}-table`,
      ["tex", "html"],
      working("Copy for Word", copyRich),
    ),
  );

  function update() {
    preview.ask("formula", { ...figure(), format: "png" });
    const report = preview.settled;
    picture.setAttribute("aria-busy", preview.busy);
    paint(picture, report.key, () => {
      if (report.error) return message("refusal", report.error, { source: work.source });
      return report.result && h("img", { src: fileAddress(report), alt: "The figure" });
    });
  }

  return { element, update };
}
