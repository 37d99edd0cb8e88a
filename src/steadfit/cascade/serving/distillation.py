"""Knowledge distillation: one small booster learns a cascade's answers (Buciluă et al., 2006)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, cast

import numpy as np
from sklearn.neighbors import NearestNeighbors

from steadfit.cascade.budget import Budget
from steadfit.cascade.data.encoding import Encoding
from steadfit.cascade.data.features import (
    NodeRows,
    TargetEncoding,
    fit_target_encoding,
    sample_positions,
)
from steadfit.cascade.evaluation.out_of_fold import GroundTruth, OutOfFold
from steadfit.cascade.evaluation.summary import compact_record, joined_records
from steadfit.cascade.nodes.base import Cascade, Layer, NodeEnsemble, NodeModel
from steadfit.cascade.nodes.forest import ClassForests, Forest
from steadfit.cascade.nodes.trees import Booster
from steadfit.cascade.objectives.base import IDENTITY, Link
from steadfit.cascade.serving.prediction import FittedCascade
from steadfit.cascade.training.conformal import ConformalIntervals
from steadfit.core.compute.threads import Workers

_STUDENT = Booster("compact", rate=0.15, leaves=31, leaf_rows=10, split_share=0.6)
# The classes share `_TREES` trees, but each class gets at least `_LEAST_ROUNDS`.
_TREES, _LEAST_ROUNDS = 700, 100
_MOST_REAL_ROWS, _MOST_TEST_ROWS = 50_000, 20_000
# Each real row gives this many synthetic ones, as far as the numbers of rows and cells allow.
_COPIES, _MOST_ROWS, _MOST_CELLS = 40, 60_000, 2_500_000
_NEIGHBOURS, _SEARCHED_ROWS = 10, 10_000
# A cell comes from the neighbour, or from any row at all, with these probabilities.
_SWAPPED, _STRAY = 0.5, 0.1
# A probability or a rate whose log is this far below its usual value is as good as zero.
_LOWEST_SCORE = 7.0
_MATCHING_STEPS = 10  # Only a probability needs more than one.


@dataclass(frozen=True)
class DistillationSet:
    """Holds the rows that a student is trained on, and the last fold, on which it is scored.

    `fold_teacher` is the cascade that was trained on that fold's training rows, `fold_X`.
    """

    X: np.ndarray
    directions: np.ndarray | None
    seed: int
    fold_X: np.ndarray
    fold_teacher: Cascade
    test_X: np.ndarray
    truth: GroundTruth
    #: The test rows' predictions by the base or trend, by the whole cascade and by the constant.
    offset: np.ndarray
    predicted: np.ndarray
    mean: np.ndarray
    #: The feature that holds a subject's code, if only the teachers' random effects read it.
    subject: int | None = None
    #: The same for new subjects and for later dates, where those have cascades of their own.
    cases: Sequence["DistillationSet"] = ()

    @classmethod
    def of(cls, oof: OutOfFold, *cases: OutOfFold) -> Self:
        problem, (train, test) = oof.problem.for_nodes(), oof.problem.folds[-1]
        own = len(problem.held_out) - len(test) + sample_positions(len(test), _MOST_TEST_ROWS)
        most = min(_MOST_REAL_ROWS, _MOST_CELLS // max(problem.X.shape[1], 1))
        plain = cls(
            problem.X[sample_positions(len(problem.X), most)],
            problem.directions,
            problem.seed,
            problem.X[train[sample_positions(len(train), most)]],
            oof.trained.by_fold[-1] if oof.trained.by_fold else oof.trained.cascade,
            problem.X[problem.held_out[own]],
            oof.truth.take(own),
            *(values[own] for values in (problem.offset, oof.predicted, oof.constant)),
        )
        subject = problem.subject if problem.by_traits else None
        return replace(plain, subject=subject, cases=[cls.of(case) for case in cases])


def distil(
    fit: FittedCascade, record: dict[str, Any], distillation: DistillationSet, workers: Workers
) -> tuple[FittedCascade, dict[str, Any], np.ndarray]:
    """Return the compact fit, its summary record, and test rows' targets beside their predictions.

    Each case, such as new subjects, gets a student of its own. A forecaster is left out, as it
    continues each series' history, which no export can.
    """
    lessons = zip(fit.by_case, [distillation, *distillation.cases], strict=True)
    results = [_distil_case(own, record, lesson, workers) for own, lesson in lessons]
    (plain, *others), records, pairs = zip(*results, strict=True)
    cases = [
        replace(case, cascade=own.cascade, intervals=own.intervals)
        for case, own in zip(fit.cases, others, strict=True)
    ]
    main, record = joined_records(records)
    record.pop("forecast", None)
    return replace(plain, cases=cases), record, pairs[main]


def _distil_case(
    fit: FittedCascade, record: dict[str, Any], distillation: DistillationSet, workers: Workers
) -> tuple[FittedCascade, dict[str, Any], np.ndarray]:
    """Train one small booster, the student, to imitate the fitted cascade, its teacher.

    The student learns the teacher's predictions for the training rows and for synthetic rows. To
    score it without leakage, a second student learns from the last fold's teacher, and predicts
    that fold's test rows. If its mean absolute error there exceeds the cascade's, the prediction
    intervals are widened by that ratio.
    """
    # The residuals of a base or a trend may be negative, so they are learned without a link.
    link = (None if fit.base or fit.trend else fit.objective.link) or IDENTITY
    train_student = partial(_train_student, fit.encoding, record["importance"], link, distillation)
    teachers = [(fit.cascade, distillation.X), (distillation.fold_teacher, distillation.fold_X)]
    student, fold_student = workers.map(train_student, teachers)
    scale = fit.trend.scale(distillation.offset) if fit.trend else 1.0
    predicted = distillation.offset + scale * fold_student.predict(distillation.test_X)
    own = {"compact": predicted, "cascade": distillation.predicted, "mean": distillation.mean}
    own |= {"base": distillation.offset} if fit.base else {}
    n_trees = sum(forest.n_trees for forest in student_parts(student)[1])
    record = compact_record(record, distillation.truth, own, n_trees)
    truth, intervals = distillation.truth, fit.intervals
    if isinstance(intervals, ConformalIntervals):  # One fold is too small to calibrate them anew.
        both = predicted, distillation.predicted
        ours, theirs = (np.abs(truth.actual - truth.in_units(own)).mean() for own in both)
        intervals = replace(intervals, scores=intervals.scores * max(ours / (theirs or np.inf), 1))
    pairs = np.column_stack([truth.actual, truth.in_units(predicted)])
    return replace(fit, cascade=student, intervals=intervals), record, pairs


def student_parts(student: Cascade) -> tuple[TargetEncoding, list[Forest], Link]:
    """Return a compact cascade's target encoding, its forest for each output, and its link."""
    member: Any = student.layers[0].nodes[0].members[0]
    trees = member.predictor
    forests = trees.parts if isinstance(trees, ClassForests) else [trees]
    return member.categories, forests, member.target


