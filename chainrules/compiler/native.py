"""Machine code for kernels, through llvmlite. Programs share a kernel for as long as one of them is alive."""

from __future__ import annotations

import ctypes
import math
import threading
import weakref
from collections.abc import Callable, Mapping
from typing import Any

from llvmlite import binding

from .assembly import WIDTH
from .instructions import C_FUNCTIONS
from .kernels import DRIVER, module_text
from .vector_math import DEFINITIONS, PREFIX, library_text

_COLD = 400
"""A kernel that runs fewer operations than this in a call isn't worth the time that good machine code takes to make."""


class Module:
    """Compiled text. Its functions can be called for as long as this object lives."""

    def __init__(self, text: str, optimise: bool) -> None:
        context = binding.create_context()
        module = binding.parse_assembly(text, context)
        module.verify()  # LLVM would end the process, where this raises
        machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
            binding.get_host_cpu_name(), _FEATURES, opt=int(optimise), jit=True
        )
        engine = binding.create_mcjit_compiler(module, machine)
        engine.finalize_object()
        weakref.finalize(self, _dispose, engine, context).atexit = False
        self.address_of: Callable[[str], int] = engine.get_function_address


def _dispose(engine: Any, context: Any) -> None:
    """In this order, which the garbage collector would not keep."""
    engine.close()
    context.close()


class Routine:
    def __init__(self, module: Module, name: str) -> None:
        self.module, self.address = module, module.address_of(name)


_routines: weakref.WeakValueDictionary[Any, Routine] = weakref.WeakValueDictionary()
_lock = threading.Lock()


def routines_for(uses: Mapping[Any, int]) -> list[Routine]:
    """The machine code of each kernel, from its code and the number of times that a call runs it."""
    keys = [
        (code, count * len(code[1]) * math.ceil(math.prod(code[0]) / WIDTH) > _COLD) for code, count in uses.items()
    ]
    with _lock:
        found: dict[Any, Any] = {key: _routines.get(key) for key in keys}
        for hot in (False, True):
            if missing := [key for key in keys if found[key] is None and key[1] == hot]:
                module = Module(module_text([code for code, _ in missing]), hot)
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

_library = Module(f"{library_text()}\n{DRIVER}", optimise=True)
for _name in DEFINITIONS:
    binding.add_symbol(PREFIX + _name, _library.address_of(PREFIX + _name))
if not all(map(binding.address_of_symbol, C_FUNCTIONS)):
    raise ImportError("LLVM can't find the C library's mathematical functions")

run_table = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(_library.address_of("run"))
"""`run_table(workspace, table)` runs a stretch of kernels, without the interpreter's lock."""
