"""Wording for messages: names, lists, counts and numbers."""

import difflib
import math
import re
import unicodedata
from collections.abc import Iterable

# Control characters, and those that reverse the direction of the text after them.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_LONGEST_QUOTE = 60


def printable(text: str) -> str:
    """Return the text with control characters escaped, so that a terminal cannot act on them."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def quoted(value: object) -> str:
    """Return a user's name or cell in quotes, escaped and cut short, for a message."""
    text = printable(str(value))
    return f"'{text}'" if len(text) <= _LONGEST_QUOTE else f"'{text[:_LONGEST_QUOTE]}...'"


def listed(values: Iterable[object], most: int = 8, quote: bool = True, last: str = "and") -> str:
    """Return the values as `'a', 'b' and 'c'`, cut short after `most`. `last` may be "or"."""
    items = list(values)
    words = [quoted(item) if quote else str(item) for item in items[:most]]
    if len(items) > most:
        words.append(f"{len(items) - most:,} more")
    return f" {last} ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """Return a count with its noun, as in `1 row` or `1,200 rows`."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def folded(name: str) -> str:
    """Return a name in Unicode's form NFKC, in which the micro sign and the Greek mu are equal."""
    return unicodedata.normalize("NFKC", name)


def matched_names(wanted: Iterable[str], offered: Iterable[str]) -> dict[str, str]:
    """Return a map from each wanted name to the offered name that matches it, if just one does.

    Exact matches come first, then names that are equal in Unicode's form NFKC, and then names that
    differ only in letter case.
    """
    left, free, found = dict.fromkeys(wanted), dict.fromkeys(offered), {}
    for key in (str, folded, lambda name: folded(name).casefold()):
        groups: dict[str, tuple[list[str], list[str]]] = {}
        for side, names in enumerate((left, free)):
            for name in names:
                groups.setdefault(key(str(name)), ([], []))[side].append(name)
        for ours, theirs in groups.values():
            if len(ours) == len(theirs) == 1:
                found[ours[0]] = theirs[0]
                del left[ours[0]], free[theirs[0]]
    return found


def nearest(name: str, known: Iterable[str]) -> str | None:
    """Return the known name that `name` is most likely a misspelling of, or None."""
    by_key = {folded(other).casefold(): other for other in known}
    close = by_key and difflib.get_close_matches(folded(name).casefold(), by_key, n=1, cutoff=0.7)
    return by_key[close[0]] if close else None


def number(value: float, digits: int = 4) -> str:
    """Return a number to `digits` significant digits, without an exponent at everyday sizes."""
    if math.isnan(value):
        return "unknown"
    if 10**digits - 0.5 <= abs(value) < 1e9:
        return f"{value:,.0f}"
    return f"{value + 0.0:.{digits}g}"


def with_uncertainty(value: float, error: float) -> str:
    """Return `value ± error`, both rounded at the error's second significant digit."""
    if not (math.isfinite(value) and math.isfinite(error) and error > 0):
        return f"{number(value, 6)} ± {number(error, 2)}"
    last_place = math.floor(math.log10(float(f"{error:.1e}"))) - 1
    # A value that its error dwarfs would be rounded away. A far smaller one is only rounding error.
    if 1e-10 * error < abs(value) < 10.0**last_place:
        return " ± ".join(f"{float(f'{part:.2g}'):.4g}" for part in (value, error))
    first_place = math.floor(math.log10(max(abs(value), error)))
    # An exact fit has an error at the level of rounding, and no use for 17 digits.
    if first_place - last_place > 10 or abs(first_place) > 290:
        return f"{value:.10g} ± {error:.2g}"
    exponent = 0 if -4 <= first_place < 7 and last_place < 4 else first_place
    decimals = exponent - last_place
    pair = " ± ".join(
        f"{round(part / 10.0**exponent, decimals) + 0.0:.{max(decimals, 0)}f}"
        for part in (value, error)
    )
    return f"({pair})e{exponent}" if exponent else pair
