"""One primitive of JAX for every operation. Under `jit` it is a callback, or for native code JAX's own."""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import JaxprEqn, Primitive, jaxpr_as_fun
from jax.interpreters import ad, batching, mlir, partial_eval
from jax.sharding import ManualAxisType, NamedSharding, PartitionSpec

from ...core.values.aliases import Array
from .. import Operation, Spec
from .programs import program_of

Arrays = Sequence[Array]

_bridged = Primitive("chainrules")
_bridged.multiple_results = True


def conj(x: Array) -> Array:
    """JAX's cotangents are the conjugates of ours."""
    return jnp.conj(x) if jnp.iscomplexobj(x) else x


def is_staging() -> bool:
    """Whether JAX is building a program, as under `jit` or `scan`. Only then does it trace a sum of constants."""
    return isinstance(jax.lax.add(np.int8(0), np.int8(0)), jax.core.Tracer)


def _varying(x: Array) -> frozenset[Hashable]:
    return (x.aval if ad.is_undefined_primal(x) else jax.typeof(x)).manual_axis_type.varying


def _vary(x: Array, axes: frozenset[Hashable]) -> Array:
    missing = axes - _varying(x)
    return jax.lax.pcast(x, tuple(missing), to="varying") if missing else x


def bind(op: Operation, xs: Arrays) -> Arrays:
    # Inside shard_map, an input that all devices share must be marked as varying, so that its cotangents are summed.
    # Native code may sum over the devices itself, so its tangents are left as they are.
    if not (op.native and op.is_derivative) and (axes := frozenset().union(*map(_varying, xs))):
        xs = [_vary(x, axes) for x in xs]
    return _bridged.bind(*xs, op=op)


@_bridged.def_impl
def _run(*xs: Array, op: Operation) -> list[Array]:
    try:
        ys = op.evaluate([jnp.asarray(x) if op.native else np.asarray(x) for x in xs])
    except jax.errors.UnexpectedTracerError as error:
        raise op.hidden_value_error() from error
    if any(isinstance(y, jax.core.Tracer) for y in ys):
        raise op.hidden_value_error()
    op.note_specs(list(map(jax.typeof, xs)), ys)  # JAX will ask for the shapes of its derivatives
    devices = {device for x in xs if isinstance(x, jax.Array) and x.committed for device in x.devices()}
    device = devices.pop() if len(devices) == 1 else None
    results = [y if isinstance(y, jax.Array) else jax.device_put(np.asarray(y), device) for y in ys]
    if op.gives_residuals and results[-1] is not ys[-1]:
        weakref.finalize(results[-1], len, ys[-1])  # JAX's copy of the key keeps the original alive
    return results


def _specs(xs: Arrays) -> list[Spec]:
    return [Spec(x.shape, x.dtype) for x in xs]


def _result_specs(op: Operation, xs: Arrays) -> list[Any]:
    return [
        jax.ShapeDtypeStruct(y.shape, jax.dtypes.canonicalize_dtype(y.dtype, allow_extended_dtype=True))
        for y in op.specs(_specs(xs))
    ]


@_bridged.def_effectful_abstract_eval
def _abstract(*xs: ShapedArray, op: Operation) -> tuple[list[ShapedArray], set[object]]:
    # Reverse mode asks about a pushforward that it will only transpose, so that is traced only if it must be.
    if op.native and (
        not op.is_derivative
        or any(not x.sharding.mesh.empty for x in xs)
        or any(program.effects for program in op.context.values())
    ):
        program = program_of(op, xs)
        return program.out_avals, program.effects
    placement = {}
    if varying := xs[0].manual_axis_type.varying:  # `bind` has made all inputs alike
        sharding = NamedSharding(xs[0].sharding.mesh, PartitionSpec())
        placement = {"sharding": sharding, "manual_axis_type": ManualAxisType(varying=varying)}
    return [ShapedArray(y.shape, y.dtype, **placement) for y in _result_specs(op, xs)], set()