def _train_student(
    encoding: Encoding,
    importance: dict[str, float],
    link: Link,
    distillation: DistillationSet,
    teacher_and_rows: tuple[Cascade, np.ndarray],
) -> Cascade:
    """Return one booster that is fitted to the teacher's predictions for augmented rows."""
    (teacher, real), seed = teacher_and_rows, distillation.seed
    X = real if distillation.subject is None else _as_new(real, distillation.subject, encoding)
    X = _augment_by_munge(X, encoding, importance, np.random.default_rng(seed))
    soft_targets = np.concatenate([teacher.predict(part) for part in np.array_split(X, 16)])
    usual = link.apply(np.zeros(teacher.shape))
    y = link.apply(soft_targets) - usual
    y = y if link is IDENTITY else np.maximum(y, -_LOWEST_SCORE)
    rows = NodeRows(X, y - y.mean(axis=0), np.ones(len(y)), np.empty(0), distillation.directions)
    categories, rows = fit_target_encoding(rows, encoding.levels, seed, indicators=True)
    # Encode without cross-fitting, as for new rows: the teacher's outputs have no noise to leak.
    rows, outputs = replace(rows, X=categories.apply(X)), (y + usual).reshape(len(y), -1).T
    node = replace(_STUDENT, refit_rounds=max(_TREES // len(outputs), _LEAST_ROUNDS))
    forests: list[Any] = [
        node.fit(replace(rows, y=output), None, seed, Budget()).predictor for output in outputs
    ]
    member = NodeModel(categories, ClassForests(forests) if teacher.shape else forests[0], link)
    if distillation.subject is not None and not teacher.shape:
        member = _with_random_effects(member, teacher, real, distillation.subject, encoding)
    return Cascade([Layer([NodeEnsemble([member])], np.ones(1))], teacher.shape)


def _as_new(X: np.ndarray, subject: int, encoding: Encoding) -> np.ndarray:
    """Return the rows with the code and the place of an unseen subject."""
    X = X.copy()
    X[:, subject : subject + 2] = encoding.levels[subject] - 1, 0
    return X


def _with_random_effects(
    student: NodeModel, teacher: Cascade, X: np.ndarray, subject: int, encoding: Encoding
) -> NodeModel:
    """Add what each subject's label adds to the teacher's answers, in trees that read only that."""
    link, codes, n_codes = student.target, X[:, subject].astype(int), encoding.levels[subject]
    new, effects = link.apply(teacher.predict(_as_new(X, subject, encoding))), np.zeros(n_codes)

    def mean_score(values: np.ndarray) -> np.ndarray:
        sizes = np.bincount(codes, None, n_codes).clip(1)
        return link.apply(np.bincount(codes, values, n_codes) / sizes)

    # Each subject's mean is matched. A mean of logs would follow the rates that are nearly zero.
    known = mean_score(link.undo(link.apply(teacher.predict(X))))
    for _ in range(_MATCHING_STEPS):
        effects += known - mean_score(link.undo(new + effects[codes]))
    columns = zip(student.categories.columns, student.categories.means, strict=True)
    means = [effects.astype(own.dtype) if at == subject else own for at, own in columns]
    y = effects.repeat(_STUDENT.leaf_rows)  # Each subject can then have a leaf of its own.
    rows = NodeRows(y[:, None].astype(np.float32), y, np.ones(len(y)), np.zeros(1, int))
    steps: Any = _STUDENT.fit(rows, None, 0, Budget()).predictor
    trees = cast(Forest, student.predictor).plus(replace(steps, feature=steps.feature + subject))
    return replace(student, categories=replace(student.categories, means=means), predictor=trees)


def _augment_by_munge(
    X: np.ndarray, encoding: Encoding, importance: dict[str, float], rng: np.random.Generator
) -> np.ndarray:
    """Return the real rows, and then synthetic rows that are made by a variant of MUNGE.

    Each mixes a random row with a near neighbour: cells are swapped, and continuous values are
    interpolated. A few cells come from any row, so that the student also sees beyond the data.
    """
    count = max(min(_COPIES * len(X), _MOST_ROWS, _MOST_CELLS // X.shape[1]) - len(X), 0)
    pool = X[sample_positions(len(X), _SEARCHED_ROWS)]
    owners = np.repeat(np.arange(len(encoding.columns)), list(map(len, encoding.places.values())))
    shares = np.nan_to_num([importance[name] for name in encoding.names])[owners]
    # A category's code is no distance, but this at least sets different ones apart.
    placed = np.where(encoding.levels > 0, np.minimum(pool, 3), np.nan_to_num(pool).clip(-5, 5))
    search = NearestNeighbors(n_neighbors=min(_NEIGHBOURS, len(pool) - 1), algorithm="kd_tree")
    near = search.fit(placed * np.sqrt(shares + 1e-3)).kneighbors(return_distance=False)

    own = rng.integers(len(pool), size=count)
    first, second = pool[own], pool[near[own, rng.integers(near.shape[1], size=count)]]
    draws, between = rng.random((2, count, len(encoding.columns)), np.float32)[..., owners]
    strays = rng.integers(len(pool), size=(count, len(encoding.columns)))[:, owners]
    mixed = np.where(draws < _SWAPPED, second, first)
    # Only numeric columns with many distinct values are interpolated.
    sizes = np.bincount(owners)[owners]
    fine = (encoding.levels == 0) & (sizes == 1) & [len(np.unique(c)) > 30 for c in pool.T]
    blend = first + between * (second - first)
    mixed = np.where(fine & ~np.isnan(blend), blend, mixed)
    mixed = np.where(draws > 1 - _STRAY, np.take_along_axis(pool, strays, axis=0), mixed)
    return np.vstack([X, mixed])
