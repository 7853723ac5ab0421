"""Mapping a tangent into the tangent space of a value."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any, TypeVar

import numpy as np

from .tangent import Tangent, build_tangent, fields_given, part_at, primal_type, tangent_of, zeros_for
from .thunks import InplaceableThunk, Thunk, unthunk
from .values.aliases import AnyTangent, DType, Value
from .values.arrays import (
    FLOAT64,
    Spec,
    acts_differently,
    as_array,
    cast,
    dtype_of,
    example_of,
    holds_objects,
    is_array,
    is_inexact,
    same_lengths,
    shape_of,
    spec_of,
    tangent_dtype,
)
from .values.caching import cached_by_class
from .values.kinds import kind_of
from .values.structs import struct_of
from .values.trees import Path, check_depth, show_path
from .zeros import NO_TANGENT, AbstractZero, NotImplementedTangent, Symbolic

Projection = TypeVar("Projection", bound=Callable[[Any, Any], Any])
_custom: dict[type, Callable[[Any, Any], Any]] = {}


@cached_by_class
def custom_projection(cls: type) -> Callable[[Any, Any], Any] | None:
    return next((_custom[base] for base in cls.__mro__ if base in _custom), None)


def has_custom_projections() -> bool:
    return bool(_custom)


def custom_projections() -> Collection[Callable[[Any, Any], Any]]:
    """A live view of the projections that have been registered."""
    return _custom.values()


def fit(dx: AnyTangent, shape: tuple[int, ...], dtype: DType) -> AnyTangent:
    """Project a number or an array onto those of this shape and dtype."""
    if not is_array(dx) or holds_objects(dx):
        if not isinstance(dx, (list, tuple, np.ndarray)):
            raise TypeError(f"the tangent of a number or an array can't be a {type(dx).__name__}.")
        dx = as_array(dx)
    if shape_of(dx) != shape and not same_lengths(shape_of(dx), shape):
        raise ValueError(f"a tangent of shape {shape_of(dx)} doesn't fit a value of shape {shape}.")
    if isinstance(dx, np.matrix):
        dx = np.asarray(dx)
    have = dtype_of(dx)
    if have != dtype:
        if have.kind not in "fciub":
            raise TypeError(f"the tangent of a number or an array can't have dtype {have}.")
        if have.kind == "c" and dtype.kind != "c":
            dx = dx.real
        if dtype_of(dx) != dtype:
            dx = cast(dx, dtype)
    return dx


def _may_be_inherited(x: Value, dx: AnyTangent) -> bool:
    """NumPy gives a subclass of ndarray to whatever is computed from it: `S @ M` is "symmetric" if `S` is."""
    cls: Any = type(example_of(x))
    return issubclass(cls, np.ndarray) and not acts_differently(cls) and is_array(dx) and shape_of(dx) == shape_of(x)


def project(x: Value, dx: AnyTangent, path: Path = (), stated: bool = False) -> AnyTangent:
    """`ProjectTo(x)(dx)`, where `x` may also be a Spec.

    The projection of an ndarray subclass applies only if the caller has `stated` that `x` is of that class, by passing
    it. For an intermediate value it could be wrong, and is not needed: the arguments' own projections have its effect.
    """
    cls: Any = type(x)
    if cls is type(dx) and (cls is np.ndarray or cls is np.float64) and custom_projection(cls) is None:  # noqa: SIM102
        if x.dtype is dx.dtype and x.shape == dx.shape and x.dtype.kind in "fc":
            return dx
    if isinstance(dx, Symbolic) and (isinstance(dx, AbstractZero) or type(x) is Spec or _may_vary(x)):
        return dx
    if isinstance(dx, Thunk):
        return _project_lazily(x, dx, path, stated) if _may_vary(x) else NO_TANGENT
    if type(x) is Spec:
        return fit(dx, x.shape, x.dtype if x.dtype.kind in "fc" else FLOAT64)
    cls = type(example_of(x))
    custom, struct = custom_projection(cls), struct_of(cls)
    if custom is not None and (stated or not _may_be_inherited(x, dx)):
        dx = unthunk(custom(x, dx))
        if isinstance(dx, Symbolic) or (struct is None and not is_array(x)):
            return dx
    if struct is not None:
        if dx is None and path:
            return NO_TANGENT
        check_depth(path)
        fields = struct.fields(x)
        given = fields_given(dx, x, fields)
        return tangent_of(
            primal_type(x), {key: project(fields[key], part, (*path, key), stated) for key, part in given.items()}
        )
    dtype = tangent_dtype(x)
    if dtype is None or (dx is None and not is_inexact(x)):
        return NO_TANGENT
    try:
        dx = fit(dx, shape_of(x), dtype)
    except (TypeError, ValueError) as error:
        raise type(error)(f"in the field {show_path(path)}, {error}" if path else str(error)) from None
    kind = kind_of(cls)
    return kind.conform(dx, x) if kind and shape_of(x) else dx


def _may_vary(x: Value) -> bool:
    cls: Any = type(x)
    return cls is Spec or tangent_dtype(x) is not None or (struct_of(cls) or custom_projection(cls)) is not None


def _project_lazily(x: Value, dx: Thunk, path: Path, stated: bool) -> Thunk:
    projected = Thunk(lambda: project(x, unthunk(dx), path, stated))
    # Adding in place skips the projection. A buffer of the right shape and dtype does its work for plain arrays.
    if isinstance(dx, InplaceableThunk) and (type(x) is Spec or (is_array(x) and type(spec_of(x)) is Spec)):
        return InplaceableThunk(dx.add_to, projected)
    return projected


class ProjectTo:
    """`ProjectTo(x)(dx)` is `dx` in the tangent space of `x`: its dtype, its real part if `x` is real, field by field.

    Zeros pass through, thunks stay lazy, and a wrong shape is a `ValueError`.
    """

    __slots__ = ("_like",)

    def __init__(self, x: Value) -> None:
        self._like = spec_of(x) if is_inexact(x) and not custom_projection(type(example_of(x))) else x

    def __call__(self, dx: AnyTangent) -> Any:
        return project(self._like, dx, stated=True)

    def __repr__(self) -> str:
        return f"ProjectTo({self._like!r})"

    @staticmethod
    def register(cls: type) -> Callable[[Projection], Projection]:
        """`@ProjectTo.register(cls)` decorates `(x, dx) -> dx`, the projection for `cls`.

        It gets a forced, non-zero `dx`, dense or structural.
        """
        if not isinstance(cls, type):
            raise TypeError(f"ProjectTo.register takes a class, not an instance of {type(cls).__name__}.")

        def decorate(projection: Projection) -> Projection:
            _custom[cls] = projection
            custom_projection.cache_clear()
            return projection

        return decorate


def materialize(t: AnyTangent, x: Value) -> AnyTangent:
    """The tangent `t` of `x` with thunks forced and zeros made dense. Dicts, lists and tuples keep their type."""
    t = project(x, unthunk(t))

    def dense(path: Path, leaf: Value) -> Any:
        part = part_at(t, path)
        if isinstance(part, NotImplementedTangent):
            part.fail()
        if not isinstance(part, AbstractZero):
            return part
        return zeros_for(leaf) if type(leaf) is Spec or tangent_dtype(leaf) is not None else NO_TANGENT

    return build_tangent(x, dense, containers=True)


def force(t: AnyTangent) -> AnyTangent:
    """`t` with the thunks in all its fields forced."""
    t = unthunk(t)
    if isinstance(t, Tangent):
        return tangent_of(t.primal_type, {key: force(part) for key, part in t._fields.items()})
    return t


def is_zero(t: AnyTangent) -> bool:
    """Whether a forced tangent is a symbolic zero, or is made of such."""
    return isinstance(t, AbstractZero) or (isinstance(t, Tangent) and all(map(is_zero, t._fields.values())))