def _lower(*xs: Array, op: Operation) -> Arrays:
    if op.native:
        return jaxpr_as_fun(program_of(op, list(map(jax.typeof, xs))))(*xs)
    specs = _result_specs(op, xs)
    return jax.pure_callback(lambda *xs: op.evaluate_compiled(list(map(np.asarray, xs)), specs), specs, *xs)


def _jvp(xs: Arrays, dxs: Arrays, *, op: Operation) -> tuple[Arrays, Arrays]:
    tangents = {i: dx for i, dx in enumerate(dxs) if type(dx) is not ad.Zero and dx.dtype != jax.dtypes.float0}
    # JAX doesn't say whether it will transpose the pushforward, so the pullback is recorded wherever it can be kept.
    recording = op if op.native and is_staging() else op.recording(tuple(tangents))
    ys = bind(recording, xs)
    floats = tuple(k for k, y in enumerate(ys) if jnp.issubdtype(y.dtype, jnp.inexact))
    dys = recording.push_forward(bind, xs, ys, tangents, floats)
    ys = ys[:-1] if recording.gives_residuals and not op.gives_residuals else ys
    zeros = (ad.Zero(jax.typeof(y).to_tangent_aval()) for y in ys)
    return ys, [_vary(dys[k], _varying(ys[k])) if k in dys else zero for k, zero in enumerate(zeros)]


def _transpose(dys: Arrays, *xs: Array, op: Operation) -> list[Array]:
    wanted = tuple(i for i, x in enumerate(xs) if ad.is_undefined_primal(x))
    if not op.is_linear(wanted, _specs([x.aval if i in wanted else jax.typeof(x) for i, x in enumerate(xs)])):
        raise op.refusal(
            "is not known to be linear, and JAX asked for its transpose",
            "Give it a chainrules.linear_rule, or use jax.vjp in place of jax.linear_transpose.",
        )
    if not op.is_derivative:
        xs = tuple(ad.instantiate_zeros(ad.Zero(x.aval)) if i in wanted else x for i, x in enumerate(xs))
    cotangents = {k: conj(dy) for k, dy in enumerate(dys) if type(dy) is not ad.Zero}
    dxs = op.pull_back(bind, xs, (), cotangents, wanted)
    return [_vary(conj(dxs[i]), _varying(x)) if i in dxs else None for i, x in enumerate(xs)]


def _batch(axis: Any, xs: Arrays, dims: Sequence[int | None], *, op: Operation) -> tuple[Arrays, list[int | None]]:
    batched = [dim is not None for dim in dims]
    name = None if type(axis.name) is object else axis.name
    if not any(batched) and not (op.native and name is not None):  # native code may ask for its place on a named axis
        ys = bind(op, xs)
        return ys, [None] * len(ys)
    xs = [x if dim is None else jnp.moveaxis(x, dim, 0) for x, dim in zip(xs, dims)]
    ys = bind(op.mapped(axis.size, batched, name), xs)
    return ys, [0] * len(ys)


def _prune(used: list[bool], *rest: JaxprEqn) -> tuple[list[bool], JaxprEqn | None]:
    """Drop the results that nobody reads, so that no thunk is forced and no pullback is recorded for them."""
    equation = rest[-1]  # JAX 0.12 passes the liveness of mutable inputs before it, and we take none
    inputs = len(equation.invars)
    if not any(used):
        has_effects = bool(equation.effects) and not equation.params["op"].is_derivative
        return ([True] * inputs, equation) if has_effects else ([False] * inputs, None)
    op, kept = equation.params["op"].pruned(used)
    return [True] * inputs, equation.replace(params={"op": op}, outvars=[equation.outvars[k] for k in kept])


mlir.register_lowering(_bridged, mlir.lower_fun(_lower, multiple_results=True), cacheable=False)
ad.primitive_jvps[_bridged] = _jvp
ad.primitive_transposes[_bridged] = _transpose
batching.fancy_primitive_batchers[_bridged] = _batch
partial_eval.dce_rules[_bridged] = _prune
