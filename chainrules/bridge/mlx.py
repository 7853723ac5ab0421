"""MLX: an `mx.custom_function` for every operation."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from types import SimpleNamespace

import numpy as np

from ..core.values.aliases import Array, NDArray, Value
from . import NativeBridge, Operation, Spec, needs_extra

with needs_extra("mlx"):
    import mlx.core as mx

Arrays = Sequence[mx.array]
Flat = Callable[[Arrays], list[mx.array]]


def _is_float(x: mx.array) -> bool:
    return mx.issubdtype(x.dtype, mx.inexact)


@functools.cache
def _numpy_dtype(dtype: mx.Dtype) -> np.dtype[np.generic]:
    return np.dtype(str(dtype).rpartition(".")[2])


@functools.cache
def _dtype(dtype: np.dtype[np.generic]) -> mx.Dtype:
    return {"b": mx.bool_, "c": mx.complex64}.get(dtype.kind) or getattr(mx, dtype.name)


def _entries(xs: Arrays) -> list[NDArray] | None:
    """None under `vmap` and `compile`, where arrays have none."""
    try:
        mx.eval(*xs)
    except ValueError as error:
        if "compile or vmap" not in str(error):
            raise
        return None
    return [np.asarray(x) for x in xs]


def _read(xs: Arrays) -> list[NDArray] | None:
    """`_entries`, with no harm to the graph.

    Evaluating an array cuts it from its graph, unless it is marked as traced, and an inner transformation clears the
    marks of an outer one. But in a vjp rule every array counts as marked.
    """
    found: list[list[NDArray] | None] = []
    identity = mx.custom_function(lambda x: x)
    identity.vjp(lambda x, dy, y: found.append(_entries(xs)) or dy)  # type: ignore[func-returns-value]
    mx.vjp(identity, [_ZERO], [_ZERO])
    return found[0]


def _placeholder(shape: Sequence[int], dtype: mx.Dtype) -> mx.array:
    """An array that can never be evaluated."""
    seen: list[mx.array] = []
    mx.vmap(lambda x: seen.append(x) or x)(mx.zeros((1, *shape), dtype))  # type: ignore[func-returns-value]
    return seen[0]


def _unknown(spec: Spec) -> mx.array:
    """A result for inputs that have no entries. `vmap` discards it for the rule's, and `compile` refuses it."""
    return _placeholder((1, *spec.shape), _dtype(spec.dtype)).squeeze(0)


_ZERO, _UNMARKED = mx.array(0.0), _placeholder((), mx.float32)


def _is_marked(x: mx.array) -> bool:
    """Whether `x` is marked as traced, while a transformation is at work. MLX tells only by what it refuses first."""
    try:
        mx.async_eval(mx.depends([_UNMARKED], [x]))
    except (ValueError, RuntimeError) as error:
        return "inside a graph transformation" in str(error)
    return False


def _listed(xs: Value) -> list[mx.array]:
    return list(xs) if isinstance(xs, (tuple, list)) else [xs]


def _bind(op: Operation, xs: Arrays, in_vjp: bool = False) -> Arrays:
    return _Application(op, xs, in_vjp).results()


def _from_numpy(ys: Sequence[NDArray]) -> list[mx.array]:
    """MLX converts float64 entry by entry, but takes integers as a block."""
    return [
        mx.array(y.view(np.int64)).view(mx.float64) if y.dtype == float else mx.array(np.asarray(y), _dtype(y.dtype))
        for y in ys
    ]


