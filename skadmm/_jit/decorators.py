"""The decorators that compile kernels. No kernel may allocate: its caller supplies all arrays."""

import functools
import os
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, cast

import numba
import numpy as np
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import overload, overload_method, register_jitable

from skadmm._jit.cache import enable_cache

#: Casts for kernels. A signed index is tested for being negative, which prevents vectorisation.
int64: Any = np.int64
uint64: Any = np.uint64

if hasattr(os, "register_at_fork"):  # a child forked mid-compilation would inherit a held lock
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


class _LinkOnlyLibrary(JITCodeLibrary):
    """LLVM code that is optimised and assembled only as part of the kernel that calls it.

    By default, Numba repeats both for a function and all its callees at every level of nesting.
    """

    codegen = SimpleNamespace(set_env=lambda name, environment: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _LinkOnlyCompiler(Compiler):
    def __init__(self, typing_context: Any, target_context: Any, _: Any, *arguments: Any):
        library = _LinkOnlyLibrary(target_context.codegen(), "inner kernel")
        super().__init__(typing_context, target_context, library, *arguments)


_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "fastmath": {
        "reassoc",
        "contract",
        "nsz",
    },  # sums vectorise; NaN and infinity keep their meaning
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "_nrt": False,  # reference counts would cost two atomic operations for each array of each call
}
_INNER_OPTIONS: Any = _OPTIONS | {"no_cpython_wrapper": True, "pipeline_class": _LinkOnlyCompiler}


def kernel[Function: Callable](function: Function) -> Function:
    """Always run `function` compiled, and cache the machine code on disk.

    Python must pass the arguments by position. ``__wrapped__`` is the interpreted function.
    """
    dispatcher = numba.njit(**_OPTIONS)(function)
    enable_cache(dispatcher)

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        return dispatcher(*arguments)

    overload(call, jit_options=_INNER_OPTIONS, strict=False)(lambda *_: function)
    return cast(Function, call)


def inner_kernel[Function: Callable](function: Function) -> Function:
    """Compile `function` when a kernel calls it, and interpret it when Python does."""
    return cast(Function, register_jitable(**_INNER_OPTIONS)(function))


def compiled_protocol[Class: type](protocol: Class) -> Class:
    """Let kernels call the methods of `protocol` on any non-empty named tuple that defines them.

    The names are global to Numba, so they must be distinctive.
    """
    for name, stub in vars(protocol).items():
        if callable(stub) and not name.startswith("_"):

            @functools.wraps(stub)
            def select_method(self: Any, *_: Any, name: str = name) -> Any:
                return getattr(self.instance_class, name, None)

            options: Any = {"jit_options": _INNER_OPTIONS, "strict": False}
            overload_method(numba.types.BaseNamedTuple, name, **options)(select_method)
    return protocol
