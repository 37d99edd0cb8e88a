"""Findings: the notes and warnings that a fit reports, as data."""

import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import astuple, dataclass, replace
from functools import partial
from typing import Any, Literal, Self

from steadfit.core.errors import Cell, FitWarning, row_labels
from steadfit.core.messages import Mention, Message
from steadfit.core.text import printable

_quiet = ContextVar("quiet", default=False)


@dataclass(frozen=True)
class Finding:
    """A note or a warning about a fit. A model lists them in `findings_`.

    Parameters
    ----------
    code : str
        A short name, such as "missing_marker". It stays the same between releases, so a program
        can test for it.
    severity : {"note", "warning"}
        A warning means that the answer may be wrong. With a note, the fit stands.
    message : str
        The cause, and what to do next. Its wording may change, so programs use the other fields.
    columns : tuple of str
        The columns that it is about.
    rows : tuple
        The index labels of the rows that it is about, up to the first 1,000. A label that is not
        an integer is given as text.
    cell : (row, column, line) or None
        The one place that it points to, with the line of the file if the table came from one.

    Attributes
    ----------
    settings : dict
        The settings that the message names, each with the value that it suggests or None.
    """

    code: str
    severity: Literal["note", "warning"]
    message: str
    columns: tuple[str, ...] = ()
    rows: tuple[int | str, ...] = ()
    cell: Cell | None = None

    @property
    def settings(self) -> dict[str, Any]:
        return Message(self.message).settings

    def respell(self, spell: Callable[[Mention], str]) -> Self:
        """Return a copy whose message names each setting by `spell`, as by its command flag."""
        return replace(self, message=Message(self.message).respell(spell))

    def as_dict(self) -> dict[str, Any]:
        """Return the finding in JSON's types, as a summary lists it."""
        return {
            "code": self.code,
            "severity": self.severity,
            "message": str(self.message),
            "settings": self.settings,
            "columns": list(self.columns),
            "rows": list(self.rows),
            "cell": self.cell and self.cell._asdict(),
        }

    def to_state(self) -> dict[str, Any]:
        """Serialise the finding for a model file, keeping where its message names settings."""
        state, parts = self.as_dict(), Message(self.message).parts
        if state.pop("settings"):
            state["parts"] = [list(astuple(p)) if isinstance(p, Mention) else p for p in parts]
        return state

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        """Restore a finding. Before version 0.2, only its code, severity and text were stored."""
        parts = state.get("parts", [state["message"]])
        return cls(
            state["code"],
            state["severity"],
            Message(*(part if isinstance(part, str) else Mention(*part) for part in parts)),
            tuple(state.get("columns", ())),
            tuple(state.get("rows", ())),
            Cell(**state["cell"]) if state.get("cell") else None,
        )

    def __str__(self) -> str:
        return f"{self.severity}: {printable(self.message)} [{self.code}]"


def _make_finding(
    severity: Literal["note", "warning"],
    code: str,
    message: str,
    *,
    columns: Iterable[str] = (),
    rows: Iterable[Hashable] = (),
    cell: Cell | None = None,
) -> Finding:
    return Finding(code, severity, message, tuple(columns), row_labels(rows), cell)


#: Makes a note: something worth knowing about a fit that is sound.
note = partial(_make_finding, "note")
#: Makes a warning: a reason why the answer may be wrong.
warning = partial(_make_finding, "warning")


def warnings_first(findings: Iterable[Finding]) -> list[Finding]:
    """Return the findings without duplicates, with the warnings before the notes."""
    first: dict[tuple[str, ...], Finding] = {}
    for finding in findings:
        first.setdefault((finding.code, finding.severity, finding.message), finding)
    return sorted(first.values(), key=lambda finding: finding.severity != "warning")


def emit(findings: Iterable[Finding], stacklevel: int = 3) -> None:
    """Issue each warning as a `FitWarning`, attributed to the caller's caller."""
    if _quiet.get():
        return
    for finding in findings:
        if finding.severity == "warning":
            text = f"{printable(finding.message)} [{finding.code}]"
            warnings.warn(text, FitWarning, stacklevel=stacklevel)


@contextmanager
def quietly() -> Iterator[None]:
    """Suppress `emit` in this thread, for a fit whose findings the caller reports itself.

    `warnings.catch_warnings` would not do, as it changes state that all threads share.
    """
    token = _quiet.set(True)
    try:
        yield
    finally:
        _quiet.reset(token)
