"""The records by which traced arrays keep NumPy's aliasing, and the indices that make views.

An array is a *root*, which has memory of its own, or a *view* of a root. Rules may hold on to a root's value, so its
first write goes to a copy. From then on the root *owns* its buffer: writes happen in place, and rules get copies.
A view remembers the call that made it, and makes that call again when it is next used after a write to its root.
"""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.errors import TracerError, name_of, user_line
from ..core.values.aliases import Arguments, Function, Keywords, Value

if TYPE_CHECKING:
    from .traced_array import TracedArray

_BASIC = frozenset({int, slice, type(None), type(...), *(np.dtype(code).type for code in np.typecodes["AllInteger"])})
ndarray = np.ndarray


class Memory:
    """What is known of a root that has been written to, or indexed through a view."""

    __slots__ = ("owned", "positions", "writes")

    def __init__(self) -> None:
        self.writes = 0
        self.owned = False
        self.positions: Any = None


class View:
    """The call `f(parent, *args, **kwargs)` that made a view. `args` is None if it can't be made again."""

    __slots__ = ("args", "f", "kwargs", "parent", "positions", "root", "selects", "writes")

    def __init__(
        self, parent: TracedArray, f: Function, args: Arguments | None, kwargs: Keywords, selects: bool
    ) -> None:
        self.parent, self.f, self.args, self.kwargs = parent, f, args, kwargs
        above = parent.view_of
        self.root: TracedArray = parent if above is None else above.root
        self.selects: bool = selects and (above is None or above.selects)
        """Whether each of its entries is an entry of the root, with the same derivative."""
        self.writes = self.root.memory.writes if self.root.memory else 0
        self.positions: Any = None


def shared_by_rule(view: View) -> TracerError:
    return TracerError(
        f"an array is written to while it shares memory with the result of {name_of(view.f)}, whose derivative "
        f"can't follow the write, at {user_line()}.\nCopy that result first, with .copy()."
    )


def is_broadcast(x: Value) -> bool:
    return isinstance(x, np.ndarray) and not x.flags.writeable and 0 in x.strides


def unrepeated(x: Value) -> Value:
    """A view of a broadcast array in which each repeated axis has length one."""
    return x[tuple(slice(None if step else 1) for step in x.strides)]


def is_basic(index: Any) -> bool:
    """Whether the index selects no entry twice, and holds nothing that could be changed later."""
    return type(index) in _BASIC or (type(index) is tuple and _BASIC.issuperset(map(type, index)))


def pinned(index: Any) -> Any:
    """`index` with integers for the 0-d arrays that bound its slices, since those can be changed later."""
    if type(index) is slice:
        if type(index.start) is ndarray or type(index.stop) is ndarray or type(index.step) is ndarray:
            return slice(*(None if n is None else operator.index(n) for n in (index.start, index.stop, index.step)))
    elif type(index) is tuple:
        for part in index:
            if type(part) is slice and pinned(part) is not part:
                return tuple(map(pinned, index))
    return index


def is_one_entry(index: Any, shape: tuple[int, ...]) -> bool:
    parts = index if type(index) is tuple else (index,)
    return len(parts) == len(shape) and all(type(i) is int or isinstance(i, np.integer) for i in parts)
