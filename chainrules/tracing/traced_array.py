"""Traced arrays. A write to one shows in all its views, as `views` explains."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.dispatch.interception import dispatch
from ..core.dispatch.lookup import rule_for
from ..core.errors import TracerError, user_line
from ..core.values.aliases import Array, Function, Value
from ..core.values.arrays import Spec, deferred_kind, example_of, numbers_of
from ..core.values.spelling import BINARY
from .callers import require_no_shuffle
from .flat import Flat
from .traced import Traced
from .views import Memory, View, is_basic, is_broadcast, is_one_entry, pinned, shared_by_rule, unrepeated

if TYPE_CHECKING:
    from .trace import Trace

# Reading one entry of a view gives the view a dense cotangent. Past this size, the entry is read from the root.
_SMALL_VIEW = 128
getitem = operator.getitem


def _unsettable(name: str, fix: str) -> Callable[[Any, Any], None]:
    def refuse(x: Value, value: Value) -> None:
        raise TracerError(f"a traced array's .{name} can't be assigned, at {user_line()}.\n{fix}")

    return refuse


class TracedArray(Traced):
    """A traced array of any rank."""

    __slots__ = ("memory", "spec", "view_of")

    def __init__(self, trace: Trace, value: Value, node: Any) -> None:
        self.owner = trace
        self.primal = value
        self.node = node
        self.view_of: View | None = None
        self.memory: Memory | None = None
        self.spec: Spec | None = None

    shape = property(operator.attrgetter("primal.shape"), _unsettable("shape", "Write x = x.reshape(...)."))
    dtype = property(operator.attrgetter("primal.dtype"))
    ndim = property(lambda self: len(self.primal.shape))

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
        self.owner, self.primal, self.node, view.writes = fresh.owner, fresh.primal, fresh.node, writes

    def held(self) -> tuple[Any, Any]:
        if self.refresh():
            return snapshot(self.primal), self.owner.hold(self.node)
        return self.primal, self.node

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
            index = pinned(index)
            if type(index) is not slice and not is_basic(index):
                result = self.owner.call(getitem, (self, index), {})
                return dispatch(getitem, (self, index), {}) if result is NotImplemented else result
        if view is not None and view.selects and is_one_entry(index, self.shape) and self.size > _SMALL_VIEW:
            root = view.root
            return root[tuple(map(int, np.unravel_index(self.positions()[index], root.shape)))]
        result = self.owner.read(getitem, self, index)
        return self.process(getitem, (self, index), {}) if result is NotImplemented else result

    def __setitem__(self, index: Any, value: Value) -> None:
        view = value.view_of if type(value) is type(self) else None
        memory = view and view.parent is self and type(index) is int and view.root.memory
        if view and memory and view.writes != memory.writes:
            require_no_shuffle()
        self.owner.store(self, pinned(index), value)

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
        """A write may have handed it to a batch. Its `primal` is then one example, so a batched tracer answers."""
        self.refresh()
        return self[...] if self.owner.batches else self.primal

    def _in_memory(self) -> Array:
        if kind := deferred_kind(self.primal):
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


def snapshot(value: Value) -> Value:
    """A copy that NumPy lays results out from as it would from `value`: that decides whether a reshape is a view."""
    if isinstance(value, TracedArray):
        return value.frozen()
    if is_broadcast(value):
        return np.broadcast_to(unrepeated(value).copy("K"), value.shape)
    return np.copy(value)


def _in_place(python: Function) -> Function:
    return lambda self, other: self.owner.update(self, python, other)


for _stem, (_python, _) in BINARY.items():
    if _stem != "divmod":
        setattr(TracedArray, f"__i{_stem}__", _in_place(_python))
