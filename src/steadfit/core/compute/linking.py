"""Numba's compiler, set to optimise a kernel once and whole.

Left alone, it optimises each function three times and turns it into machine code, and then does so
again within each caller. That would double the time that a first fit waits.
"""

from functools import partial
from types import SimpleNamespace
from typing import Any

from llvmlite import binding as llvm
from numba import njit
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _KernelCode(JITCodeLibrary):
    """For loops that are short, or written for vectors. Unrolled, they run out of registers."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        options = llvm.create_pipeline_tuning_options(speed_level=3)
        options.loop_vectorization = options.loop_unrolling = False
        builder = llvm.create_pass_builder(self._codegen._tm, options)
        manager = builder.getModulePassManager()
        manager.add_refprune_pass()
        manager.run(self._final_module, builder)


class _InnerCode(_KernelCode):
    """It is never run by itself, so it is kept as it is, for a kernel to link in."""

    codegen = SimpleNamespace(set_env=lambda name, environment: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0


class _ApartCode(_InnerCode):
    def add_ir_module(self, module: Any) -> None:
        for function in module.functions:
            if not function.is_declaration:
                function.attributes.add("noinline")
        super().add_ir_module(module)


def _compiler_into(code: type) -> type:
    class Into(Compiler):
        def compile_extra(self, function: Any) -> Any:
            self.state.library = code(self.state.targetctx.codegen(), function.__qualname__)
            self.state.library.enable_object_caching()
            return super().compile_extra(function)

    return Into


#: The `pipeline_class` of a kernel that LLVM need not vectorise.
AS_WRITTEN = _compiler_into(_KernelCode)
#: Decorates a function that only kernels call. It keeps no reference counts, so makes no arrays.
inner: Any = partial(
    njit,
    pipeline_class=_compiler_into(_InnerCode),
    error_model="numpy",
    _nrt=False,
    no_cpython_wrapper=True,
    no_cfunc_wrapper=True,
)
#: The same for one that is always written into its callers, and for one that never is, so that its
#: loops have all the registers.
inlined, apart = inner(forceinline=True), inner(pipeline_class=_compiler_into(_ApartCode))
