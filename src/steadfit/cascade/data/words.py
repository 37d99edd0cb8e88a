"""Free text as a bag of words, pairs of words and pieces of words, weighted by TF-IDF."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer

from steadfit.core.compute.caching import cached_property
from steadfit.core.data.cells import distinct_labels, labels
from steadfit.core.data.disclosure import LEAST_COUNT, digest, salt_for

#: A term is kept only if this many different texts have it. Rarer ones, such as surnames, may
#: point to a person, and are too rare to learn from.
LEAST_TEXTS = 5
_MOST_TERMS = 30_000
_PIECE_LETTERS = (3, 5)
_CACHED_WORDS = 100_000  # Their pieces take about 30 MB.
# Pieces are sought in the commonest words, up to this many letters, which take about 300 MB.
_MOST_LETTERS = 300_000

# Japanese, Chinese and Thai have no spaces, so each of their characters counts as a word.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
# The range of Indic scripts is named, as their vowel signs are no letters to `\w`.
_TOKEN = rf"[{_UNSPACED}]|(?:[^\W{_UNSPACED}]|[\u0900-\u0dff])+|[^\w\s.,']"
_UNBROKEN = re.compile(r"\S{1,1000}")
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W\d_][^\s{_UNSPACED}]*")

# With fewer different texts, hardly a word recurs often enough to be kept.
_LEAST_DISTINCT, _TRIAL_TEXTS = 30, 1_000
# The labels of a category repeat. In free text, at least this share of the cells is rare.
_RARE_SHARE = 0.05
# If this share is rare, a category would keep next to nothing, so even names lose nothing as text.
_NEARLY_ALL = 0.98
# Mean numbers of words. Phrases must also vary in length, as names hardly do. Sentences need not,
# and passages are free text even if each is repeated.
_PHRASE, _SENTENCE, _PASSAGE = 3, 6, 12
# The standard deviation of that length. With capitals, names of firms reach 2, and titles 3.
_SPREAD, _SPREAD_WITH_CAPITALS = 1.0, 2.5


def is_free_text(counts: pd.Series) -> bool:
    """Return whether labels, given with their counts of rows, are prose and not names or codes."""
    if len(counts) < _LEAST_DISTINCT:
        return False
    texts = [_WORD.findall(text) for text in counts.index[:: len(counts) // _TRIAL_TEXTS + 1]]
    lengths = np.array([len(words) for words in texts])
    rare = counts[counts < LEAST_COUNT].sum() / counts.sum()
    if lengths.mean() < _PHRASE or rare < _RARE_SHARE:
        return bool(lengths.mean() >= _PASSAGE)
    lower_case = np.mean([word.islower() for words in texts for word in words])
    spread = _SPREAD if lower_case > 0.5 or rare >= _NEARLY_ALL else _SPREAD_WITH_CAPITALS
    return bool(lengths.mean() >= _SENTENCE or lengths.std() > spread)


def text_size(frame: pd.DataFrame) -> float:
    """Return about how many characters of free text a row of the table has."""
    some = frame.iloc[:: len(frame) // _TRIAL_TEXTS + 1]
    counts = (labels(cells).value_counts() for _, cells in some.items() if cells.dtype.kind == "O")
    return sum(own @ own.index.str.len() / len(some) for own in counts if is_free_text(own))


def _counters() -> tuple[CountVectorizer, CountVectorizer]:
    """Return unfitted counters of phrases and of pieces."""
    return (
        CountVectorizer(token_pattern=_TOKEN, ngram_range=(1, 2), dtype=np.float32),
        CountVectorizer(analyzer="char_wb", ngram_range=_PIECE_LETTERS, dtype=np.float32),
    )


@dataclass(frozen=True)
class Vocabulary:
    """Holds the terms that are counted, and the inverse document frequency of each.

    `phrases` are words and pairs of words. `pieces` are character n-grams within words, by which
    a rare or misspelt word resembles a common one.
    """

    phrases: list[str]
    pieces: list[str]
    idf: np.ndarray
    #: If there is one, the terms are held only as digests.
    salt: str = ""

    @classmethod
    def of(cls, texts: Sequence[str], subjects: np.ndarray | None = None) -> Self:
        """Learn the terms that enough of these different texts, and of their subjects, have."""
        subjects = np.arange(len(texts)) if subjects is None else subjects
        by_subject = sparse.eye(subjects.max() + 1, format="csr")[subjects].T
        phrases, pieces = _counters()
        whole = CountVectorizer(tokenizer=_UNBROKEN.findall, token_pattern=None, dtype=np.float32)
        by_phrase, by_word = phrases.fit_transform(texts), whole.fit_transform(texts)
        words = whole.get_feature_names_out()  # Each is cut up only once.
        order = np.argsort(-by_word.getnnz(axis=0), kind="stable")
        cut = order[np.cumsum([len(word) for word in words[order]]) <= _MOST_LETTERS]
        by_piece = by_word[:, cut] @ pieces.fit_transform(words[cut])
        terms, frequencies = [], []
        for counter, counts in ((phrases, by_phrase), (pieces, by_piece)):
            n_texts = counts.getnnz(axis=0)
            n_texts *= (by_subject @ counts).getnnz(axis=0) >= LEAST_COUNT
            commonest = np.argsort(-n_texts, kind="stable")[:_MOST_TERMS]
            kept = np.sort(commonest[n_texts[commonest] >= LEAST_TEXTS])
            terms.append(counter.get_feature_names_out()[kept].tolist())
            frequencies.append(n_texts[kept])
        idf = 1 + np.log(len(texts) / np.concatenate(frequencies))
        return cls(terms[0], terms[1], idf.astype(np.float32))

    def sealed(self) -> Self:
        """Return the vocabulary with digests in place of its terms. It weighs just as before."""
        if self.salt:
            return self
        salt = salt_for(self.phrases)
        phrases, pieces = ([digest(t, salt) for t in own] for own in (self.phrases, self.pieces))
        return replace(self, phrases=phrases, pieces=pieces, salt=salt)

    @cached_property
    def _finders(self) -> tuple["_TermFinder", "_TermFinder"]:
        phrases, pieces = (counter.build_analyzer() for counter in _counters())
        first = len(self.phrases)
        return (
            _TermFinder(phrases, {term: at for at, term in enumerate(self.phrases)}, self.salt),
            _TermFinder(
                pieces, {term: at for at, term in enumerate(self.pieces, first)}, self.salt
            ),
        )

    def weigh(self, text: str) -> tuple[np.ndarray, np.ndarray]:
        """Return a text's terms and their weights. Phrases and pieces each have unit length."""
        phrases, pieces = self._finders
        found = chain(phrases.find(text), *map(pieces.__getitem__, _UNBROKEN.findall(text)))
        terms, counts = np.unique(np.fromiter(found, np.int32), return_counts=True)
        weights = (1 + np.log(counts, dtype=np.float32)) * self.idf[terms]
        first = terms.searchsorted(len(self.phrases))
        for part in (weights[:first], weights[first:]):
            part /= np.sqrt(part @ part)
        return terms, weights

    def tfidf(self, texts: Sequence[str]) -> sparse.csr_matrix:
        """Return the texts' weights as a matrix (n, terms)."""
        terms, weights = zip(*map(self.weigh, texts), strict=True)
        cells = np.concatenate(weights), np.concatenate(terms), np.cumsum([0, *map(len, terms)])
        return sparse.csr_matrix(cells, (len(texts), len(self.idf)))

    def project(self, text: str, loadings: np.ndarray) -> np.ndarray:
        """Return a text's TF-IDF times `loadings` (terms, k)."""
        terms, weights = self.weigh(text)
        return np.asarray(weights @ loadings.take(terms, axis=0))


