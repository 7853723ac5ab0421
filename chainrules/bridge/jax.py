"""JAX: one primitive for every operation. Under `jit` it is a callback, or with `native=True` JAX's own code."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..core.dispatch.interception import register_tracer
from ..core.dispatch.primitive import hidden_tracer_error
from ..core.errors import DifferentiationError, name_of
from ..core.values.aliases import Arguments, Keywords
from ..core.values.arrays import Spec
from ..core.values.trees import map_leaves
from . import needs_extra
from .call import insert
from .host import HostCall, Snapshot, no_such_dtype
from .native import NativeCall, shortcut
from .native_engine import NativeEngine
from .operations import Arrays, Flat, Mapped, Operation, evaluate_compiled, pull_back, push_forward
from .shapes import conform

with needs_extra("jax"):
    import jax
    import jax.numpy as jnp
    from jax.extend.core import Primitive
    from jax.interpreters import ad, batching, mlir, partial_eval
    from jax.sharding import ManualAxisType, NamedSharding, PartitionSpec


def _conj(x: Any) -> Any:
    """JAX's cotangents are the conjugates of ours."""
    return jnp.conj(x) if jnp.iscomplexobj(x) else x


class _Jax(NativeEngine):
    classes, xp, detach = (jax.Array, jax.core.Tracer), jnp, staticmethod(jax.lax.stop_gradient)

    def kind(self, x: Any) -> str:
        return "i" if not jnp.issubdtype(x.dtype, jnp.inexact) else "c" if x.dtype.kind == "c" else "f"

    def cast(self, x: Any, like: Any) -> Any:
        return jnp.asarray(x, like.dtype)

    def vjp(self, f: Callable[[Arrays], tuple[list[Any], Any]], xs: Arrays) -> tuple[list[Any], Flat, Any]:
        ys, pullback, others = jax.vjp(f, list(xs), has_aux=True)
        return ys, lambda dys: list(map(_conj, pullback(list(map(_conj, dys)))[0])), others

    def vmap(self, f: Flat, batched: tuple[bool, ...], xs: Arrays) -> list[Any]:
        return jax.vmap(lambda *row: f(row), tuple(0 if b else None for b in batched))(*xs)

    def specs(self, f: Flat, inputs: Sequence[Spec]) -> list[Spec] | None:
        traced = jax.make_jaxpr(lambda xs: f(xs))([jax.ShapeDtypeStruct(x.shape, x.dtype) for x in inputs])
        if any(isinstance(constant, jax.core.Tracer) for constant in traced.consts):
            return None
        return [Spec(y.shape, y.dtype) for y in traced.out_avals]


_ENGINE = _Jax()
cache_key = jax.make_user_context()
_bridged = Primitive("chainrules")
_bridged.multiple_results = True


def bind(op: Operation, xs: Arrays) -> Arrays:
    # Inside shard_map, an input that all devices share must be marked as varying, so that its cotangents are summed.
    varying = [jax.typeof(x).manual_axis_type.varying for x in xs]
    if axes := frozenset().union(*varying):
        xs = [jax.lax.pcast(x, tuple(axes - own), to="varying") for x, own in zip(xs, varying)]
    return _bridged.bind(*xs, op=op)


@_bridged.def_impl
def _run(*xs: Any, op: Operation) -> list[Any]:
    try:
        ys = op.evaluate([jnp.asarray(x) if op.call.native else np.asarray(x) for x in xs])
    except jax.errors.UnexpectedTracerError as error:
        raise hidden_tracer_error(op.call.f) from error
    if any(isinstance(y, jax.core.Tracer) for y in ys):
        raise hidden_tracer_error(op.call.f)
    op.note_specs(list(map(jax.typeof, xs)), ys)  # JAX will ask for the shapes of its derivatives
    devices = {device for x in xs if isinstance(x, jax.Array) and x.committed for device in x.devices()}
    device = devices.pop() if len(devices) == 1 else None
    results = [y if isinstance(y, jax.Array) else jax.device_put(np.asarray(y), device) for y in ys]
    if op.gives_ticket and results[-1] is not ys[-1]:
        weakref.finalize(results[-1], len, ys[-1])  # JAX's copy of the ticket keeps the original alive
    return results


def _result_specs(op: Operation, xs: Arrays) -> list[Any]:
    return [
        jax.ShapeDtypeStruct(y.shape, jax.dtypes.canonicalize_dtype(y.dtype, allow_extended_dtype=True))
        for y in op.specs([Spec(x.shape, x.dtype) for x in xs])
    ]


@_bridged.def_abstract_eval
def _abstract(*xs: Any, op: Operation) -> list[Any]:
    placement = {}
    if varying := xs[0].manual_axis_type.varying:  # `bind` has made all inputs alike
        sharding = NamedSharding(xs[0].sharding.mesh, PartitionSpec())
        placement = {"sharding": sharding, "manual_axis_type": ManualAxisType(varying=varying)}
    return [jax.core.ShapedArray(y.shape, y.dtype, **placement) for y in _result_specs(op, xs)]


