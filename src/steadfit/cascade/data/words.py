"""Free text as a bag of words, pairs of words and pieces of words, weighted by TF-IDF."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.preprocessing import normalize

from steadfit.core.compute.caching import cached_property
from steadfit.core.data.cells import distinct_labels, labels
from steadfit.core.data.disclosure import LEAST_COUNT

#: A term is kept only if this many different texts have it. Rarer ones, such as surnames, may
#: point to a person, and are too rare to learn from.
LEAST_TEXTS = 5
_MOST_TERMS = 30_000
_PIECE_LETTERS = (3, 5)
_CHUNK_TEXTS = 2_000
# Pieces are sought in the commonest words, up to this many letters, which take about 300 MB.
_MOST_LETTERS = 300_000

# Japanese, Chinese and Thai have no spaces, so each of their characters counts as a word.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
# The range of Indic scripts is named, as their vowel signs are no letters to `\w`.
_TOKEN = rf"[{_UNSPACED}]|(?:[^\W{_UNSPACED}]|[\u0900-\u0dff])+|[^\w\s.,']"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W\d_][^\s{_UNSPACED}]*")

# With fewer different texts, hardly a word recurs often enough to be kept.
_LEAST_DISTINCT, _TRIAL_TEXTS = 30, 1_000
# The labels of a category repeat. In free text, at least this share of the cells is rare.
_RARE_SHARE = 0.05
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
    if lengths.mean() < _PHRASE or counts[counts < LEAST_COUNT].sum() < _RARE_SHARE * counts.sum():
        return bool(lengths.mean() >= _PASSAGE)
    lower_case = np.mean([word.islower() for words in texts for word in words])
    spread = _SPREAD if lower_case > 0.5 else _SPREAD_WITH_CAPITALS
    return bool(lengths.mean() >= _SENTENCE or lengths.std() > spread)


def text_size(frame: pd.DataFrame) -> float:
    """Return about how many characters of free text a row of the table has."""
    some = frame.iloc[:: len(frame) // _TRIAL_TEXTS + 1]
    counts = (labels(cells).value_counts() for _, cells in some.items() if cells.dtype.kind == "O")
    return sum(own @ own.index.str.len() / len(some) for own in counts if is_free_text(own))


def _phrase_counter(**options: Any) -> CountVectorizer:
    return CountVectorizer(token_pattern=_TOKEN, ngram_range=(1, 2), dtype=np.float32, **options)


def _piece_counter(**options: Any) -> CountVectorizer:
    return CountVectorizer(
        analyzer="char_wb", ngram_range=_PIECE_LETTERS, dtype=np.float32, **options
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

    @classmethod
    def of(cls, texts: Sequence[str]) -> Self:
        """Learn the terms that enough of these different texts have."""
        phrases, pieces = _phrase_counter(), _piece_counter()
        by_phrase = phrases.fit_transform(texts)
        words, by_word = _count_words(texts)
        order = np.argsort(-by_word.getnnz(axis=0), kind="stable")
        cut = order[np.cumsum([len(word) for word in words[order]]) <= _MOST_LETTERS]
        by_piece = by_word[:, cut] @ pieces.fit_transform(words[cut])
        terms, frequencies = [], []
        for counter, counts in ((phrases, by_phrase), (pieces, by_piece)):
            n_texts = counts.getnnz(axis=0)
            commonest = np.argsort(-n_texts, kind="stable")[:_MOST_TERMS]
            kept = np.sort(commonest[n_texts[commonest] >= LEAST_TEXTS])
            terms.append(counter.get_feature_names_out()[kept].tolist())
            frequencies.append(n_texts[kept])
        idf = 1 + np.log(len(texts) / np.concatenate(frequencies))
        return cls(terms[0], terms[1], idf.astype(np.float32))

    @cached_property
    def _counters(self) -> tuple[CountVectorizer, CountVectorizer]:
        return _phrase_counter(vocabulary=self.phrases), _piece_counter(vocabulary=self.pieces)

    def tfidf(self, texts: Sequence[str]) -> sparse.csr_matrix:
        """Return the texts' weights (n, terms). Phrases and pieces each have unit length."""
        (phrases, pieces), (words, by_word) = self._counters, _count_words(texts)
        parts = [phrases.transform(texts), by_word @ pieces.transform(words)]
        for part, idf in zip(parts, np.split(self.idf, [len(self.phrases)]), strict=True):
            part.sort_indices()  # so that a text's sums do not depend on the other texts
            part.data = (1 + np.log(part.data)) * idf[part.indices]
        return sparse.hstack([normalize(part, copy=False) for part in parts], format="csr")

    def project(self, texts: Sequence[str], loadings: np.ndarray) -> np.ndarray:
        """Return the texts' TF-IDF times `loadings` (terms, k), a chunk of texts at a time."""
        starts = range(0, len(texts), _CHUNK_TEXTS)
        parts = [self.tfidf(texts[k : k + _CHUNK_TEXTS]) @ loadings for k in starts]
        return np.vstack([loadings[:0], *parts])


def _count_words(texts: Sequence[str]) -> tuple[np.ndarray, sparse.csr_matrix]:
    """Return the distinct words and each text's counts, so that a word is cut up only once."""
    counter = CountVectorizer(token_pattern=r"\S{1,1000}", dtype=np.float32)
    counts = counter.fit_transform([*texts, "a"])[:-1]  # It refuses texts without any word.
    return counter.get_feature_names_out(), counts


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

    @property
    def levels(self) -> list[int]:
        return [0] * (self.loadings.shape[1] + 1)

    def encode(self, column: pd.Series) -> list[np.ndarray]:
        codes, texts = distinct_labels(column)
        # A blank text is an empty cell, as it is in a file.
        features = [np.log([len(text.strip()) or np.nan for text in texts])[:, None]]
        if self.vocabulary:
            features.insert(0, self.vocabulary.project(texts, self.loadings))
        values = np.pad(np.hstack(features), ((0, 1), (0, 0)), constant_values=np.nan)
        values[np.isnan(values[:, -1])] = np.nan
        return list(values[codes].T)

    def encode_one(self, cell: Any) -> None:
        """Return None, as counting the words takes far longer than the table path does."""
