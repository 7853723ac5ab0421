"""What `x.__array_namespace__()` gives: NumPy, except that the arrays that it makes are traced."""

from __future__ import annotations

import functools
import weakref
from types import ModuleType
from typing import Any

import numpy as np

from ..core.values.aliases import Value
from ..tracing.trace import Trace
from ..tracing.traced import require_cpu
from . import creation
from .object_arrays import record_of


class Namespace(ModuleType):
    """The Array API for the values of one trace. All are equal, so that nested differentiations can mix theirs."""

    def __init__(self, trace: Trace) -> None:
        super().__init__("chainrules.array_api", __doc__)
        self._trace = weakref.ref(trace)  # libraries cache namespaces, and must not keep tapes alive

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Namespace)

    def __hash__(self) -> int:
        return hash(Namespace)

    def __dir__(self) -> list[str]:
        return dir(np)

    def __getattr__(self, name: str) -> Any:
        trace = self._trace()
        if name.startswith("__") and not name.startswith("__array_"):
            raise AttributeError(name)
        found = functools.partial(creation.MAKERS[name], trace) if name in creation.MAKERS else getattr(np, name)
        if name in ("arange", "linspace"):  # libraries want their results in this namespace too
            return lambda *args, **kwargs: creation.writable(trace, found(*args, **kwargs))
        return found

    def asarray(self, obj: Value, /, dtype: Any = None, *, device: Any = None, copy: bool | None = None) -> Value:
        """A plain array of floats is copied, as to another device, so that the result belongs to this namespace."""
        require_cpu(device)
        own = copy is None and not creation.holds_tracer(obj)
        return creation.asarray(self._trace(), obj, dtype, copy=own or copy)

    @staticmethod
    def astype(x: Value, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Any:
        require_cpu(device)
        return x.astype(dtype, copy=copy)

    @staticmethod
    def argsort(x: Value, /, axis: int = -1, *, descending: bool = False, stable: bool = True) -> Any:
        if not descending:
            return np.argsort(x, axis, stable=stable)
        return x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, stable=stable), axis)

    @staticmethod
    def sort(x: Value, /, axis: int = -1, *, descending: bool = False, stable: bool = True) -> Any:
        y = np.sort(x, axis, stable=stable)
        return np.flip(y, axis) if descending else y


_namespaces: weakref.WeakKeyDictionary[Trace, Namespace] = weakref.WeakKeyDictionary()
_VERSIONS = (None, "2021.12", "2022.12", "2023.12", "2024.12", np.__array_api_version__)


def namespace_of(trace: Trace, api_version: str | None) -> Namespace:
    if api_version not in _VERSIONS:
        raise ValueError(f"version {api_version!r} of the Array API standard is not supported.")
    record_of(trace)  # so that `rechecking` tries `adapt` if a library refuses a mix of namespaces
    return _namespaces.get(trace) or _namespaces.setdefault(trace, Namespace(trace))
