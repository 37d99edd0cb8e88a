"""Numba's cache of compiled code, where there is a folder to keep it in."""

from collections.abc import Callable
from typing import Any


def cached(compiler: Callable[..., Any], *signature: Any, **options: Any) -> Callable[[Any], Any]:
    """A decorator such as `njit(cache=True)`, which also works on a read-only installation.

    A cached kernel goes stale when one that it calls in another file changes, so keep a call chain
    in one file.
    """

    def decorate(function: Any) -> Any:
        try:
            return compiler(*signature, cache=True, **options)(function)
        except RuntimeError:  # no folder is writable, so each process compiles for itself
            return compiler(*signature, **options)(function)

    return decorate
