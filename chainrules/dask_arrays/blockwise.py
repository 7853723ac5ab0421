"""`blockwise`: a function that needs NumPy arrays, applied to a Dask array a block of rows at a time."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Sequence

import numpy as np

from ..core.authoring.overrides import ignore_derivatives
from ..core.dispatch.interception import pack_object_arrays
from ..core.dispatch.primitive import hidden_tracer_error
from ..core.errors import DifferentiationError, name_of, user_line
from ..core.values.aliases import Array, DType, Function, Value
from ..core.values.arrays import (
    Spec,
    TracerBase,
    dtype_of,
    example_of,
    generic_vector,
    is_array,
    is_inexact,
    same_lengths,
    shape_of,
)
from ..core.values.trees import Path
from ..engine.rule_checks import generic_step
from ..engine.singular.masks import shifted
from ..engine.transforms import vjp
from ..engine.trials import own_copies
from ..tracing.reruns import same_floats
from ..tracing.surroundings import AsCalled
from ..tracing.templates import extract, insert
from .blocks import Plan, on_blocks, restricted_to
from .chunking import is_lazy
from .row_mixing import MixedRowsError

_TRIAL_ROWS = 2


class _Call:
    """A call `(f, args, kwargs)` with its arrays taken out, as a function of those, and of nothing that changes."""

    def __init__(self, template: Value) -> None:
        self.template, self.line = AsCalled(template), user_line()
        self.trial: tuple[list[Array], Value] | None = None
        """Operands, and their result at the time of the call."""

    def __call__(self, *operands: Array) -> tuple[Value]:
        template, lost = self.template.get()
        if lost and not (self.trial and same_floats(_run(template, own_copies(self.trial[0])) * 1.0, self.trial[1])):
            raise DifferentiationError(
                f"the blockwise function {name_of(template[0])} reads {lost[0]}, which has changed since its call at "
                f"{self.line}.\nPass that as an argument, or compute the result before you change it."
            )
        try:
            return (_run(template, operands),)
        finally:
            if template is self.template.kept and not lost:
                self.template.around.note_own()

    def try_nearby(self, samples: list[Array]) -> None:
        """Beside the samples, since no state shows in a product with 0."""
        near = [shifted(x, generic_step(x)) if is_inexact(x) else x for x in samples]
        with contextlib.suppress(Exception), np.errstate(all="ignore"):
            self.trial = near, self(*own_copies(near))[0] * 1.0


def _run(template: Value, operands: Sequence[Array]) -> Value:
    f, args, kwargs = insert(template, operands)
    return f(*args, **kwargs)


def blockwise(
    f: Function, argnums: int | Sequence[int] | None = None, *, ndim: int = 1, like: Array = None
) -> Function:
    """`f`, applied to Dask arrays a block of rows at a time. It sees NumPy arrays, and so do its rules.

    `f` must treat each row on its own, and return an array with one result for each. Without a Dask array among the
    arguments, the call is just `f`'s.

    Args:
        f: a primitive with a rule, or any function that can be differentiated.
        argnums: the positions of the arguments that have rows. By default they are the Dask arrays. All other values
            go whole to each block.
        ndim: how many leading axes count as rows. For an elementwise function it may be all of them.
        like: an array with the shape and dtype of one row's result. By default `f` is tried on two rows of ones.

    Examples:
        >>> blockwise(lambda rows, w: np.sort(rows * w)[:, 0])(np.array([[3.0, 1.0], [1.0, 4.0]]), 2.0)
        array([2., 2.])
    """
    if not callable(f):
        raise TypeError(f"blockwise takes a function, not a {type(f).__name__}.")
    if type(ndim) is not int or ndim < 1:
        raise ValueError(f"ndim counts the leading axes that are cut into blocks, so it is 1 or more, not {ndim!r}.")
    positions = None if argnums is None else tuple(argnums) if isinstance(argnums, Sequence) else (argnums,)
    if positions is not None and not (positions and all(type(i) is int and i >= 0 for i in positions)):
        raise TypeError(f"argnums must be a position or a sequence of positions, not {argnums!r}.")

    def has_rows(path: Path, x: Value) -> bool:
        if positions is None:
            return is_lazy(x) and bool(shape_of(x))
        return path[0] == 1 and path[1] in positions

    @functools.wraps(f, updated=())
    def by_blocks(*args: Value, **kwargs: Value) -> Value:
        operands: list[Value] = []
        template, paths = extract(pack_object_arrays((f, args, kwargs)), _is_operand, operands)
        cut = list(map(has_rows, paths, operands))
        if not any(map(is_lazy, operands)):
            return f(*args, **kwargs)
        call = _Call(template)
        _require_same_rows(f, [shape_of(x) for x, rows in zip(operands, cut) if rows], ndim)
        row = _try_out(f, call, operands, cut, ndim) if like is None else Spec(np.shape(like), np.result_type(like))
        if row.dtype.kind in "iu" and any(isinstance(x, TracerBase) for x in operands):
            row = Spec(row.shape, _traced_dtype(call, operands, cut, ndim))
        name = re.sub(r"\W", "", name_of(f).rpartition(".")[2])
        plan = Plan(name, call, ndim, cut, [(True, row)])
        if like is None:
            _try_for_mixing(plan, samples := _samples(operands, cut, ndim))
            call.try_nearby(samples)
        return on_blocks(plan, *operands)[0]

    return by_blocks


def _is_operand(x: Value) -> bool:
    return issubclass(type(x), TracerBase) or is_lazy(x) or (type(x) is np.ndarray and x.dtype.kind in "fciub")


def _require_same_rows(f: Function, shapes: list[tuple[int, ...]], ndim: int) -> None:
    if not shapes or not all(len(shape) >= ndim and same_lengths(shape[:ndim], shapes[0][:ndim]) for shape in shapes):
        raise ValueError(
            f"blockwise({name_of(f)}) needs arrays that agree on their first {ndim} axes, and got the shapes {shapes}, "
            f"at {user_line()}.\nName the arguments that have rows with argnums; the others go whole to each block."
        )


def _samples(operands: list[Value], cut: list[bool], ndim: int) -> list[Array]:
    """Small plain arrays to try the function on."""

    def sample(x: Value, rows: bool) -> Array:
        if not rows and not is_lazy(x):
            x = ignore_derivatives(x)
            return x.copy() if isinstance(x, np.ndarray) else example_of(x)
        shape = (_TRIAL_ROWS,) * ndim + shape_of(x)[ndim:] if rows else shape_of(x)
        return np.full(shape, dtype_of(x).kind in "fc", dtype_of(x))  # integers may be indices, and 0 is the safest

    return list(map(sample, operands, cut))


def _try_out(f: Function, call: _Call, operands: list[Value], cut: list[bool], ndim: int) -> Spec:
    """The shape and dtype of one row's result."""
    grid = (_TRIAL_ROWS,) * ndim
    samples = _samples(operands, cut, ndim)
    try:
        with np.errstate(all="ignore"):
            (y,) = call(*samples)
    except Exception as error:
        raise ValueError(
            f"blockwise tried {name_of(f)} on rows of ones to learn the shape of its result, and it raised {error!r}, "
            f"at {user_line()}.\nState one row's result with like=, or name the arguments that have rows with argnums."
        ) from error
    if isinstance(y, TracerBase):
        raise hidden_tracer_error(f)
    if not isinstance(y, np.ndarray) or y.shape[:ndim] != grid:
        got = f"shape {shape_of(y)}" if is_array(y) and not is_lazy(y) else f"a {type(y).__name__}"
        raise ValueError(
            f"a blockwise function must return one NumPy array with a result for each row. For rows of shape {grid}, "
            f"{name_of(f)} returned {got}, at {user_line()}.\nReduce over the rows outside it."
        )
    return Spec(y.shape[ndim:], y.dtype)


def _try_for_mixing(plan: Plan, samples: list[Array]) -> None:
    """Each task checks its own block too, but the rows of a block may all be alike, and there may be only one."""
    for x in (x for x, rows in zip(samples, plan.cut) if rows and x.dtype.kind in "fc"):
        x *= generic_vector(x.size).reshape(x.shape) / 2
    try:
        with np.errstate(all="ignore"):
            plan(*samples)
    except MixedRowsError:
        raise
    except Exception:  # these rows are outside its domain
        return


def _traced_dtype(call: _Call, operands: list[Value], cut: list[bool], ndim: int) -> DType:
    """The dtype of an integer result under differentiation. It is a float if a rule gives it a derivative."""
    samples = _samples(operands, cut, ndim)
    traced = [i for i, x in enumerate(operands) if isinstance(x, TracerBase)]
    with np.errstate(all="ignore"):
        (y,), _ = vjp(restricted_to(call, samples, traced, [0]), *(samples[i] for i in traced))
    return dtype_of(y)
