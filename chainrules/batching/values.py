"""The tracers of a batch. No use of one lets its example decide for the others."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.dispatch.interception import dispatch
from ..core.dispatch.primitive import Primitive
from ..core.errors import LeftNumPyError, TracerError, calling_frames, user_line
from ..core.values.aliases import Array, NDArray
from ..core.values.arrays import attributes_of, numbers_of
from ..tracing.callers import instead_of_array, is_our_branch
from ..tracing.trace import Trace, note_subclass
from ..tracing.traced import Traced, python_number
from ..tracing.traced_array import TracedArray
from ..tracing.traced_scalar import TracedComplex, TracedScalar
from ..tracing.views import Memory

if TYPE_CHECKING:
    from .trace import BatchTrace

_BRANCH = "a branch on a value", "Compute both sides, and choose with np.where."
_INTEGER = "the use of a value as a Python integer", "Use astype(int), and write x[i + np.arange(n)] for x[i : i + n]."
_TEXT = "the text of a value", "To print the whole batch, use repr."
_INDEX = (
    "a conversion to a plain array, or an index into one, of a value",
    "Pass the array that is indexed as an argument, with in_axes=None, or choose with np.where.",
)


class Batched(Traced):
    """`primal` is one example, and `node` holds all of them. If `node` is None, `primal` is the same for all.

    Such a constant is traced only so that it can be written to, or indexed, with values that differ.
    """

    __slots__ = ()
    owner: BatchTrace

    def parts(self) -> tuple[Array, Array | None]:
        """What it stands for, and its batch. A write may have handed an array over to an inner differentiation."""
        value, node = self.held()
        return value, None if self.owner.differentiates else node

    def numbers(self) -> Array:
        batch = self.parts()[1]
        return self.primal if batch is None else batch

    def _agreed(
        self, convert: Callable[[Array], Array], use: str, fix: str, error: type[TracerError] = LeftNumPyError
    ) -> Array:
        """What all examples convert to, if that is the same."""
        value, batch = self.parts()
        if batch is None:
            return value
        self.owner.require_live()
        self.owner.distrust(use)
        batch = convert(batch)
        if not len(batch):
            return convert(value)
        if not np.all(batch == batch[0]):
            raise self.owner.refuse(error(f"{use} that differs between the examples of vmap, at {user_line()}.\n{fix}"))
        return batch[0]

    def _left_numpy(self, use: str) -> LeftNumPyError:
        return self.owner.refuse(
            LeftNumPyError(
                f"{use} can't hold all the examples of vmap, at {user_line()}.\nUse NumPy's functions, np.stack for "
                "np.array, and np.zeros_like(x) for arrays to write to. Wrap code that you can't change in "
                "chainrules.adapt, or mark it with @chainrules.primitive, which vmap loops over."
            )
        )

    def __bool__(self) -> bool:
        """The user can mend a branch of their own. For any other, `vmap` loops."""
        loops = is_our_branch() or _is_in_primitive(self.owner)
        return bool(self._agreed(lambda x: x != 0, *_BRANCH, LeftNumPyError if loops else TracerError))

    def __int__(self) -> int:
        return int(self._agreed(np.trunc if self.dtype.kind == "f" else np.real, *_INTEGER))

    def __index__(self) -> int:
        if self.shape or self.dtype.kind not in "iu":  # NumPy tries this on every index, and then goes on
            raise TypeError("only integer scalars can be converted to an index.")
        return operator.index(self._agreed(np.real, *_INTEGER))

    def __float__(self) -> float:
        value, batch = self.parts()
        if batch is not None:
            raise self._left_numpy("float(x), a function of `math`, or a write into a plain array,")
        return super().__float__() if self.owner.differentiates else float(value)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray:
        if (stand_in := instead_of_array(self)) is not None:
            return stand_in
        if self.owner.differentiates:
            return super().__array__(dtype, copy)
        if self.dtype.kind in "fc" and self.parts()[1] is not None:
            if dtype is not None and np.dtype(dtype).kind in "biu":
                return np.array(self._agreed(lambda x: x.astype(dtype), *_INTEGER))
            raise self._left_numpy("a plain array, as np.array and np.asarray make,")
        array = np.asarray(self._agreed(np.real, *_INDEX), dtype, copy=copy or None)[...]
        if not copy and isinstance(self, TracedArray):  # neither sees a write to the other
            array.flags.writeable = False
            memory = self.root.memory = self.root.memory or Memory()
            self.owner.lent.append((memory, memory.writes))
        return array

    def item(self, *index: Any) -> Any:
        """Python's floats are doubles, and its integers, which never overflow, have no batch to stand for them."""
        entry = super().item(*index)
        if not isinstance(entry, Batched):
            return python_number(entry)
        if entry.dtype.kind in "biu":
            return entry._agreed(lambda x: x, *_INTEGER).item()
        double = np.promote_types(entry.dtype, float)
        return as_python(entry if entry.dtype == double else entry.astype(double))

    def __invert__(self) -> Array:
        return dispatch(np.invert, (self,), {})

    def __repr__(self) -> str:
        return f"{'Traced' if self.parts()[1] is None else 'Batched'}({numbers_of(self)!r})"

    def __str__(self) -> str:
        return self.__format__("")

    def __format__(self, spec: str) -> str:
        """The text of integers may be a key, and so may a rounded number's. Other text is only to be printed."""
        if self.parts()[1] is None or self.dtype.kind in "biu" or (spec and not self.shape):
            return format(self._agreed(lambda x: x, *_TEXT), spec)
        return repr(self)


