"""MLX: an `mx.custom_function` for every operation."""

from __future__ import annotations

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


def _numpy_dtype(x: mx.array) -> np.dtype[np.generic]:
    return np.dtype(str(x.dtype).rpartition(".")[2])


def _dtype(dtype: np.dtype[np.generic]) -> mx.Dtype:
    return {"b": mx.bool_, "c": mx.complex64}.get(dtype.kind) or getattr(mx, dtype.name)


def _is_traced(x: mx.array) -> bool:
    """Whether it depends on the input of a transformation. MLX doesn't tell a custom function, but it refuses this."""
    try:
        mx.async_eval(mx.stop_gradient(x))
    except ValueError:
        return True
    return False


def _read(xs: Arrays) -> list[NDArray] | None:
    """None under `vmap` and `compile`, where arrays have no entries."""
    try:
        mx.eval(*xs)
    except ValueError as error:
        if "compile or vmap" not in str(error):
            raise
        return None
    return [np.asarray(x) for x in xs]


def _unknown(spec: Spec) -> mx.array:
    """An array that can never be evaluated. `vmap` discards it for the rule's result, and `compile` refuses it."""
    placeholders: list[mx.array] = []
    mx.vmap(lambda x: placeholders.append(x) or x)(mx.zeros((1, 1, *spec.shape), _dtype(spec.dtype)))  # type: ignore[func-returns-value]
    return placeholders[0].squeeze(0)


def _listed(xs: Value) -> list[mx.array]:
    return list(xs) if isinstance(xs, (tuple, list)) else [xs]


def _bind(op: Operation, xs: Arrays) -> Arrays:
    wanted = tuple(i for i, x in enumerate(xs) if _is_float(x) and _is_traced(x))
    recording = op if op.native or not wanted else op.recording(wanted)
    keys: list[NDArray] = []

    @mx.custom_function
    def forward(*xs: mx.array) -> list[mx.array]:
        if op.native:
            return [y if isinstance(y, mx.array) else mx.array(y) for y in op.stage(xs)]
        arrays = _read(xs)
        if arrays is None:
            return list(map(_unknown, recording.specs([Spec(x.shape, _numpy_dtype(x)) for x in xs])))
        ys = recording.evaluate(arrays)
        recording.note_specs(*[[Spec(x.shape, x.dtype) for x in side] for side in (arrays, ys)])
        keys.extend(ys[-1:] if recording.gives_residuals else ())
        return [mx.array(np.asarray(y), _dtype(y.dtype)) for y in ys]

    def with_key(ys: Arrays) -> Arrays:
        """MLX has only a copy of the key, so its rules keep the original alive."""
        return [mx.array(np.asarray(keys[0]))] if keys else ys

    @forward.vjp
    def _(primals: Value, dys: Arrays, ys: Arrays) -> tuple[mx.array, ...]:
        xs, cotangents = _listed(primals), {k: dys[k] for k, y in enumerate(ys) if _is_float(y)}
        dxs = recording.pull_back(_bind, xs, with_key(ys), cotangents, wanted)
        return tuple(dxs[i] if i in dxs else mx.zeros_like(x) for i, x in enumerate(xs))

    @forward.jvp
    def _(primals: Value, dxs: Value) -> list[mx.array]:
        tangents = {i: dx for i, dx in enumerate(_listed(dxs)) if dx is not None and i in wanted}
        floats = tuple(k for k, y in enumerate(results) if _is_float(y))
        dys = recording.push_forward(_bind, _listed(primals), with_key(results), tangents, floats)
        return [dys[k] if k in dys else mx.zeros_like(y) for k, y in enumerate(results)]

    @forward.vmap
    def _(inputs: Value, axes: Value) -> tuple[Arrays, list[int]]:
        axes = _listed(axes)
        rows = [x if axis is None else mx.moveaxis(x, axis, 0) for x, axis in zip(_listed(inputs), axes)]
        size = next(x.shape[0] for x, axis in zip(rows, axes) if axis is not None)
        ys = _bind(recording.mapped(size, [axis is not None for axis in axes]), rows)
        return ys, [0] * len(ys)

    ys = forward(*xs)
    results = [mx.zeros(y.shape, y.dtype) for y in ys]  # for forward mode; the true ones would make a cycle
    return ys[:-1] if recording.gives_residuals and not op.gives_residuals else ys


class _Mlx(NativeBridge):
    arrays, bind, detach = (mx.array,), staticmethod(_bind), staticmethod(mx.stop_gradient)
    tracks = staticmethod(_is_traced)
    xp = SimpleNamespace(
        asarray=mx.array,
        conj=mx.conjugate,
        **{name: getattr(mx, name) for name in ("zeros_like", "ones_like", "broadcast_to", "where", "isnan", "real")},
    )

    def adopt(self, op: Operation, x: mx.array) -> mx.array:
        if x.dtype == mx.bfloat16 and not op.native:
            raise op.dtype_error("bfloat16")
        return x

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
