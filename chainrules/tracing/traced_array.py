"""Traced arrays, and how they keep NumPy's aliasing: a write to one shows in all its views.

An array is a *root*, which has memory of its own, or a *view* of a root. Rules may hold on to a root's value, so its
first write goes to a copy. From then on the root *owns* its buffer: writes happen in place, and rules get copies.
A view remembers the call that made it, and makes that call again when it is next used after a write to its root.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.dispatch.interception import dispatch
from ..core.dispatch.lookup import rule_for
from ..core.errors import TracerError, name_of, user_line
from ..core.values.aliases import Arguments, Array, Function, Keywords, Value
from ..core.values.arrays import Spec, as_array, deferred_kind, example_of, numbers_of
from ..core.values.spelling import BINARY
from .callers import require_no_shuffle
from .traced import Traced

if TYPE_CHECKING:
    from .trace import Trace

# Reading one entry of a view gives the view a dense cotangent. Past this size, the entry is read from the root.
_SMALL_VIEW = 128
_BASIC = frozenset({int, slice, type(None), type(...), *(np.dtype(code).type for code in np.typecodes["AllInteger"])})
getitem, ndarray = operator.getitem, np.ndarray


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


def _unsettable(name: str, fix: str) -> Callable[[Any, Any], None]:
    def refuse(x: Value, value: Value) -> None:
        raise TracerError(f"a traced array's .{name} can't be assigned, at {user_line()}.\n{fix}")

    return refuse


class TracedArray(Traced):
    """A traced array of any rank."""

    __slots__ = ("memory", "spec", "view_of")

    def __init__(self, trace: Trace, value: Value, node: Any) -> None:
        self.owner = trace
        self.value = value
        self.node = node
        self.view_of: View | None = None
        self.memory: Memory | None = None
        self.spec: Spec | None = None

    shape = property(operator.attrgetter("value.shape"), _unsettable("shape", "Write x = x.reshape(...)."))
    dtype = property(operator.attrgetter("value.dtype"))
    ndim = property(lambda self: len(self.value.shape))

    @property
    def root(self) -> TracedArray:
        return self if self.view_of is None else self.view_of.root

    @property
    def level(self) -> int:  # type: ignore[override]
        return self.root.owner.level

    def refresh(self) -> bool:
        """Catch up with the writes to the root. Returns whether the root's buffer may yet change in place."""
        view = self.view_of
        memory = self.memory if view is None else view.root.memory
        if memory is None:
            return False
        if view is not None and view.writes != memory.writes:
            for stale in reversed(self.views_while(lambda view: view.writes != memory.writes)):
                stale._replay(memory.writes)
        return memory.owned

    def views_while(self, keep: Callable[[View], bool]) -> list[TracedArray]:
        """This array and its parents, up to the first that is a root or whose view fails `keep`."""
        chain, array = [], self
        while array.view_of is not None and keep(array.view_of):
            chain.append(array)
            array = array.view_of.parent
        return chain

    def _replay(self, writes: int) -> None:
        view: Any = self.view_of
        if view.args is None:
            raise shared_by_rule(view)
        fresh = view.parent.process(view.f, (view.parent, *view.args), view.kwargs)
        self.owner, self.value, self.node, view.writes = fresh.owner, fresh.value, fresh.node, writes

    def held(self) -> tuple[Any, Any]:
        if self.refresh():
            return snapshot(self.value), self.owner.hold(self.node)
        return self.value, self.node

    def frozen(self) -> TracedArray:
        """An array with the same value and derivative that shares no writes with this one."""
        value, node = self.held()
        return type(self)(self.owner, value, node)

    def positions(self) -> Any:
        """For each entry, its flat position in the root. Views of this array are made as the real views were."""
        root = self.root
        memory = root.memory = root.memory or Memory()
        if memory.positions is None:
            memory.positions = np.empty_like(example_of(root), np.intp, subok=False)  # in the root's own layout
            memory.positions[...] = np.arange(root.size).reshape(root.shape)
        for array in reversed(self.views_while(lambda view: view.positions is None)):
            view: Any = array.view_of
            above = view.parent.view_of
            view.positions = view.f(memory.positions if above is None else above.positions, *view.args, **view.kwargs)
        return memory.positions if self.view_of is None else self.view_of.positions

    def __getitem__(self, index: Any) -> Any:
        view = self.view_of
        if type(index) is not int:
            index = _pinned(index)
            if type(index) is not slice and not is_basic(index):
                result = self.owner.call(getitem, (self, index), {})
                return dispatch(getitem, (self, index), {}) if result is NotImplemented else result
        if view is not None and view.selects and _is_one_entry(index, self.shape) and self.size > _SMALL_VIEW:
            root = view.root
            return root[tuple(map(int, np.unravel_index(self.positions()[index], root.shape)))]
        result = self.owner.read(getitem, self, index)
        return self.process(getitem, (self, index), {}) if result is NotImplemented else result

    def __setitem__(self, index: Any, value: Value) -> None:
        view = value.view_of if type(value) is type(self) else None
        memory = view and view.parent is self and type(index) is int and view.root.memory
        if view and memory and view.writes != memory.writes:
            require_no_shuffle()
        self.owner.store(self, _pinned(index), value)

    def fill(self, value: Value) -> None:
        self[...] = np.reshape(value, ())

    def __dlpack__(self, **options: Value) -> Value:
        return self.read_memory("__dlpack__")()

    def sort(self, axis: int = -1, *args: Value, **kwargs: Value) -> None:
        self[...] = np.sort(self, operator.index(axis), *args, **kwargs)  # type: ignore[call-overload]

    def partition(self, kth: Any, axis: int = -1, *args: Value, **kwargs: Value) -> None:
        self[...] = np.partition(self, kth, operator.index(axis), *args, **kwargs)  # type: ignore[call-overload]

    @property
    def flat(self) -> Flat:
        return Flat(self)

    @flat.setter
    def flat(self, values: Any) -> None:
        Flat(self)[:] = values

    real = property(np.real, _unsettable("real", "Make a new array: a + 1j * b."))
    imag = property(np.imag, _unsettable("imag", "Make a new array: a + 1j * b."))

    def conjugate(self, *out: Any) -> Any:
        """NumPy's method, unlike its function, returns a real array itself, so that a write to one reaches both."""
        same = not out and self.dtype.kind == "f" and isinstance(example_of(self), np.ndarray)
        return (
            self if same and getattr(rule_for(np.conjugate, self), "for_ndarrays", False) else np.conjugate(self, *out)
        )

    conj = conjugate

    def _current(self) -> Any:
        """A write may have handed it to a batch. Its `value` is then one example, so the batch's own tracer answers."""
        self.refresh()
        return self[...] if self.owner.batches else self.value

    def _in_memory(self) -> Array:
        if kind := deferred_kind(self.value):
            fix = "Choose with np.where in place of a branch."
            raise kind.refusal("a branch on a value, or a conversion to a number,", "it would compute the data.", fix)
        return self._current()

    def __bool__(self) -> bool:
        current = self._in_memory()
        return bool(current) if self.owner.batches else super().__bool__()

    def __int__(self) -> int:
        return int(self._in_memory())

    def __repr__(self) -> str:
        return f"Traced({numbers_of(self._current())!r})"

    def __str__(self) -> str:
        return str(self._current())

    def __format__(self, spec: str) -> str:
        return format(self._current(), spec)


