"""The decorators that compile with Numba, and the cache of compiled code.

Numba renews a cached function only when its own file changes. So each module's kernels are cached
in a folder that is named by a hash of all that they are compiled from. Under NUMBA_DISABLE_JIT=1
every decorated function runs as plain Python.
"""

import hashlib
import inspect
import logging
import os
import pickle
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from enum import EnumType
from functools import cache, partial, wraps
from pathlib import Path
from typing import Any, NamedTuple, get_args

import numba
import numpy as np
from numba.core import event
from numba.extending import lower_builtin, register_jitable, type_callable

# What Numba raises for a cache that it cannot read or write, as after a crash or on a full disk.
_CACHE_ERRORS = (EOFError, pickle.UnpicklingError, OSError)
_FOLDERS_KEPT = 4  # For each module, so that a few installations can share a cache.
_source_hashes: dict[str, str] = {}
_redirect_lock = threading.Lock()
_this_thread = threading.local()


def kernel(function: Any = None, *, eager: bool = False, **options: Any) -> Any:
    """Compile a function that Python calls. It is cached, and releases the GIL.

    It is compiled when it first meets each set of types. An `eager` one is compiled at once, and
    only for the Numba types that its parameters are `Annotated` with.
    """
    if function is None:
        return partial(kernel, eager=eager, **options)
    if numba.config.DISABLE_JIT:
        return np.errstate(all="ignore")(function)
    parameters = inspect.signature(function).parameters.values()
    signatures = [tuple(get_args(one.annotation)[1] for one in parameters)] if eager else None
    jit = partial(numba.njit, signatures, nogil=True, error_model="numpy", **options)
    compiled = _with_cache(jit, function)

    @wraps(function)
    def run(*arguments: Any) -> Any:
        nonlocal compiled
        try:
            return compiled(*arguments)
        except _CACHE_ERRORS:
            compiled = _discard_cache(jit, function)
            return compiled(*arguments)

    return run


def c_function(function: Any, signature: Any) -> Callable[[], int]:
    """Return a function that gives the address of `function` in C, and first compiles it."""
    _hash_source(function.__module__)
    jit = partial(numba.cfunc, signature, error_model="numpy")
    compiled = cache(partial(_with_cache, jit, function))
    return lambda: int(compiled().address)


def inner(function: Any = None, *, forceinline: bool = False, **options: Any) -> Any:
    """Compile a function that only kernels call. LLVM decides whether to inline it."""
    if function is None:
        return partial(inner, forceinline=forceinline, **options)
    _hash_source(function.__module__)
    return register_jitable(error_model="numpy", forceinline=forceinline, **options)(function)


#: Compiles an `inner` function that LLVM must inline.
inlined = inner(forceinline=True)


def spliced(function: Any) -> Any:
    """Paste a function into its one caller, which saves optimising it twice."""
    _hash_source(function.__module__)
    return numba.njit(inline="always")(function)


class CallSite(NamedTuple):
    """Holds what Numba provides for emitting the LLVM instructions of one call."""

    context: Any
    builder: Any
    signature: Any


def primitive(returns: Any, python: Callable[..., Any]) -> Callable[[Any], Any]:
    """Define an operation for kernels by a function that emits its LLVM instructions.

    That function takes a `CallSite` and the operation's arguments. `returns` is the result's Numba
    type, or a function of the arguments' types. `python` does the operation outside compiled code.
    """

    def define(emit: Any) -> Any:
        _hash_source(emit.__module__)

        def result_type(*kinds: Any) -> Any:
            return returns if isinstance(returns, numba.types.Type) else returns(*kinds)

        operation = wraps(emit)(lambda *arguments: python(*arguments))
        vars(result_type)["__signature__"] = inspect.signature(partial(emit, None))
        type_callable(operation)(lambda context: result_type)
        lower_builtin(operation, numba.types.VarArg(numba.types.Any))(
            lambda context, builder, call, args: emit(CallSite(context, builder, call), *args)
        )
        return operation

    return define


