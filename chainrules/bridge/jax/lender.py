"""What `from_jax` needs of JAX."""

from __future__ import annotations

import jax
import jax.numpy as jnp
import numpy as np

from ...core.values.aliases import Array, NDArray, Value
from .bridge import BRIDGE, Flat
from .primitive import Arrays, conj


def _like(ts: Arrays, xs: Arrays) -> list[Array]:
    return [jnp.asarray(t, x.dtype) for t, x in zip(ts, xs)]


class JaxLender:
    def owns(self, x: Value) -> bool:
        return isinstance(x, jax.Array)

    def at_home(self, x: Array, others: Arrays) -> Array:
        return jnp.asarray(x)

    def evaluate(self, f: Flat, xs: Arrays, wanted: tuple[int, ...]) -> tuple[list[NDArray], Flat]:
        # Without x64, JAX would round float64 in silence. With it, a function for float32 might widen its result.
        is_wide = jax.config.jax_enable_x64 or not any(np.result_type(x).char in "efF" for x in xs)
        is_wide = is_wide or any(np.result_type(x).char in "dD" for x in xs if type(x) not in (float, complex))
        with jax.enable_x64(is_wide), jax.ensure_compile_time_eval():  # the caller may be building a program of JAX
            inputs = [jnp.asarray(x) if type(x) in (float, complex) else jnp.array(x) for x in xs]
            ys, pull = BRIDGE.reverse(f, inputs, wanted) if wanted else (f(inputs), None)
        floats = [k for k, y in enumerate(ys) if BRIDGE.is_float(y)]

        def pullback(dys: Arrays) -> list[NDArray]:
            with jax.enable_x64(is_wide), jax.ensure_compile_time_eval():
                cotangents = dict(zip(floats, _like(dys, [ys[k] for k in floats])))
                return list(map(np.array, pull(cotangents, wanted))) if pull else []

        return list(map(np.array, ys)), pullback

    def pull(self, f: Flat, xs: Arrays, dys: Arrays) -> list[Array]:
        ys, pullback = jax.vjp(f, list(xs))
        return list(map(conj, pullback(list(map(conj, _like(dys, ys))))[0]))

    def push(self, f: Flat, xs: Arrays, dxs: Arrays) -> list[Array]:
        return jax.jvp(f, (list(xs),), (_like(dxs, xs),))[1]
