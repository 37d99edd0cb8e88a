"""The ways in which rows are held out: at random, and by any subjects and dates of the table."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from steadfit.cascade.budget import Resources
from steadfit.cascade.data.dataset import Dataset, choose_folds, independent_units, times_of
from steadfit.cascade.data.encoding import Encoding
from steadfit.cascade.data.folds import FORWARD_FOLDS, Fold, make_folds
from steadfit.cascade.data.text_scores import learn_texts
from steadfit.cascade.evaluation.out_of_fold import OutOfFold
from steadfit.cascade.settings import CascadeSettings
from steadfit.cascade.training.cross_validation import LearningProblem
from steadfit.cascade.training.dependence import (
    LEAST_ROWS,
    LEAST_SUBJECTS,
    Dependence,
    find_batches,
    find_needed_label,
    find_repeats,
    find_subject,
    find_time,
    subject_numbers,
)
from steadfit.core.findings import Finding, note, warning
from steadfit.core.messages import DROP, setting
from steadfit.core.text import counted, listed, quoted

# Where `cv` overrides the choice, a warning is due if the folds hide this share of the loss.
_MISLEADING = 0.15


@dataclass(frozen=True)
class Scheme:
    """Holds one way to hold rows out, and says in words which new `rows` its score is for.

    Those are the rows whose feature `column` exceeds `above`. The first scheme takes all others.
    """

    rows: str
    data: Dataset
    problem: LearningProblem
    column: int = 0
    above: float = 0.0
    #: Whether its score may open the summary.
    leads: bool = True

    def refolded(self, rows: str, data: Dataset, how: str, encoding: Encoding) -> Self:
        """Return the scheme for other `rows`, with the folds of `data`, which were made `how`."""
        data = replace(data, validation=f"{counted(len(data.folds), 'fold')}, {how}")
        problem = replace(self.problem, folds=data.folds, units=independent_units(data))
        if problem.text_scores:  # They are fitted to the target, and so belong to one set of folds.
            given = data.frame, problem.y, problem.weights, data.folds, data.groups
            _, X, text_scores = learn_texts(encoding, *given)
            problem = replace(problem, X=X, text_scores=text_scores)
        return replace(self, rows=rows, data=data, problem=problem)


@dataclass(frozen=True)
class Validation:
    """Names the columns of subjects and of dates by which to validate, if the table has them."""

    subject: str | None = None
    time: str | None = None
    findings: Sequence[Finding] = ()
    #: If not, new subjects have a cascade only as that of known ones does not see their traits.
    subjects_lead: bool = True

    def schemes(
        self, data: Dataset, encoding: Encoding, problem: LearningProblem, settings: CascadeSettings
    ) -> list[Scheme]:
        """Return the scheme for usual rows, then any for later dates, then any for new subjects."""
        # If no subject has the rows to be remembered, all new rows count as new subjects.
        known = ["known subjects"] * (self.subject in encoding.categories)
        usual = " on ".join(known + ["dates within the span"] * bool(self.time))
        schemes = [plain := Scheme(usual or "new rows", data, problem)]
        if self.time:
            place = int(encoding.places[self.time][0])
            times, last = times_of(data.frame[self.time]), float(np.nanmax(problem.X[:, place]))
            folds = make_folds(len(times), FORWARD_FOLDS, times=times)
            forward = replace(data, time=self.time, times=times, folds=folds)
            rows = " on ".join([*known, "later dates"])
            later = plain.refolded(rows, forward, f"forward in {self.time}", encoding)
            schemes.append(replace(later, column=place, above=last))
        if self.subject:
            groups = subject_numbers(data.frame[self.subject])
            folds = choose_folds(replace(settings, cv=None), data.y, groups, None, data.frame.size)
            grouped = replace(data, groups=groups, folds=folds, time=None, times=None)
            new = plain.refolded("new subjects", grouped, f"by {self.subject}", encoding)
            if not known:
                return [new, *schemes[1:]] if self.subjects_lead else schemes
            places = encoding.places[self.subject]
            blanked, place = new.problem.without(places), int(places[0])
            last_known = float(encoding.levels[place] - 3)
            new = replace(new, problem=blanked, leads=self.subjects_lead)
            schemes.append(replace(new, column=place, above=last_known))
        return schemes


def choose_validation(
    data: Dataset,
    encoding: Encoding,
    problem: LearningProblem,
    settings: CascadeSettings,
    resources: Resources,
) -> Validation:
    """Look for subjects and dates. If `cv` was given, only warn of those that its folds ignore."""
    if data.groups is not None or data.time or len(data.y) < LEAST_ROWS:
        return Validation()
    if settings.has_own_folds and not is_random(problem):
        return Validation()
    subject = find_subject(data, encoding, problem, resources)
    time = find_time(data, encoding, problem, subject, resources)
    if not (subject or time):
        subject = find_batches(data, encoding, problem, resources)
    if settings.cv is None:
        notes = list(_notes(subject, time))
        return Validation(subject.column if subject else None, time.column if time else None, notes)
    return Validation(findings=list(_warnings(subject, time, data)))


def subject_with_traits(
    data: Dataset, encoding: Encoding, problem: LearningProblem, resources: Resources
) -> str | None:
    """Return the column of subjects that matter and have traits, in folds that the user chose.

    No tree sees both a label and traits, so new subjects then need a cascade of their own.
    """
    traits = encoding.names_at(problem.repeats.traits) if problem.repeats else []
    if not traits:
        return None
    if data.group in encoding.categories:  # A forecast continues each series.
        return data.group
    for key in (key for key in data.keys if key in encoding.categories):
        if data.frame[key].nunique() >= LEAST_SUBJECTS:
            own = find_repeats(data, encoding, problem, key).traits
            if {*encoding.names_at(own)} - {*data.keys}:
                return key
    subject = find_subject(data, encoding, problem, resources)
    subject = subject or find_needed_label(encoding, problem, resources)
    if subject and {*traits} - {subject.column} and _splits(data.folds[0], data, subject.column):
        return subject.column
    return None


def trait_notes(encoding: Encoding, problem: LearningProblem) -> Iterator[Finding]:
    """Yield a note on which of the subjects' labels and traits a cascade does not see."""
    if not ((repeats := problem.repeats) and repeats.label and repeats.traits):
        return
    label, traits = encoding.names_at(repeats.label), encoding.names_at(repeats.traits)
    done = f"{listed(label)} adds little, and is ignored"
    if problem.by_traits:
        done = f"{listed(label)} at most shifts what is predicted from the other columns"
    elif problem.subject is not None:
        done = f"known subjects are predicted from {listed(label)} in its place"
    message = (
        f"Each subject keeps its {listed(traits)}. A saved model must not hold that beside a "
        f"subject's label, so {done}. If you need no labels, leave them out ("
    ) + (DROP + ").")
    yield note("traits_kept_apart", message, columns=[*label, *traits])