def _hash_source(module: str) -> str:
    """Return a hash of a module's file, and of the constants and compiled code that it imports.

    It is taken during the import, since the file may be edited before a kernel is first called.
    """
    if module not in _source_hashes:
        names = vars(sys.modules[module])
        parts = [numba.__version__, *filter(None, map(_hashed_part, list(names.values())))]
        with suppress(OSError):  # Numba caches nothing from a module that has no file.
            parts.append(Path(names["__file__"]).read_bytes())
        _source_hashes[module] = hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
    return _source_hashes[module]


def _hashed_part(value: Any) -> Any:
    """Return what a global contributes to the compiled code that reads it."""
    if isinstance(value, int | float | tuple | np.ndarray | np.generic | np.dtype):
        return pickle.dumps(value)
    if isinstance(value, type):
        return list(value) if isinstance(value, EnumType) else getattr(value, "_fields", None)
    home = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", "")
    return _source_hashes.get(home)


def _cache_roots() -> Iterator[Path]:
    """Yield the places for the cache, in the order in which Numba tries its own."""
    if numba.config.CACHE_DIR:
        yield Path(numba.config.CACHE_DIR, "steadfit")
    yield Path(__file__).with_name("__pycache__") / "kernels"
    with suppress(RuntimeError):  # The user may have no home.
        yield Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "steadfit")


def _cache_folder(module: str) -> Path | None:
    """Return a writable folder for a module's compiled code, and delete its oldest others."""
    for root in _cache_roots():
        folder = root / f"{module}-{_hash_source(module)}"
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            others = sorted(set(root.glob(f"{module}-*")) - {folder}, key=os.path.getmtime)
            for old in others[: 1 - _FOLDERS_KEPT]:
                shutil.rmtree(old, ignore_errors=True)
            return folder
    return None


@contextmanager
def _redirect_cache(module: str) -> Iterator[bool]:
    """Point Numba's CACHE_DIR at a module's folder, and yield whether there is one."""
    with _redirect_lock:
        folder, users = _cache_folder(module), numba.config.CACHE_DIR
        numba.config.CACHE_DIR = ours = str(folder or users)
        try:
            yield folder is not None
        finally:
            if ours == numba.config.CACHE_DIR:  # Otherwise Numba has read a new environment.
                numba.config.CACHE_DIR = users


def _with_cache(jit: Any, function: Any) -> Any:
    """Decorate a function with `jit`, cached in its module's folder if there is one.

    Numba reads CACHE_DIR only as it decorates, so the redirect ends before a long compilation.
    """
    try:
        with ExitStack() as _this_thread.redirect:
            has_folder = _this_thread.redirect.enter_context(_redirect_cache(function.__module__))
            return jit(cache=has_folder)(function)
    except (*_CACHE_ERRORS, RuntimeError):  # The last is for a function that has no source file.
        return _discard_cache(jit, function)


def _discard_cache(jit: Any, function: Any) -> Any:
    """Delete a module's cache for the next process to fill, and decorate without one."""
    with _redirect_lock:
        if folder := _cache_folder(function.__module__):
            shutil.rmtree(folder, ignore_errors=True)
    return jit()(function)


class _CompileListener(event.Listener):
    """Announces that a kernel is being compiled, and ends this thread's `_redirect_cache`."""

    def on_start(self, compiler_pass: Any) -> None:
        if compiler_pass.data["module"] in _source_hashes:
            getattr(_this_thread, "redirect", ExitStack()).close()
            _announce_once()

    def on_end(self, compiler_pass: Any) -> None:
        pass


@cache
def _announce_once() -> None:
    logging.getLogger("steadfit").info("Compiling for this processor. It takes some seconds, once.")


_hash_source(__name__)
event.register("numba:run_pass", _CompileListener())