def _is_in_primitive(trace: Trace) -> bool:
    """Whether the mapped function is running a body or a rule, which is written for one example."""
    inside = itertools.takewhile(lambda caller: caller.f_code is not trace.run.__code__, calling_frames())
    return any(caller.f_code is Primitive.__call__.__code__ for caller in inside)


class BatchedArray(Batched, TracedArray):
    __slots__ = ()

    def conjugate(self, *out: Array) -> Array:
        """NumPy's method returns an array of integers or booleans itself."""
        return self if self.dtype.kind in "biu" and not out else super().conjugate(*out)

    conj = conjugate


class BatchedScalar(Batched, TracedScalar):
    __slots__ = ()

    def __hash__(self) -> int:  # type: ignore[override]
        if self.dtype.kind == "f":
            raise self._left_numpy("unhashable type: a key of a dict or a cache")
        return hash(int(self))


class PythonScalar(BatchedScalar):
    """It stands for one of Python's numbers. No fast path takes it, so `python_numbers` sees its calls."""

    __slots__ = ()

    def __invert__(self) -> Array:
        return dispatch(operator.invert, (self,), {})


def as_python(x: Array) -> Array:
    return PythonScalar(x.owner, x.primal, x.node) if type(x) is BatchedScalar else x


class BatchedComplex(Batched, TracedComplex):
    __slots__ = ()


def class_for_kind(example: Array) -> type[BatchedArray]:
    """The class for an array that isn't NumPy's, with the attributes that its kind gives to tracers."""
    return _with_properties(tuple(attributes_of(example).items()))


@functools.cache
def _with_properties(getters: tuple[tuple[str, Callable[[Array], Any]], ...]) -> type[BatchedArray]:
    return type("BatchedArray", (BatchedArray,), {"__slots__": (), **{name: property(get) for name, get in getters}})


def _add_operator(stem: str, ufunc: np.ufunc) -> None:
    """A differentiation never traces integers or booleans, so the base classes lack their operators."""

    def operate(a: Array, b: Array) -> Array:
        if {type(a), type(b)} <= {PythonScalar, bool, int}:
            return as_python(ufunc(+a if "shift" in stem else a, b))
        return ufunc(a, b)

    setattr(Batched, f"__{stem}__", operate)
    setattr(Batched, f"__r{stem}__", lambda self, other: operate(other, self))
    setattr(BatchedArray, f"__i{stem}__", lambda self, other: self.owner.update(self, ufunc, other))


CLASSES = frozenset({BatchedArray, BatchedScalar, BatchedComplex})

for _cls in (*CLASSES, PythonScalar):
    note_subclass(_cls)
for _stem, _ufunc in {
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
}.items():
    _add_operator(_stem, _ufunc)
