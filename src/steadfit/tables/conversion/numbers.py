"""Numbers as people write them: decimal commas, thousands marks, currencies and percentages."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from steadfit.core.data.arrow import matches
from steadfit.tables.layout.cell_types import UNIT

_EXPONENT = r"(?:[eE][-+]?\d+)?"
_PATTERNS = {
    ".": r"[-+]?(?:(?:\d+|[1-9]\d{0,2}(?:[,' ]\d{3})+|[1-9]\d?(?:,\d\d)+,\d{3})(?:\.\d*)?|\.\d+)"
    rf"{_EXPONENT}|(?i:[-+]?inf(?:inity)?)",
    ",": rf"[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[.' ]\d{{3}})+)(?:,\d+)?|,\d+){_EXPONENT}"
    r"|(?i:[-+]?inf(?:inity)?)",
}
_CURRENCY = "[$€£¥₹]"
_AFFIXED = (
    rf"^(?P<sign>[-+]?)(?P<before>{_CURRENCY}?) ?(?P<digits>[-+]?[\d.,' ]*\d)"
    rf"(?: ?(?P<symbol>%|{_CURRENCY}|°[CF]?)| (?P<unit>(?:{UNIT})(?:/(?:{UNIT}))?))?$"
)
_ACCOUNTING = r"\([^-+()]*\d[^()]*\)|[^-+]*\d-"
_SUBSTITUTIONS = (
    ("[−–]", "-"),
    ("[\u00a0\u2009\u202f]", " "),
    ("\u2019", "'"),
    (r"^([-+]?\d*\.\d*)[dD]([-+]\d+)$", r"\1e\2"),  # Fortran's exponent
)
_FULL_WIDTH = "[-+.\u2212\uff0b\uff0d\uff0e0-9\uff10-\uff19]+"


@dataclass(frozen=True)
class DecimalMark:
    """A file's decimal separator. `ambiguous` has the marks that may be thousands separators."""

    mark: str
    ambiguous: str = ""

    @property
    def other(self) -> str:
        return "," if self.mark == "." else "."


@dataclass(frozen=True)
class Numerals:
    """A column's number texts, stripped for parsing. `affix` is the unit or currency taken off."""

    texts: pa.Array
    affix: str = ""
    accounting: bool = False

    def valid(self, mark: str) -> np.ndarray:
        """Return which texts are numbers, if `mark` is the decimal mark."""
        return matches(self.texts, _PATTERNS[mark])

    def numeric(self) -> np.ndarray:
        """Return which texts are numbers with either decimal mark."""
        return self.valid(".") | self.valid(",")

    def only_with(self, mark: str) -> np.ndarray:
        """Return which texts are numbers with this decimal mark, and not with the other."""
        return self.valid(mark) & ~self.valid(DecimalMark(mark).other)

    def ambiguous(self, marks: str) -> np.ndarray:
        """Return which texts have one of `marks` where it could mark decimals or thousands."""
        return matches(self.texts, rf"[-+]?[1-9]\d{{0,2}}[{marks}]\d{{3}}")

    def plain(self, mark: str) -> pa.Array:
        """Return the texts in the form 1234.5, with null for those that are not numbers."""
        texts = pc.if_else(self.valid(mark), self.texts, None)
        texts = pc.replace_substring_regex(texts, f"[{DecimalMark(mark).other}' +]", "")
        return pc.replace_substring(texts, ",", ".")

    def values(self, mark: str) -> np.ndarray:
        """Return integers if every text is one, or else floats with NaN for non-numbers."""
        texts = self.plain(mark)
        if self.affix == "%":
            texts = pc.replace_substring_regex(texts, r"^([^eEiI]*)$", r"\1e-2")
        whole = matches(texts, r"-?\d{1,18}").all()
        values: np.ndarray = texts.cast("int64" if whole else "float64").to_numpy(False)
        return values


def normalise_numerals(texts: pa.Array) -> Numerals:
    """Return a column's distinct texts with signs and spaces made standard, and units removed."""
    if matches(texts, r"[-+]?[\d.,]+").all():
        return Numerals(texts)
    texts = pc.if_else(matches(texts, _FULL_WIDTH), pc.utf8_normalize(texts, "NFKC"), texts)
    for pattern, replacement in _SUBSTITUTIONS:
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    negated = matches(texts, _ACCOUNTING)
    # Beside ordinary negative numbers, brackets must mean something else.
    accounting = bool(negated.any() and not matches(texts, r"-.*\d").any())
    if accounting:
        bare = pc.ascii_trim(texts, "()-")
        texts = pc.if_else(negated, pc.binary_join_element_wise("-", bare, ""), texts)
    texts, affix = _strip_affix(texts)
    return Numerals(texts, affix, accounting)


def _strip_affix(texts: pa.Array) -> tuple[pa.Array, str]:
    """Take off the currency, percent sign or unit that most of the column's numbers carry."""
    sign, before, digits, symbol, unit = pc.extract_regex(texts, _AFFIXED).flatten()
    affixes = pc.binary_join_element_wise(before, symbol, unit, "")
    counts = pc.value_counts(affixes.drop_null()).to_pylist()
    usual = max(counts, key=lambda entry: (entry["counts"], not entry["values"]), default=None)
    if usual is None or not usual["values"]:
        return texts, ""
    bare = pc.binary_join_element_wise(sign, digits, "")
    carries = pc.equal(affixes, usual["values"]).fill_null(False)
    # A bare 5 among percentages could be 5% or 500%, so it must not pass as a number.
    rest = pc.if_else(matches(texts, "0"), texts, "") if usual["values"] == "%" else texts
    return pc.if_else(carries, bare, rest), usual["values"]


def find_decimal_mark(columns: Iterable[Numerals], separator: str) -> DecimalMark:
    """Detect the decimal separator, "." or ",", by a vote of the numbers that only one parses."""
    points = commas = 0
    dotted = False
    for column in columns:
        points += int(column.only_with(".").sum())
        commas += int(column.only_with(",").sum())
        dotted |= bool(column.ambiguous(".").any())
    if commas and (points or (dotted and separator == ",")):
        return DecimalMark("," if commas > points else ".", ambiguous=",.")
    if commas or points:
        return DecimalMark("," if commas else ".")
    # Semicolons are the habit of countries that write a thousand as 1.000.
    return DecimalMark(".", ambiguous=",." if separator == ";" else ",")