def _lower(*xs: Any, op: Operation) -> Arrays:
    if op.call.native:
        return op.call.in_scope(op.apply, xs)
    specs = _result_specs(op, xs)

    def callback(*xs: Any) -> list[Any]:
        return conform(op.call.f, evaluate_compiled(op, [np.asarray(x) for x in xs]), specs)

    return jax.pure_callback(callback, specs, *xs)


def _jvp(xs: Arrays, dxs: Arrays, *, op: Operation) -> tuple[Arrays, Arrays]:
    tangents = {i: dx for i, dx in enumerate(dxs) if type(dx) is not ad.Zero and dx.dtype != jax.dtypes.float0}
    # JAX doesn't say whether it will transpose the pushforward, so the pullback is always recorded.
    recording = op.recording(tuple(tangents))
    ys = bind(recording, xs)
    floats = tuple(k for k, y in enumerate(ys) if jnp.issubdtype(y.dtype, jnp.inexact))
    dys = push_forward(bind, op, [*xs, ys[-1]] if recording.gives_ticket else xs, tangents, floats)
    ys = ys[:-1] if recording.gives_ticket and not op.gives_ticket else ys
    return ys, [dys[k] if k in dys else ad.Zero(jax.typeof(y).to_tangent_aval()) for k, y in enumerate(ys)]


def _transpose(dys: Arrays, *xs: Any, op: Operation) -> list[Any]:
    wanted = tuple(i for i, x in enumerate(xs) if ad.is_undefined_primal(x))
    if wanted[0] < op.linear_from:
        raise DifferentiationError(
            f"JAX asked for the transpose of {name_of(op.call.f)}, which is not known to be linear.\n"
            "Use jax.vjp in place of jax.linear_transpose."
        )
    cotangents = {k: _conj(dy) for k, dy in enumerate(dys) if type(dy) is not ad.Zero}
    dxs = pull_back(bind, op, xs, cotangents, wanted)
    return [_conj(dxs[i]) if i in dxs else None for i in range(len(xs))]


def _batch(xs: Arrays, dims: Any, *, op: Operation) -> tuple[Arrays, list[int]]:
    xs = [x if dim is None else jnp.moveaxis(x, dim, 0) for x, dim in zip(xs, dims)]
    size = next(x.shape[0] for x, dim in zip(xs, dims) if dim is not None)
    ys = bind(Mapped(op, size, [dim is not None for dim in dims]), xs)
    return ys, [0] * len(ys)


def _prune(used: list[bool], *rest: Any) -> tuple[list[bool], Any]:
    """Drop the results that nobody reads, so that no thunk is forced and no pullback is recorded for them."""
    equation = rest[-1]  # JAX 0.12 passes the liveness of mutable inputs before it, and we take none
    if not any(used):
        return [False] * len(equation.invars), None
    op, kept = equation.params["op"].pruned(used)
    outvars = [equation.outvars[k] for k in kept]
    return [True] * len(equation.invars), equation.replace(params={"op": op}, outvars=outvars)


mlir.register_lowering(_bridged, mlir.lower_fun(_lower, multiple_results=True), cacheable=False)
ad.primitive_jvps[_bridged] = _jvp
ad.primitive_transposes[_bridged] = _transpose
batching.primitive_batchers[_bridged] = _batch
partial_eval.dce_rules[_bridged] = _prune


class _Call(HostCall):
    """Outside `jit`, NumPy constants become inputs too. JAX caches the last few thousand operations that it has seen,
    which would keep the constants of every call alive. They travel as bytes, or JAX might round them to 32 bits.
    """

    def take(self, args: Arguments, kwargs: Keywords, cls: Any, guard: Any) -> list[Any]:
        packed: dict[int, Spec] = {}

        def pack(path: Any, x: Any) -> Any:
            if type(x) is not np.ndarray or x.nbytes <= 1024 or x.dtype.kind not in "fciub" or _is_staging():
                return x
            operand = jax.device_put(x.flatten().view(np.uint8))
            packed[id(operand)] = Spec(x.shape, x.dtype)
            return operand

        xs = super().take(map_leaves(pack, args), map_leaves(pack, kwargs), cls, guard)
        self.packed = [packed.get(id(x)) for x in xs]
        return xs

    def fill(self, xs: Arrays) -> tuple[Arguments, Keywords]:
        return super().fill([x.view(s.dtype).reshape(s.shape) if s else x for x, s in zip(xs, self.packed)])


def _is_staging() -> bool:
    """Whether JAX is building a program, as under `jit` or `scan`. Only then does it trace a sum of constants."""
    return isinstance(jax.lax.add(np.int8(0), np.int8(0)), jax.core.Tracer)


def _handle(f: Any, args: Arguments, kwargs: Keywords) -> Any:
    if found := shortcut(_ENGINE, f, args, kwargs):
        return found[0]
    call = NativeCall(f, _ENGINE) if f.native else _Call(f)
    xs = call.take(args, kwargs, _ENGINE.classes, Snapshot)
    for x in () if f.native else xs:
        if not isinstance(x.dtype, np.dtype) or x.dtype.isbuiltin == 2 or x.dtype.kind not in "fciub":
            raise no_such_dtype(f, x.dtype)
    ys = bind(call, xs)
    return insert(call.result, ys)


for _cls in _ENGINE.classes:
    register_tracer(_cls, _handle)
