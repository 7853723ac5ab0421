"""Machine code from LLVM's text, through llvmlite."""

from __future__ import annotations

import ctypes
import threading
from typing import Any

from llvmlite import binding

from .instructions import C_FUNCTIONS

if binding.llvm_version_info < (20,):
    raise ImportError("chainrules needs llvmlite 0.45 or later")

_DRIVER = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
_lock = threading.Lock()

binding.initialize_native_target()
binding.initialize_native_asmprinter()


def _engine(text: str) -> Any:
    module = binding.parse_assembly(text, binding.create_context())
    module.verify()  # LLVM would end the process, where this raises
    machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
        cpu=binding.get_host_cpu_name(), features=binding.get_host_cpu_features().flatten(), opt=1, jit=True
    )
    engine = binding.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    return engine


_engine("")  # an engine makes the symbols of this process visible
if not all(map(binding.address_of_symbol, C_FUNCTIONS)):
    raise ImportError("LLVM can't find the C library's mathematical functions")


class MachineCode:
    """`run` may be called for as long as this object lives. It releases the interpreter's lock."""

    def __init__(self, text: str) -> None:
        with _lock:
            self._engine = _engine(text)
            self.run = _DRIVER(self._engine.get_function_address("run"))
