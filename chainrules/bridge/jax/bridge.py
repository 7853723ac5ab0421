"""The bridge to JAX, and what native code needs of it."""

from __future__ import annotations

from collections.abc import Callable, Hashable

import jax
import jax.numpy as jnp
import numpy as np

from ...core.values.aliases import Array, NDArray
from .. import NativeBridge, Operation
from .primitive import Arrays, bind, conj, is_staging
from .programs import Programs

Flat = Callable[[Arrays], list[Array]]

cache_key = jax.make_user_context()
with jax.ensure_compile_time_eval():
    _AN_ARRAY = jnp.zeros(0)


class _Jax(NativeBridge):
    arrays, compiles, xp = (jax.Array, jax.core.Tracer), True, jnp
    bind, detach = staticmethod(bind), staticmethod(jax.lax.stop_gradient)

    def adopt(self, op: Operation, x: Array) -> Array:
        dtype = x.dtype
        if not op.native and (not isinstance(dtype, np.dtype) or dtype.isbuiltin == 2 or dtype.kind not in "fciub"):
            raise op.dtype_error(dtype)
        return x

    def example(self, x: Array) -> Array:
        return _AN_ARRAY  # a tracer is an instance of jax.Array, but its class is no subclass

    def context(self, native: bool, xs: Arrays) -> Programs:
        return {}

    def carry(self, x: NDArray) -> Array | None:  # type: ignore[override]
        """JAX caches the last few thousand operations that it has run. As numbers, it might round to 32 bits."""
        return None if is_staging() else jax.device_put(x.flatten().view(np.uint8))

    def forget_compiled(self) -> None:
        cache_key.set_global(object())

    def kind(self, x: Array) -> str:
        return "i" if not jnp.issubdtype(x.dtype, jnp.inexact) else "c" if x.dtype.kind == "c" else "f"

    def cast(self, x: Array, like: Array) -> Array:
        return jnp.asarray(x, like.dtype)

    def numbers(self, x: Array) -> NDArray | None:
        x = x.to_concrete_value() if isinstance(x, jax.core.Tracer) else x
        is_readable = isinstance(x, jax.Array) and isinstance(x.dtype, np.dtype) and x.is_fully_addressable
        return np.asarray(x) if is_readable else None

    def vjp(self, f: Callable[[Arrays], tuple[list[Array], Arrays]], xs: Arrays) -> tuple[list[Array], Flat, Arrays]:
        ys, pullback, others = jax.vjp(f, list(xs), has_aux=True)
        return ys, lambda dys: list(map(conj, pullback(list(map(conj, dys)))[0])), others

    def vmap(self, f: Flat, batched: tuple[bool, ...], xs: Arrays, size: int, axis_name: Hashable) -> list[Array]:
        axes = tuple(0 if b else None for b in batched)
        return jax.vmap(lambda *row: f(row), axes, axis_name=axis_name, axis_size=size)(*xs)


BRIDGE = _Jax()
BRIDGE.register()
