"""Native operations as JAX's own programs."""

from __future__ import annotations

import re
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import ClosedJaxpr

from ...core.values.aliases import Array
from .. import Operation

Programs = dict[tuple[Operation, tuple[ShapedArray, ...]], ClosedJaxpr]
"""The context of a call: those of its operations that have been traced, for the types of their inputs."""


def _trace(op: Operation, types: Sequence[ShapedArray]) -> ClosedJaxpr:
    program = jax.make_jaxpr(lambda *xs: op.stage(xs))(*types)
    if any(isinstance(constant, jax.core.Tracer) for constant in program.consts):
        raise op.hidden_value_error()
    return program


def program_of(op: Operation, types: Sequence[ShapedArray]) -> ClosedJaxpr:
    """A native operation as JAX's code. It is traced once, so that it keeps the state that its body saw then."""
    programs: Programs = op.context
    key = op, tuple(types)
    if key not in programs:
        if op.is_derivative and programs:
            _require_same_body(*next(iter(programs.items())))
        programs[key] = _trace(op, types)
        op.note_specs(types, programs[key].out_avals)
    return programs[key]


def _require_same_body(key: tuple[Operation, Sequence[ShapedArray]], old: ClosedJaxpr) -> None:
    """A derivative runs the body again, perhaps long after the call."""
    if old.effects or key[0].is_derivative:  # the axes of collectives are no longer bound
        return
    new = _trace(*key)
    texts = {re.sub("0x[0-9a-f]+", "", str(program)) for program in (old, new)}
    if len(texts) > 1 or not all(a is b or _bytes(a) == _bytes(b) for a, b in zip(old.consts, new.consts)):
        raise key[0].refusal(
            "gave another result when it was traced again for a derivative",
            "Make it depend on its arguments alone: pass it the random numbers and the values that change.",
        )


def _bytes(x: Array) -> bytes:
    with jax.ensure_compile_time_eval():
        return np.asarray(jax.random.key_data(x) if jnp.issubdtype(x.dtype, jax.dtypes.prng_key) else x).tobytes()
