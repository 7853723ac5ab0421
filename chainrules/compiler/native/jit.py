"""Machine code for kernels, through llvmlite. Programs share a kernel for as long as one of them is alive."""

from __future__ import annotations

import ctypes
import itertools
import math
import mmap
import os
import weakref
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from llvmlite import binding

from ..errors import NoNativeCode
from ..process import LOCK, uninterrupted
from .assembly import WIDTH
from .instructions import C_FUNCTIONS
from .kernels import DRIVER, module_text
from .layout import Code
from .vector_math import DEFINITIONS, PREFIX, library_text

# Optimised code takes three times as long to compile, and vectors take twice as long as scalars. A kernel does without
# either if it then runs at most _COLD_WORK operations a call, or is among the smallest that do _COLD_SHARE of the work.
_COLD_WORK, _COLD_SHARE = 400, 0.05


class Build(NamedTuple):
    code: Code
    width: int
    optimised: bool


class Module:
    """Compiled IR. Its functions can be called for as long as this object lives."""

    def __init__(self, text: str, optimise: bool) -> None:
        _require_executable_memory()
        context = binding.create_context()
        module = binding.parse_assembly(text, context)
        module.verify()  # this raises on bad IR, where compiling it would end the process
        with module:
            code = _MACHINES[optimise].emit_object(module)
        engine = binding.create_mcjit_compiler(binding.parse_assembly("", context), _machine(False))
        engine.add_object_file(binding.ObjectFileRef.from_data(code))
        engine.finalize_object()
        weakref.finalize(self, _unused.append, (engine, context)).atexit = False
        self.address_of: Callable[[str], int] = engine.get_function_address


def _machine(optimise: bool) -> binding.TargetMachine:
    return binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
        binding.get_host_cpu_name(), _FEATURES, opt=int(optimise), jit=True
    )


def _require_executable_memory() -> None:
    """LLVM doesn't report that it may not make its code executable, and the first call would end the process."""
    if os.name == "posix":
        with mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE) as page:
            address = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(page)))
            if ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(mmap.PAGESIZE), mmap.PROT_READ | mmap.PROT_EXEC):
                raise NoNativeCode("this process may not make memory executable")


class Routine:
    def __init__(self, module: Module, name: str) -> None:
        self.module, self.address = module, module.address_of(name)


_routines: weakref.WeakValueDictionary[Build, Routine] = weakref.WeakValueDictionary()
_unused: list[tuple[binding.ExecutionEngine, binding.ContextRef]] = []
"""A finaliser runs in any thread and at any time, even during a `fork`, so it leaves the use of LLVM for later."""


def routines_for(uses: Mapping[Code, int]) -> list[Routine]:
    """The machine code of each kernel, from its code and the number of times that a call runs it."""
    in_vectors, in_scalars = (
        [count * len(ops) * math.ceil(math.prod(shape) / width) for (shape, ops), count in uses.items()]
        for width in (WIDTH, 1)
    )
    plain, scalar = (_negligible(work, sum(in_vectors)) for work in (in_vectors, in_scalars))
    keys = [Build(code, 1 if cold and small else WIDTH, not cold) for code, cold, small in zip(uses, plain, scalar)]
    # llvmlite hands an object to its new owner in two steps. An interrupt between them has it freed twice.
    return uninterrupted(lambda: _compiled(keys))


def _negligible(work: list[int], whole: int) -> list[bool]:
    least, share = sorted(work), _COLD_SHARE * whole
    limit = max([_COLD_WORK, *(own for own, total in zip(least, itertools.accumulate(least)) if total <= share)])
    return [own <= limit for own in work]


def _compiled(keys: list[Build]) -> list[Routine]:
    with LOCK:
        while _unused:
            for part in _unused.pop():  # the engine must be closed before its context
                part.close()
        found: dict[Build, Any] = {key: _routines.get(key) for key in keys}
        for hot in (False, True):
            if missing := [key for key in keys if found[key] is None and key.optimised == hot]:
                module = Module(module_text([(key.code, key.width) for key in missing]), hot)
                for k, key in enumerate(missing):
                    found[key] = _routines[key] = Routine(module, f"kernel{k}")
    return list(found.values())


if binding.llvm_version_info < (20,):
    raise ImportError("chainrules needs llvmlite 0.45 or later")
binding.initialize_native_target()
binding.initialize_native_asmprinter()
try:
    _FEATURES = binding.get_host_cpu_features().flatten()
except RuntimeError:  # LLVM can't read them on every platform
    _FEATURES = ""

_MACHINES = _machine(False), _machine(True)
"""A machine is slow the first time that it compiles, and an engine would free its own."""
_library = Module(f"{library_text()}\n{DRIVER}", optimise=True)
for _name in DEFINITIONS:
    binding.add_symbol(PREFIX + _name, _library.address_of(PREFIX + _name))
if not all(map(binding.address_of_symbol, C_FUNCTIONS)):
    raise ImportError("LLVM can't find the C library's mathematical functions")

run_table = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(_library.address_of("run"))
"""`run_table(workspace, table)` runs a stretch of kernels, without the interpreter's lock."""
