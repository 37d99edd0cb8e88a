"""What a fit has to say about itself."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Literal

from steadfit.core.errors import FitWarning
from steadfit.core.text import printable

_quiet = ContextVar("quiet", default=False)


@dataclass(frozen=True)
class Finding:
    """One thing that a fit has to say about itself. A model lists them in `findings_`.

    Parameters
    ----------
    code : str
        A short name, such as "missing_marker". It stays the same between releases, so a program
        can test for it.
    severity : {"note", "warning"}
        A warning means that the answer may be wrong. With a note, the fit stands.
    message : str
        The cause, and what to do next. Its wording may change.
    """

    code: str
    severity: Literal["note", "warning"]
    message: str

    def __str__(self) -> str:
        return f"{self.severity}: {printable(self.message)} [{self.code}]"


def note(code: str, message: str) -> Finding:
    """Something worth knowing about a fit that is sound."""
    return Finding(code, "note", message)


def warning(code: str, message: str) -> Finding:
    """A reason why the answer may be wrong."""
    return Finding(code, "warning", message)


def warnings_first(findings: Iterable[Finding]) -> list[Finding]:
    """The findings in the order in which they are shown, each once."""
    return sorted(dict.fromkeys(findings), key=lambda finding: finding.severity != "warning")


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
    """Emit nothing from this thread, for a fit whose findings the caller reports itself.

    `warnings.catch_warnings` would not do, as it changes state that all threads share.
    """
    token = _quiet.set(True)
    try:
        yield
    finally:
        _quiet.reset(token)
