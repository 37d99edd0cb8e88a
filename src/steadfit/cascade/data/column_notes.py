"""Notes on the columns that a cascade left out, or did not take at face value."""

from collections.abc import Iterator, Mapping, Sequence

from steadfit.core.data.disclosure import LEAST_COUNT
from steadfit.core.findings import Finding, note
from steadfit.core.messages import setting
from steadfit.core.text import listed

_AS_LABELS = " To use it as labels, name it in " + setting("categorical") + "."
# Each code has the text before the columns' names, and that after them.
_MESSAGES = {
    "constant_column": ("Left out ", ": every row is empty or alike."),
    "identifier_column": (
        "Left out ",
        ", which only names or numbers the rows. If it measures time, give it as "
        + setting("time")
        + ".",
    ),
    "text_as_dates": ("The text in ", " was taken as dates." + _AS_LABELS),
    "free_text": ("The text in ", " was taken as free text, and counts by its words." + _AS_LABELS),
    "numbers_and_words": (
        "There are words among the numbers of ",
        ", and both count. If a word marks an empty cell, name it with " + setting("missing") + ".",
    ),
    "rare_labels": (
        "Many labels of ",
        f" are in fewer than {LEAST_COUNT} rows. The model does not keep those, and takes each for "
        "an average label. Merge them into broader ones, if they matter.",
    ),
}


def column_notes(columns_by_code: Mapping[str | None, Sequence[str]]) -> Iterator[Finding]:
    """Yield one note for each code that any column has."""
    for code, (before, after) in _MESSAGES.items():
        if names := columns_by_code.get(code):
            yield note(code, before + listed(names) + after, columns=names)
