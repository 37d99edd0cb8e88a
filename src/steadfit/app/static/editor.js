// The formula's box. Its own text is clear, and lies over a copy in which names have colours.

import { h, paint } from "./dom.js";
import { changed } from "./store.js";

// Only for the colours: the server alone decides what a formula means.
const TOKENS = /("[^"\n]*"|#.*|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|`(?:[^`]|``)*`|[\p{L}_][\p{L}\p{N}_]*)/u;
// The start of a statement that defines a name, or gives a state's rate, as `dA/dt =` does.
const DEFINING = /(?:^|[;\n])\s*(?:d([\p{L}\p{N}_]+)\s*\/\s*d([\p{L}\p{N}_]+)|([\p{L}\p{N}_]+))\s*=/gu;
const PLAIN_NAME = /^[\p{L}_][\p{L}\p{Nd}_]*$/u;
const WORDS = /^(pi|and|or|not|in)$/i;

/** A column's name as a formula or a test must spell it. */
export function spelt(name) {
  return PLAIN_NAME.test(name) && !WORDS.test(name) ? name : `\`${name.replaceAll("`", "``")}\``;
}

function coloured(text, columns) {
  const names = new Set(columns.map((name) => name.normalize("NFKC")));
  const defined = [...text.matchAll(DEFINING)].flatMap(
    ([, state, time, name]) => name ?? [state, `d${state}`, `d${time}`],
  );
  const pieces = text.split(TOKENS);
  return pieces.map((piece, i) => {
    if (i % 2 === 0 || /^[\d."]/.test(piece) || piece === "pi") return piece;
    if (piece.startsWith("#")) return h("span.comment", piece);
    const name = piece.replace(/^`|`$/g, "").replaceAll("``", "`").normalize("NFKC");
    if (names.has(name)) return h("span.column", piece);
    return defined.includes(piece) || /^\s*\(/.test(pieces[i + 1]) ? piece : h("span.parameter", piece);
  });
}

export function editor(settings) {
  const copy = h("pre", { "aria-hidden": "true" });
  const box = h("textarea", {
    name: "text",
    rows: 1,
    spellcheck: "false",
    autocapitalize: "off",
    "aria-label": "Formula",
  });
  box.addEventListener("input", () => {
    settings.text = box.value;
    changed();
  });
  return {
    element: h(".editor", copy, box),
    focus: () => box.focus(),
    /** As if typed, so that the browser can undo it. Unless it is the `whole` text, it goes at the caret. */
    type(text, whole) {
      box.focus();
      if (whole) box.select();
      document.execCommand("insertText", false, text);
    },
    update(columns, example) {
      if (box.value !== settings.text) box.value = settings.text;
      box.placeholder = example;
      paint(copy, [settings.text, columns], () => [coloured(settings.text, columns), " "]);
    },
  };
}
