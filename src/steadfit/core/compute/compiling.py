"""The decorators that compile with Numba, and the cache of compiled code.

Numba renews a cached function only when its own file changes. So each kernel is compiled under a
name that ends in a hash of all that its module is compiled from, and a change gives it a new entry
in Numba's cache. Under NUMBA_DISABLE_JIT=1 every decorated function runs as plain Python.
"""

import hashlib
import inspect
import logging
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from enum import EnumType
from functools import cache, partial, wraps
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple, get_args

import numba
import numpy as np
from numba.core import event
from numba.extending import lower_builtin, register_jitable, type_callable

# What Numba raises for a cache that it cannot read or write, as after a crash or on a full disk.
_CACHE_ERRORS = (EOFError, pickle.UnpicklingError, OSError)
_source_hashes: dict[str, str] = {}


def kernel(function: Any = None, *, eager: bool = False, **options: Any) -> Any:
    """Just-in-time compile a function that Python calls. It is cached, and releases the GIL.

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
    """Return a getter of the address of `function` as a C function, compiled on first use."""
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
    """Compile a helper that Numba inlines into each caller, so that LLVM optimises it only once."""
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
        parts = [_hashed_part(value, module.partition(".")[0]) for value in list(names.values())]
        parts = [_read_source(module), *filter(None, parts)]
        _source_hashes[module] = hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
    return _source_hashes[module]


def _hashed_part(value: Any, package: str) -> Any:
    """Return what a module's global adds to the cache key, or None if no kernel can use it."""
    if isinstance(value, int | float | tuple | np.ndarray | np.generic | np.dtype):
        return pickle.dumps(value)
    if isinstance(value, type):
        return list(value) if isinstance(value, EnumType) else getattr(value, "_fields", None)
    if inspect.ismodule(value) and value.__name__.startswith(package):  # As in `limits.MOST`.
        return _source_hashes.get(value.__name__) or _read_source(value.__name__)
    return _source_hashes.get(getattr(value, "__module__", ""))


def _read_source(module: str) -> bytes:
    try:
        return Path(sys.modules[module].__file__ or "").read_bytes()
    except (OSError, AttributeError):  # Numba caches nothing from a module that has no file.
        return b""


def _with_hashed_name(function: Any) -> Any:
    """Return a copy of a function with its source's hash in the name that Numba caches it by."""
    copy = FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    copy.__qualname__ += "_" + _hash_source(function.__module__)
    return copy


def _with_cache(jit: Any, function: Any) -> Any:
    """Decorate a function with `jit`, and with a cache if Numba can use one."""
    try:
        return jit(cache=True)(_with_hashed_name(function))
    except (*_CACHE_ERRORS, RuntimeError):  # The last means that no folder can be written.
        return _discard_cache(jit, function)


def _discard_cache(jit: Any, function: Any) -> Any:
    """Recover from an unusable Numba cache: empty it, and compile the function without a cache."""
    with suppress(*_CACHE_ERRORS, RuntimeError):
        numba.njit(cache=True)(_with_hashed_name(function)).recompile()
    return jit()(function)


class _CompileListener(event.Listener):
    """Announces that a kernel is being compiled."""

    def on_start(self, compiler_pass: Any) -> None:
        if compiler_pass.data["module"] in _source_hashes:
            _announce_once()

    def on_end(self, compiler_pass: Any) -> None:
        pass


event.register("numba:run_pass", _CompileListener())


@cache
def _announce_once() -> None:
    logging.getLogger("steadfit").info("Compiling for this processor. It takes some seconds, once.")


@primitive(numba.types.void, lambda: None)
def optimise_for_size(site: CallSite) -> None:
    """Keep LLVM from unrolling and vectorising the calling function's loops.

    If they are short, or already written for vectors, that would cost compile time for no gain.
    """
    site.builder.function.attributes.add("optsize")
