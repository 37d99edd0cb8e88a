"""Numba's cache of compiled code, which saves time where it works and is no loss where not."""

import pickle
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numba.core.caching import FunctionCache

# What reading a file raises after a crash or a full disk has cut it short.
_DAMAGE = (EOFError, pickle.UnpicklingError)


class _MendingCache(FunctionCache):
    def load_overload(self, *arguments: Any) -> Any:
        try:
            return super().load_overload(*arguments)
        except (*_DAMAGE, OSError):
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, *arguments: Any) -> None:
        with suppress(*_DAMAGE, OSError):
            super().save_overload(*arguments)


def cached(compiler: Callable[..., Any], *signature: Any, **options: Any) -> Callable[[Any], Any]:
    """A decorator such as `njit(cache=True)`, which survives a damaged or read-only cache.

    A cached kernel goes stale when one that it calls in another file changes, so keep a call chain
    in one file.
    """

    def decorate(function: Any) -> Any:
        # A RuntimeError means that no folder is writable, so each process compiles for itself.
        with suppress(RuntimeError, OSError):
            if not signature:
                kernel = compiler(**options)(function)
                kernel._cache = _MendingCache(function)
                return kernel
            # With a signature Numba compiles at once, before its cache can be exchanged.
            try:
                return compiler(*signature, cache=True, **options)(function)
            except _DAMAGE:
                FunctionCache(function).flush()
                return compiler(*signature, cache=True, **options)(function)
        return compiler(*signature, **options)(function)

    return decorate