class _TermFinder(dict[str, list[int]]):
    """Finds the numbers of a text's known terms. Indexed by a word, it remembers them too."""

    def __init__(
        self, analyse: Callable[[str], list[str]], numbers: dict[str, int], salt: str
    ) -> None:
        self._analyse, self._numbers, self._salt = analyse, numbers, salt

    def find(self, text: str) -> list[int]:
        terms = self._analyse(text)
        stored = [digest(term, self._salt) for term in terms] if self._salt else terms
        return [at for at in map(self._numbers.get, stored) if at is not None]

    def __missing__(self, word: str) -> list[int]:
        if len(self) >= _CACHED_WORDS:
            self.clear()
        return self.setdefault(word, self.find(word))


@dataclass(frozen=True)
class TextColumn:
    """Encodes free text as linear functions of its TF-IDF, and last its length.

    The first columns of `loadings` (terms, k) predict the target. The rest are the leading
    singular vectors, which is latent semantic analysis. `text_scores.learn_texts` fits both.
    """

    name: str
    empty: float = 0.0
    vocabulary: Vocabulary | None = None
    loadings: np.ndarray = field(default_factory=lambda: np.empty((0, 0), np.float32))

    def sealed(self) -> Self:
        """Return the column with digests in place of its terms."""
        return replace(self, vocabulary=self.vocabulary and self.vocabulary.sealed())

    @property
    def levels(self) -> list[int]:
        return [0] * (self.loadings.shape[1] + 1)

    def encode(self, column: pd.Series) -> list[np.ndarray]:
        codes, texts = distinct_labels(column)
        values = np.array([self._encode_text(text) for text in (*texts, "")])
        return list(values[codes].T)

    def encode_one(self, cell: Any) -> list[float] | None:
        return self._encode_text(cell) if isinstance(cell, str) else None

    def _encode_text(self, text: str) -> list[float]:
        if not (length := len(text.strip())):  # A blank text is an empty cell, as it is in a file.
            return [np.nan] * len(self.levels)
        scores = self.vocabulary.project(text, self.loadings).tolist() if self.vocabulary else []
        return [*scores, np.log(length)]
