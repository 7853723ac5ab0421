"""Finding floats inside objects that are not structs. Left there, they would silently get no derivative."""

from __future__ import annotations

import enum
from types import ModuleType
from typing import Any

from ..core.dispatch.interception import ATOMS
from ..core.dispatch.primitive import Primitive
from ..core.errors import DifferentiationError, user_line
from ..core.thunks import Thunk
from ..core.values.aliases import Value
from ..core.values.arrays import is_array, is_inexact
from ..core.values.structs import contents_of
from ..core.values.trees import Path, search, show_path
from ..core.zeros import Symbolic
from .leaving import is_labelled

_NEVER_PARAMETERS = (type, ModuleType, enum.Enum, Primitive, Symbolic, Thunk)


def holds_floats(state: dict[str, Any], depth: int = 3, callables: bool = False) -> str | None:
    """The name of an attribute in `state` that holds floats, if any. Callable ones are skipped, unless `callables`."""
    for name, value in state.items():
        skipped = callable(value) and not is_array(value) and not callables
        for leaf in () if skipped else search(value, frozenset({str, int, bool})):
            if is_inexact(leaf) or (depth and _may_hide(leaf) and holds_floats(contents_of(leaf), depth - 1)):
                return name
    return None


def _may_hide(x: Value) -> bool:
    return type(x) not in ATOMS and not is_array(x) and not isinstance(x, _NEVER_PARAMETERS)


def unknown_struct(x: Value, what: str, path: Path) -> DifferentiationError:
    name = type(x).__name__
    fix = f"Make {name} a dataclass, or name its fields with chainrules.register_struct({name}, [...])."
    return DifferentiationError(
        f"{what}{show_path(path)} is a {name}, which is not a number, an array or a struct, at {user_line()}.\n"
        + ("Convert it with .to_numpy()." if is_labelled(x) else fix)
    )


def require_known(leaf: Value, what: str, path: Path) -> None:
    """Raise if `leaf` is an object that holds floats but is neither an array nor a struct."""
    if not _may_hide(leaf):
        return
    if holds_floats(contents_of(leaf)) or (hasattr(leaf, "__array__") and not callable(leaf)):
        raise unknown_struct(leaf, what, path)