class _Application:
    """An operation on some arrays. MLX doesn't tell a vjp rule which cotangents it needs.

    The inputs that are marked as traced get theirs together. Each of the others is most likely a constant, and adds a
    zero to the results, whose rule MLX calls only if it is not.
    """

    def __init__(self, op: Operation, xs: Arrays, in_vjp: bool) -> None:
        self.op, self.floats = op, [i for i, x in enumerate(xs) if _is_float(x)]
        self.xs, self.arrays = xs, None if op.native else _entries(xs) if in_vjp else _read(xs)
        self.wanted = tuple(i for i in self.floats if in_vjp or _is_marked(xs[i]))
        self.recording = op if op.native else op.recording(self.wanted)
        self.key: NDArray | None = None
        """MLX has only a copy of it."""
        self.is_mapped = False

    def results(self) -> Arrays:
        function = mx.custom_function(self.compute)
        function.vjp(self.vjp)
        function.jvp(self.jvp)
        function.vmap(self.vmap)
        ys = function(*self.xs)
        xs, self.xs, self.arrays = self.xs, (), None
        self.like = [mx.zeros(y.shape, y.dtype) for y in ys]
        for i in {*self.floats} - {*self.wanted}:
            zeros = self._zeros(i, xs, ys)
            ys = [y + zero if _is_float(y) else y for y, zero in zip(ys, zeros)]
        return ys[:-1] if self.recording.gives_residuals and not self.op.gives_residuals else ys

    def compute(self, *xs: mx.array) -> list[mx.array]:
        if self.op.native:
            return [y if isinstance(y, mx.array) else mx.array(y) for y in self.op.stage(xs)]
        inputs = [Spec(x.shape, _numpy_dtype(x.dtype)) for x in xs]
        if self.arrays is None:
            return list(map(_unknown, self.recording.specs(inputs)))
        ys = self.recording.evaluate(self.arrays)
        self.recording.note_specs(inputs, [Spec(y.shape, y.dtype) for y in ys])
        self.key = ys[-1] if self.recording.gives_residuals else None
        return _from_numpy(ys)

    def _with_key(self, ys: Arrays) -> Arrays:
        return ys if self.key is None else _from_numpy([self.key])

    def _pull(self, xs: Arrays, ys: Arrays, dys: Arrays, wanted: tuple[int, ...]) -> list[mx.array]:
        cotangents = {k: dy for k, dy in enumerate(dys) if _is_float(dy)}
        dxs = self.recording.pull_back(
            functools.partial(_bind, in_vjp=True), xs, self._with_key(ys), cotangents, wanted
        )
        return [dxs[i] if i in dxs else mx.zeros_like(x) for i, x in enumerate(xs)]

    def _zeros(self, i: int, xs: Arrays, ys: Arrays) -> Arrays:
        function = mx.custom_function(lambda x: [mx.zeros_like(y) for y in self.like])
        function.vjp(lambda x, dys, _: mx.zeros_like(x) if self.is_mapped else self._pull(xs, ys, dys, (i,))[i])
        function.jvp(lambda x, dx: self.like)
        return function(xs[i])

    def vjp(self, primals: Value, dys: Arrays, ys: Arrays) -> tuple[mx.array, ...]:
        return tuple(self._pull(_listed(primals), ys, dys, self.wanted))

    def jvp(self, primals: Value, dxs: Value) -> list[mx.array]:
        tangents = {i: dx for i, dx in enumerate(_listed(dxs)) if dx is not None and i in self.floats}
        floats = tuple(k for k, y in enumerate(self.like) if _is_float(y))
        dys = self.recording.push_forward(_bind, _listed(primals), self._with_key(self.like), tangents, floats)
        return [dys.get(k, zero) for k, zero in enumerate(self.like)]

    def vmap(self, inputs: Value, axes: Value) -> tuple[Arrays, list[int]]:
        """The mapped operation takes this one's place, with derivatives for all its inputs."""
        axes, self.is_mapped = _listed(axes), True
        rows = [x if axis is None else mx.moveaxis(x, axis, 0) for x, axis in zip(_listed(inputs), axes)]
        size = next(x.shape[0] for x, axis in zip(rows, axes) if axis is not None)
        ys = _bind(self.recording.mapped(size, [axis is not None for axis in axes]), rows)
        return ys, [0] * len(ys)


class _Mlx(NativeBridge):
    arrays, bind, detach = (mx.array,), staticmethod(_bind), staticmethod(mx.stop_gradient)
    xp = SimpleNamespace(
        asarray=mx.array,
        conj=mx.conjugate,
        **{name: getattr(mx, name) for name in ("zeros_like", "ones_like", "broadcast_to", "where", "isnan", "real")},
    )

    def adopt(self, op: Operation, x: mx.array) -> mx.array:
        if x.dtype == mx.bfloat16 and not op.native:
            raise op.dtype_error("bfloat16")
        return x

    def tracks(self, x: mx.array) -> bool:  # type: ignore[override]
        return _is_marked(x) and not self.is_recomputing()

    def is_recomputing(self) -> bool:
        """A checkpoint runs its function again inside a vjp rule, where even a constant counts as marked."""
        return _is_marked(_ZERO)

    def kind(self, x: mx.array) -> str:
        return "c" if x.dtype == mx.complex64 else "f" if _is_float(x) else "i"

    def cast(self, x: Array, like: mx.array) -> mx.array:
        return x.astype(like.dtype) if self.owns(x) else mx.array(np.asarray(x), like.dtype)

    def vjp(self, f: Callable[[Arrays], tuple[list[Array], Arrays]], xs: Arrays) -> tuple[list[Array], Flat, Arrays]:
        """MLX has no pullback without its cotangent, so `f` is traced twice. What isn't read is never computed."""
        ys, others = f(xs)
        return ys, lambda dys: mx.vjp(lambda *xs: f(xs)[0], list(xs), list(dys))[1], others

    def vmap(self, f: Flat, batched: tuple[bool, ...], xs: Arrays, size: int, axis_name: Hashable) -> list[mx.array]:
        return mx.vmap(lambda *row: f(row), tuple(0 if b else None for b in batched))(*xs)


_Mlx().register()
