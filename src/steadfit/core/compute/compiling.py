"""Numba's cache of compiled code, which saves time where it works and is no loss where not."""

import logging
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from enum import EnumType
from functools import cache
from typing import Any

from numba import njit
from numba.core.caching import FunctionCache
from numba.core.ccallback import CFunc
from numba.core.compiler import Compiler
from numba.core.dispatcher import Dispatcher
from numba.core.extending import _Intrinsic
from numba.core.runtime import rtsys

from steadfit.core.compute.linking import AS_WRITTEN

# What reading a file raises after a crash or a full disk has cut it short.
_DAMAGE = (EOFError, pickle.UnpicklingError)
_COMPILED = (Dispatcher, _Intrinsic, EnumType)
#: For a function that another process is compiling, what waits until it has.
_awaited: dict[Any, Callable[[], None]] = {}


class _MendingCache(FunctionCache):
    def __init__(self, function: Any, makes_arrays: bool) -> None:
        super().__init__(function)
        self._makes_arrays = makes_arrays
        # Numba watches only the function's own file.
        others = sorted(_borrowed_files(function.__module__))
        stamps = [(found.st_mtime, found.st_size) for found in map(os.stat, others)]
        self._cache_file._source_stamp = self._cache_file._source_stamp, *stamps

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would first import all that it can compile, which finished code never needs.
        if self._makes_arrays:
            rtsys.initialize(context)
        if wait := _awaited.pop(self._py_func, None):
            wait()
        if (found := self._loaded(signature, context)) is None:
            _announce()
        return found

    def _loaded(self, signature: Any, context: Any) -> Any:
        try:
            return self._load_overload(signature, context)
        except (*_DAMAGE, OSError):
            with suppress(OSError):
                self.flush()
            return None

    def is_empty(self) -> bool:
        with suppress(*_DAMAGE, OSError):
            return not self._cache_file._load_index()
        return False

    def save_overload(self, *arguments: Any) -> None:
        with suppress(*_DAMAGE, OSError):
            super().save_overload(*arguments)


@cache
def _borrowed_files(module: str) -> frozenset[str]:
    """The other files whose compiled functions and numberings a module imports, at any depth."""
    values = vars(sys.modules[module]).values() if module in sys.modules else ()
    homes = {one.__module__ for one in values if isinstance(one, _COMPILED)} - {module}
    ours = [name for name in homes if name.partition(".")[0] == module.partition(".")[0]]
    files = frozenset(str(sys.modules[name].__file__) for name in ours)
    return files.union(*map(_borrowed_files, ours))


def cached(compiler: Callable[..., Any], *signatures: Any, **options: Any) -> Callable[[Any], Any]:
    """A decorator such as `njit(cache=True)`, which survives a damaged or read-only cache.

    With `signatures` it is compiled at once, and for no other types.
    """

    def decorate(function: Any) -> Any:
        kernel = _with_cache(compiler(**options)(function), function, options.get("_nrt", True))
        for signature in signatures:
            kernel.compile(signature)
        kernel.disable_compile(bool(signatures))
        return kernel

    return decorate


_KERNEL = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
#: Each decorates a kernel whose loops are short, or written for vectors. The first makes no arrays.
kernel = cached(njit, pipeline_class=AS_WRITTEN, _nrt=False, **_KERNEL)
allocating_kernel = cached(njit, pipeline_class=AS_WRITTEN, **_KERNEL)


def vectorised_kernel(**options: Any) -> Callable[[Any], Any]:
    """The same for one whose loops LLVM should vectorise."""
    return cached(njit, **_KERNEL, **options)


def c_function(function: Any, signature: Any, vectorised: bool = False) -> Any:
    """As `cached`, for `cfunc`. It is compiled, or read from the cache, at once."""
    options = {"error_model": "numpy", "_nrt": False, "no_cpython_wrapper": True}
    compiler = Compiler if vectorised else AS_WRITTEN
    kernel = CFunc(function, (signature.args, signature.return_type), {}, options, compiler)
    _with_cache(kernel, function, makes_arrays=False).compile()
    return kernel


@contextmanager
def compiled_aside(kernel: Any, script: str, meanwhile: Callable[[], None]) -> Iterator[None]:
    """If the kernel is not cached, have another process run the module `script`, which uses it.

    Numba compiles one function at a time, so that is the only way to use a second core. When this
    process comes to need the kernel, it first does the work of `meanwhile`.
    """
    if not (isinstance(kernel._cache, _MendingCache) and kernel._cache.is_empty()):
        yield
        return

    def wait() -> None:
        meanwhile()
        helper.wait()

    command, quiet = [sys.executable, "-P", "-m", script], subprocess.DEVNULL
    with subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet) as helper:
        _awaited[kernel.py_func] = wait
        try:
            yield
        finally:
            _awaited.pop(kernel.py_func, None)
            helper.kill()


@cache
def _announce() -> None:
    logging.getLogger("steadfit").info("Compiling for this processor. It takes some seconds, once.")


def _with_cache(kernel: Any, function: Any, makes_arrays: bool) -> Any:
    # A RuntimeError means that no folder is writable, so each process compiles for itself.
    with suppress(RuntimeError, OSError):
        kernel._cache = _MendingCache(function, makes_arrays)
    return kernel