def is_random(problem: LearningProblem) -> bool:
    """Return whether the folds hold out each row once, and none of them is one run of rows."""
    return problem.partitioned and all(np.ptp(test) >= len(test) for _, test in problem.folds)


def _notes(subject: Dependence | None, time: Dependence | None) -> Iterator[Finding]:
    if subject:
        message = (
            f"Rows that share a value of {quoted(subject.column)} are one subject's, so whole "
            "subjects were held out. New ones get a model and intervals of their own. If they are "
            "all that you will predict, save time with " + setting("group", subject.column) + "."
        )
        yield note("held_out_by_subject", message, columns=[subject.column])
    if time:
        message = (
            f"The rows change with {quoted(time.column)}, so later ones were predicted from "
            "earlier ones, and later dates get a model and intervals of their own. For forecasts "
            "that also use the last season, give " + setting("time", time.column) + "."
        )
        yield note("held_out_by_time", message, columns=[time.column])


def _warnings(
    subject: Dependence | None, time: Dependence | None, data: Dataset
) -> Iterator[Finding]:
    if subject and subject.share >= _MISLEADING and _splits(data.folds[0], data, subject.column):
        message = (
            f"Rows that share a value of {quoted(subject.column)} belong together, but these folds "
            "split them, so the score holds only for values already seen. To predict new ones, "
            "validate with " + setting("group", subject.column) + "."
        )
        yield warning("grouped_rows", message, columns=[subject.column])
    if time and time.share >= _MISLEADING:
        message = (
            f"The rows change with {quoted(time.column)}, but these folds mix early and late ones, "
            "so the score holds only for dates within the span. To predict later ones, validate "
            "with " + setting("time", time.column) + "."
        )
        yield warning("serial_rows", message, columns=[time.column])


def _splits(fold: Fold, data: Dataset, column: str) -> bool:
    subjects = subject_numbers(data.frame[column])
    return bool(np.isin(subjects[fold.test], subjects[fold.train]).any())


def headline(schemes: Sequence[Scheme]) -> int:
    """Return which scheme's score opens the summary: that for new subjects or for later dates.

    A table with both is a few long series, or many short ones, whichever it has more of.
    """
    if len(schemes := [own for own in schemes if own.leads]) < 3:
        return len(schemes) - 1
    _, later, new = (scheme.data for scheme in schemes)
    return 1 if len(np.unique(np.asarray(later.times))) > np.asarray(new.groups).max() else 2


def case_record(schemes: Sequence[Scheme], oofs: Sequence[OutOfFold], main: int) -> dict[str, Any]:
    """Return the new rows that the headline score is for, and the scores for each kind of row."""
    cases = []
    for k, (scheme, oof) in enumerate(zip(schemes, oofs, strict=True)):
        own = np.full(len(oof.y), True)
        for other in schemes[k + 1 :]:  # A subject with too few rows to be known is new.
            own &= ~(oof.problem.X[oof.problem.held_out, other.column] > other.above)
        own |= not own.any()
        scores = oof.truth.take(own).scores(oof.predicted[own])
        cases.append({"rows": scheme.rows, "validation": oof.data.validation, "scores": scores})
    cases[main]["scores"] = oofs[main].truth.scores(oofs[main].predicted)
    return {"new_rows": schemes[main].rows, "cases": cases}
