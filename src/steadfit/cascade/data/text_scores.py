"""Ridge regression of the target on free text, cross-fitted within each fold's training rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

from steadfit.cascade.data.encoding import Encoding
from steadfit.cascade.data.features import sample_positions
from steadfit.cascade.data.folds import N_FOLDS, Fold, held_out_rows
from steadfit.cascade.data.words import TextColumn, Vocabulary
from steadfit.core.data.cells import labels

# TF-IDF has a fixed length, so one ridge penalty serves every table. From 1 to 4 do about as well.
_PENALTY = 2.0
_TOLERANCE, _MOST_STEPS = 0.01, 100
# Each singular vector is a summary of at least so many texts, and so shows none of them.
_COMPONENTS, _TEXTS_A_COMPONENT = 8, 50
# Rows beyond this many characters are scored, but not learned from.
_MOST_CHARACTERS = 5_000_000
# A covariate is clipped at this many mean absolute deviations, so that no outlier rules the fit.
_FAR = 5.0


@dataclass(frozen=True)
class TextScores:
    """Holds each fold's own values of the matrix's `columns` that predict the target from text.

    A fold's training rows are cross-fitted, and its other rows are scored by a model of all its
    training rows. So no score has seen its own row's target, nor any that the fold holds out.
    """

    columns: np.ndarray
    folds: Sequence[Fold]
    by_fold: Sequence[np.ndarray]

    def matrix(self, X: np.ndarray, train: np.ndarray | slice) -> np.ndarray:
        """Return X as the fold with these training rows sees it. X itself serves all rows."""
        for fold, scores in zip(self.folds, self.by_fold, strict=True):
            if isinstance(train, np.ndarray) and np.array_equal(fold.train, train):
                X = X.copy()
                X[:, self.columns] = scores
        return X

    def without(self, places: Sequence[int]) -> "TextScores":
        """Return the scores of the other columns."""
        kept = ~np.isin(self.columns, places)
        return TextScores(self.columns[kept], self.folds, [own[:, kept] for own in self.by_fold])


def learn_texts(
    encoding: Encoding,
    frame: pd.DataFrame,
    y: np.ndarray,
    weights: np.ndarray,
    folds: Sequence[Fold],
    groups: np.ndarray | None,
    subjects: np.ndarray | None = None,
) -> tuple[Encoding, np.ndarray, TextScores | None]:
    """Fit the text columns to the standardised target, which is (n,) or for classes (n, k).

    Return the encoding for new rows, the training rows' matrix, in which every score is out of
    fold, and the scores of each fold, if there is any text. A word of few `subjects` is not kept.
    """
    names = [column.name for column in encoding.columns if isinstance(column, TextColumn)]
    if not names:
        return encoding, encoding.matrix(frame), None
    plain = encoding.only({*encoding.names} - {*names})
    trains = [*(fold.train for fold in folds), np.arange(len(y))]
    cross_fit = _CrossFit(
        _covariates(plain.matrix(frame), plain.levels),
        y.reshape(len(y), -1),
        weights,
        np.array([np.isin(np.arange(len(y)), train) for train in trains]),
        _inner_blocks(len(y), folds, groups),
    )
    columns, scored = list(encoding.columns), {}
    for at, column in enumerate(columns):
        if isinstance(column, TextColumn):
            columns[at], scored[column.name] = _fit_text(
                column, frame[column.name], cross_fit, subjects
            )
    encoding = Encoding(columns)
    places = np.concatenate([encoding.places[name][: scored[name].shape[2]] for name in names])
    *by_fold, scores = np.concatenate(list(scored.values()), axis=2)
    for fold, own in zip(folds, by_fold, strict=True):
        scores[fold.test] = own[fold.test]
    X = encoding.matrix(frame)
    X[:, places] = scores
    return encoding, X, TextScores(places, folds, by_fold)


class _CrossFit(NamedTuple):
    """Holds what all text columns share: the target (n, k), and the rows that each model sees."""

    covariates: sparse.csr_matrix
    y: np.ndarray
    weights: np.ndarray
    #: Whether each row is among the training rows of each fold, and last of the final model.
    inside: np.ndarray
    blocks: np.ndarray


def _covariates(X: np.ndarray, levels: np.ndarray) -> sparse.csr_matrix:
    """Return the other columns, with labels one-hot, and the numbers together of about unit length.

    They are fitted beside the words and then dropped, or the words would learn them as noise.
    """
    numeric = np.nan_to_num(X[:, levels == 0]).clip(-_FAR, _FAR)
    numeric -= numeric.mean(axis=0)
    numeric /= np.maximum(numeric.std(axis=0), 1) * numeric.shape[1] ** 0.5
    marks = [
        sparse.eye(levels[at], dtype=np.float32, format="csr")[X[:, at].astype(int)]
        for at in np.flatnonzero(levels)
    ]
    return sparse.hstack([sparse.csr_matrix(numeric), *marks], "csr")


def _inner_blocks(n_rows: int, folds: Sequence[Fold], groups: np.ndarray | None) -> np.ndarray:
    """Return the block in which each row is left out for cross-fitting. A group stays whole.

    The folds themselves serve if they can, as each two of them then share one inner model.
    """
    held_out = held_out_rows(folds)
    if len(folds) == N_FOLDS and np.array_equal(np.sort(held_out), np.arange(n_rows)):
        return np.repeat(range(N_FOLDS), [len(fold.test) for fold in folds])[np.argsort(held_out)]
    units = np.arange(n_rows) if groups is None or groups.max() < 2 * N_FOLDS else groups
    return np.random.default_rng(0).permutation(units.max() + 1)[units] % N_FOLDS


def _fit_text(
    column: TextColumn, cells: pd.Series, cross_fit: _CrossFit, subjects: np.ndarray | None
) -> tuple[TextColumn, np.ndarray]:
    """Return the fitted column, and the scores (sets, n, k) under each set of training rows.

    The last set is all rows, whose model is kept. If no term is common, there are no scores.
    """
    covariates, y, weights, inside, blocks = cross_fit
    texts = labels(cells).fillna("").str.strip().to_numpy(object)
    filled = np.flatnonzero(texts != "")
    most = _MOST_CHARACTERS * len(filled) // sum(map(len, texts))
    rows = filled[sample_positions(len(filled), most + 1)]
    distinct = rows[~pd.Series(texts[rows]).duplicated().to_numpy()]
    owners = None if subjects is None else subjects[distinct]
    vocabulary = column.vocabulary or Vocabulary.of(texts[distinct], owners)
    if not (vocabulary.phrases and vocabulary.pieces):
        return column, np.empty((len(inside), len(y), 0), np.float32)

    # Each set of training rows needs a model without each block, and then one with them all.
    masks = inside[:, None, rows] & (blocks[rows] != np.arange(N_FOLDS + 1)[:, None])
    masks, model_of = np.unique(masks.reshape(-1, len(rows)), axis=0, return_inverse=True)
    model_of = model_of.reshape(len(inside), -1)
    tfidf = vocabulary.tfidf(texts[rows])
    design, masses = sparse.hstack([tfidf, covariates[rows]], "csr"), masks.T * weights[rows, None]
    slopes = np.stack([_ridge(design, own[rows], masses)[: tfidf.shape[1]] for own in y.T], axis=2)
    predicted = np.full((len(y), *slopes.shape[1:]), np.nan, np.float32)
    flat = slopes.reshape(len(slopes), -1)
    predicted[rows] = (tfidf @ flat).reshape(-1, *slopes.shape[1:])
    for row in np.setdiff1d(filled, rows):
        predicted[row] = vocabulary.project(texts[row], flat).reshape(slopes.shape[1:])
    models = np.take_along_axis(model_of, np.where(inside, blocks, N_FOLDS), axis=1)

    count = min(_COMPONENTS, len(distinct) // _TEXTS_A_COMPONENT, tfidf.shape[1])
    components = randomized_svd(tfidf, max(count, 1), n_iter=2, random_state=0)[2][:count]
    loadings = np.hstack([slopes[:, model_of[-1, -1]], components.T])
    scores = predicted[np.arange(len(y)), models]
    return replace(column, vocabulary=vocabulary, loadings=loadings), scores


def _ridge(X: sparse.csr_matrix, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the slopes (d, m) of a ridge regression for each column of `weights` (n, m).

    Conjugate gradients solve the dual problems side by side, several times faster than one by one.
    """
    root = np.sqrt(weights, dtype=np.float32)
    means = y @ weights / np.maximum(weights.sum(axis=0), 1e-30)
    residual = root * (y[:, None] - means).astype(np.float32)
    dual, direction = np.zeros_like(residual), residual
    size = (residual**2).sum(axis=0)
    enough = _TOLERANCE**2 * size
    for _ in range(_MOST_STEPS):
        if not (active := size > enough).any():
            break
        image = root * (X @ (X.T @ (root * direction))) + _PENALTY * direction
        step = active * size / np.where(active, (direction * image).sum(axis=0), 1)
        dual, residual = dual + step * direction, residual - step * image
        size, before = (residual**2).sum(axis=0), size
        direction = residual + size / np.where(active, before, np.inf) * direction
    return np.asarray(X.T @ (root * dual))