class Flat:
    """`x.flat`: the entries in C order, to read and to write."""

    def __init__(self, array: TracedArray) -> None:
        self.array = array

    def _index(self, index: Any) -> Any:
        size = self.array.size
        if isinstance(index, (int, np.integer)):
            flat: Any = range(size)[index]
        else:
            flat = np.arange(*index.indices(size)) if isinstance(index, slice) else np.arange(size)[index]
        return np.unravel_index(flat, self.array.shape or (1,))

    def __len__(self) -> int:
        return self.array.size

    def __iter__(self) -> Any:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        return (self.array if self.array.shape else self.array[None])[self._index(index)]

    def __setitem__(self, index: Any, values: Any) -> None:
        at = self._index(index)
        values = as_array(values)
        if np.ndim(values) and np.shape(values) != np.shape(at[0]):
            values = np.resize(values, np.shape(at[0]))  # NumPy repeats the values; it doesn't broadcast them
        (self.array if self.array.shape else self.array[None])[at] = values


def is_broadcast(x: Value) -> bool:
    return isinstance(x, np.ndarray) and not x.flags.writeable and 0 in x.strides


def unrepeated(x: Value) -> Value:
    """A view of a broadcast array in which each repeated axis has length one."""
    return x[tuple(slice(None if step else 1) for step in x.strides)]


def snapshot(value: Value) -> Value:
    """A copy that NumPy lays results out from as it would from `value`: that decides whether a reshape is a view."""
    if isinstance(value, TracedArray):
        return value.frozen()
    if is_broadcast(value):
        return np.broadcast_to(unrepeated(value).copy("K"), value.shape)
    return np.copy(value)


def is_basic(index: Any) -> bool:
    """Whether the index selects no entry twice, and holds nothing that could be changed later."""
    return type(index) in _BASIC or (type(index) is tuple and _BASIC.issuperset(map(type, index)))


def _pinned(index: Any) -> Any:
    """`index` with integers for the 0-d arrays that bound its slices, since those can be changed later."""
    if type(index) is slice:
        if type(index.start) is ndarray or type(index.stop) is ndarray or type(index.step) is ndarray:
            return slice(*(None if n is None else operator.index(n) for n in (index.start, index.stop, index.step)))
    elif type(index) is tuple:
        for part in index:
            if type(part) is slice and _pinned(part) is not part:
                return tuple(map(_pinned, index))
    return index


def _is_one_entry(index: Any, shape: tuple[int, ...]) -> bool:
    parts = index if type(index) is tuple else (index,)
    return len(parts) == len(shape) and all(type(i) is int or isinstance(i, np.integer) for i in parts)


def shared_by_rule(view: View) -> TracerError:
    return TracerError(
        f"an array is written to while it shares memory with the result of {name_of(view.f)}, whose derivative "
        f"can't follow the write, at {user_line()}.\nCopy that result first, with .copy()."
    )


def _in_place(python: Function) -> Function:
    return lambda self, other: self.owner.update(self, python, other)


for _stem, (_python, _) in BINARY.items():
    if _stem != "divmod":
        setattr(TracedArray, f"__i{_stem}__", _in_place(_python))
