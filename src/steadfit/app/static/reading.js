// The controls for how a table is read, under the names of `read_table`'s keywords.

import { field, menu, none, textBox } from "./controls.js";
import { declared } from "./settings.js";

const typed = (reading, key, options) => textBox(reading, key, { when: "change", ...options });
const FOUND = none("Find it");

const CONTROLS = {
  sheet: (r, sheets) => (sheets ? menu(r, "sheet", [none("The first table"), ...sheets]) : typed(r, "sheet")),
  header: (r) =>
    typed(r, "header", {
      placeholder: "A line's number, or 0 for none",
      parse: (text) => (/^\s*\d+\s*$/.test(text) ? Number(text) || false : text),
      show: (value) => String(value || 0),
    }),
  decimal: (r) => menu(r, "decimal", [FOUND, [".", "Point: 1.5"], [",", "Comma: 1,5"]]),
  separator: (r) => menu(r, "separator", [FOUND, "comma", "semicolon", "tab", "space", "pipe"]),
  date_order: (r) => menu(r, "date_order", [FOUND, ["dmy", "Day first"], ["mdy", "Month first"]]),
  missing: (r) =>
    typed(r, "missing", {
      placeholder: "-999; n.d.",
      parse: (text) =>
        text
          .split(";")
          .map((mark) => mark.trim())
          .filter(Boolean),
      show: (marks) => marks.join("; "),
    }),
  rows: (r) => typed(r, "rows", { placeholder: "12:340" }),
  encoding: (r) =>
    menu(r, "encoding", [
      none("UTF-8"),
      ["cp1252", "Western (cp1252)"],
      ["utf-16", "UTF-16"],
      ["cp1250", "Central European (cp1250)"],
      ["cp1251", "Cyrillic (cp1251)"],
      ["gb18030", "Chinese (gb18030)"],
      ["big5", "Chinese (Big5)"],
      ["cp932", "Japanese (cp932)"],
      ["cp949", "Korean (cp949)"],
    ]),
  where: (r) => typed(r, "where", { placeholder: "400 < nm < 700" }),
};

const BY_KIND = {
  workbook: ["sheet", "header", "decimal", "date_order", "missing", "rows", "where"],
  parquet: ["missing", "where"],
  text: ["header", "decimal", "separator", "date_order", "missing", "rows", "encoding", "where"],
};

export const readingLabel = (name) => declared("reading", name)?.label;

export function readingField(source, name, sheets) {
  const control = CONTROLS[name] ?? ((reading) => typed(reading, name));
  return field(readingLabel(name), control(source.reading, sheets));
}

export function readingFields(source, kind, sheets) {
  return (BY_KIND[kind] ?? BY_KIND.text).map((name) => readingField(source, name, sheets));
}
