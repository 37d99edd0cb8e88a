"""Labels that are one label, though they differ in letter case or spacing."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence

import pandas as pd

from steadfit.core.data.cells import labels
from steadfit.core.findings import Finding, note
from steadfit.core.messages import setting
from steadfit.core.text import folded, listed, quoted

# Letter case tells genotypes and credit ratings apart, as in AA, Aa and aa.
_REPEATED_LETTERS = re.compile(r"(?:(\w)\1+)+")
# More single letters than this are a code that ran out of capitals, and not a set of answers.
_MOST_LETTERS = 12
_STYLES: list[Callable[[str], str]] = [str.lower, str.capitalize, str.title, str.upper]


def spelling_key(text: str) -> str:
    """Return what all spellings of a label share: its words, in lower case, one space apart."""
    return " ".join(folded(text).split()).casefold()


def usual_spellings(counts: pd.Series, keep_case: bool = False) -> dict[str, str]:
    """Return a map from each variant of a label to its commonest spelling.

    `counts` has the number of rows of each label. Letter case is kept where it seems to matter.
    """
    groups = defaultdict(list)
    for text in counts.index.tolist():
        groups[spelling_key(text)].append(text)
    keep_case |= len(groups) == 1 or sum(len(key) == 1 for key in groups) > _MOST_LETTERS
    usual: dict[str, str] = {}
    for key, texts in groups.items():
        if len(texts) == 1:
            continue
        tidy = {text: " ".join(text.split()) for text in texts}
        if not (keep_case or _case_matters(key, set(tidy.values()))):
            rows: Counter[str] = Counter()
            for text in texts:
                rows[tidy[text]] += counts[text]
            tidy = dict.fromkeys(texts, max(sorted(rows), key=rows.__getitem__))
        usual |= {text: own for text, own in tidy.items() if own != text}
    return usual


def _case_matters(key: str, spellings: Collection[str]) -> bool:
    """Return whether spellings are codes such as Aa or xKp, whose case is no habit of typing."""
    habitual = {style(key) for style in _STYLES}
    return bool(_REPEATED_LETTERS.fullmatch(key)) or len(set(spellings) - habitual) > 1


def merge_classes(column: pd.Series) -> tuple[pd.Series, list[Finding]]:
    """Return a target with each class spelt in one way, and a note if that changed any cell."""
    if column.dtype.kind != "O":
        return column, []
    found = labels(column)
    counts = found.value_counts()
    if not (usual := usual_spellings(counts)):
        return column, []
    style = _shared_style({usual.get(text, text) for text in counts.index}, counts)
    usual = {text: own for text in counts.index if (own := style(usual.get(text, text))) != text}
    merged = found.map(usual).fillna(found).astype(found.dtype)
    return merged, [merged_note(str(column.name), min(usual.items()), is_target=True)]


def _shared_style(classes: Collection[str], counts: pd.Series) -> Callable[[str], str]:
    """Return the commonest use of capitals in which every class occurs, or else no change."""
    spelt = {style: {*map(style, classes)} & {*counts.index} for style in _STYLES}
    rows = {style: counts[[*own]].sum() for style, own in spelt.items() if len(own) == len(classes)}
    return max(rows, key=rows.__getitem__, default=str)


def merged_note(name: str, example: Sequence[str], is_target: bool = False) -> Finding:
    """Return the note that a column's labels were merged, as the two in `example` were."""
    cure = "rename them" if is_target else "name the column in " + setting("categorical")
    message = (
        f"Labels of {quoted(name)} that differ only in letter case or spacing, such as "
        f"{listed(example)}, were taken as one. If their case matters, "
    )
    return note("labels_merged", message + cure + ".", columns=[name])
