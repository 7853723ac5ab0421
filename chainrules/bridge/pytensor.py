"""PyTensor: one `Op` for every operation. Its variables hold no values, so `native=True` changes nothing."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from ..core.authoring.overrides import ignore_derivatives
from ..core.dispatch.interception import register_tracer
from ..core.errors import DifferentiationError, name_of, user_line
from ..core.values.aliases import Arguments, Keywords
from ..core.values.arrays import Spec
from . import needs_extra
from .call import detached, insert
from .host import HostCall, Snapshot
from .operations import Arrays, Derivative, Indices, Operation, Recording, evaluate_compiled, pull_back, push_forward
from .shapes import conform

with needs_extra("pytensor"):
    import pytensor.tensor as pt
    from pytensor.compile import optdb
    from pytensor.gradient import DisconnectedType, disconnected_grad
    from pytensor.graph import Apply, Op, Variable
    from pytensor.graph.rewriting.basic import graph_rewriter
    from pytensor.scalar import ScalarType


def _floats(variables: Arrays) -> Indices:
    return tuple(i for i, x in enumerate(variables) if np.dtype(x.dtype).kind in "fc")


def _connected(tangents: Arrays, variables: Arrays) -> dict[int, Any]:
    return {i: tangents[i] for i in _floats(variables) if not isinstance(tangents[i].type, DisconnectedType)}


class Bridged(Op):
    """Inputs beyond the operation's own are never read. They keep PyTensor from overwriting them before this runs."""

    __props__ = ("operation",)

    def __init__(self, operation: Operation) -> None:
        self.operation = operation

    def __str__(self) -> str:
        return f"Bridged{{{self.operation!r}}}"

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.operation = state["operation"]
        if "pytensor.link.jax.dispatch" in sys.modules:
            _register_with_jax(None)

    def make_node(self, *inputs: Any) -> Any:
        xs = [pt.as_tensor_variable(x) for x in inputs]
        specs = self.operation.specs([Spec(x.type.shape, np.dtype(x.dtype)) for x in xs[: self.operation.arity]])
        return Apply(self, xs, [pt.tensor(dtype=y.dtype.name, shape=y.shape) for y in specs])

    def perform(self, node: Any, inputs: Arrays, storage: Any) -> None:
        op = self.operation
        ys = evaluate_compiled(op, list(map(np.asarray, inputs[: op.arity])))
        for cell, y, variable in zip(storage, ys, node.outputs):
            like = variable.type
            if y.dtype != like.dtype or (y.shape != like.shape and like.shape != (None,) * y.ndim):
                (y,) = conform(op.call.f, [y], [Spec(like.shape, np.dtype(like.dtype))])
            cell[0] = y

    def do_constant_folding(self, fgraph: Any, node: Any) -> bool:
        return not self.operation.gives_ticket or not fgraph.clients[node.outputs[-1]]

    def connection_pattern(self, node: Any) -> list[list[bool]]:
        inputs, outputs = _floats(node.inputs[: self.operation.arity]), _floats(node.outputs)
        return [[i in inputs and k in outputs for k in range(len(node.outputs))] for i in range(len(node.inputs))]

    def _require_real(self, variables: Arrays) -> None:
        if any(x.dtype.startswith("complex") for x in variables):
            raise DifferentiationError(
                f"PyTensor has no derivatives of complex numbers, and {name_of(self.operation.call.f)} takes or "
                f"returns some, at {user_line()}.\nPass the real and imaginary parts as two arrays."
            )

    def _with_ticket(self, inputs: Arrays, outputs: Arrays) -> Arrays:
        return [*inputs, outputs[-1]] if self.operation.gives_ticket else inputs[: self.operation.arity]

    def pullback(self, inputs: Arrays, outputs: Arrays, cotangents: Arrays) -> list[Any]:
        self._require_real([*inputs, *outputs])
        xs = self._with_ticket(inputs, outputs)
        dxs = pull_back(_bind, self.operation, xs, _connected(cotangents, outputs), _floats(xs))
        return [dxs[i] if i in dxs else DisconnectedType()() for i in range(len(inputs))]

    def pushforward(self, inputs: Arrays, outputs: Arrays, tangents: Arrays) -> list[Any]:
        self._require_real([*inputs, *outputs])
        moving = _connected(tangents, inputs[: self.operation.arity])
        dys = push_forward(_bind, self.operation, self._with_ticket(inputs, outputs), moving, _floats(outputs))
        return [dys[k] if k in dys else DisconnectedType()() for k in range(len(outputs))]

    # PyTensor 2, which PyMC 5 needs, knows these two by other names, and marks zeros with None.
    L_op = pullback

    def R_op(self, inputs: Arrays, tangents: Arrays) -> list[Any]:
        given = [DisconnectedType()() if t is None else t for t in tangents]
        found = self.pushforward(inputs, self.make_node(*inputs).outputs, given)
        return [None if isinstance(t.type, DisconnectedType) else t for t in found]


def _bind(op: Operation, xs: Arrays) -> Arrays:
    return Bridged(op)(*xs, return_list=True)


@graph_rewriter
def _narrow(fgraph: Any) -> None:
    """`grad` asks for every input's cotangent. Keep those that are read, and have each call record just those."""
    for node in reversed(fgraph.toposort()):
        if not isinstance(node.op, Bridged) or node not in fgraph.apply_nodes:
            continue
        old, inputs = node.op.operation, list(node.inputs)
        if isinstance(old, Recording):
            readers = [getattr(reader.op, "operation", None) for reader, _ in fgraph.clients[node.outputs[-1]]]
            pulls = [op for op in readers if isinstance(op, Derivative) and op.reverse and op.base is old.call]
            wanted = tuple(sorted({i for op in pulls for i in op.results}))
            new: Operation = old if wanted == old.wanted else Recording(old.call, wanted)
            kept: Any = range(len(node.outputs))
        else:
            new, kept = old.pruned([bool(fgraph.clients[y]) for y in node.outputs])
            if old.takes_ticket and len(inputs) == old.arity and (maker := inputs[old.call.arity].owner):
                inputs += maker.outputs[:-1] if isinstance(maker.op, Bridged) else []  # a pullback may hold these
        if new is not old or len(inputs) > len(node.inputs):
            outputs = Apply(Bridged(new), inputs, [node.outputs[k].type() for k in kept]).outputs
            fgraph.replace_all([(node.outputs[k], y) for k, y in zip(kept, outputs)], reason="chainrules_narrow")


@graph_rewriter
def _register_with_jax(fgraph: Any) -> None:
    """Importing PyTensor's JAX back end changes JAX's settings, so this waits until that back end is asked for."""
    from pytensor.link.jax.dispatch import jax_funcify

    from .jax import bind

    @jax_funcify.register(Bridged)
    def funcify(op: Bridged, node: Any, **kwargs: Any) -> Any:
        def bridged(*xs: Any) -> Any:
            ys = [y.astype(like.dtype) for y, like in zip(bind(op.operation, xs[: op.operation.arity]), node.outputs)]
            return ys[0] if len(ys) == 1 else ys

        return bridged


# After the rewrites that remove dead code, and before those that work in place.
optdb.register("chainrules_narrow", _narrow, "fast_run", "fast_compile", "minimum_compile", position=49.2)
optdb.register("chainrules_jax", _register_with_jax, "jax", position=49.3)


def _handle(f: Any, args: Arguments, kwargs: Keywords) -> Any:
    if f is ignore_derivatives:
        return detached(f.body(*args, **kwargs), Variable, disconnected_grad)
    call = HostCall(f)
    xs = call.take(args, kwargs, Variable, Snapshot)
    for x in xs:
        if not isinstance(x.type, (pt.type.DenseTensorType, ScalarType)):
            raise DifferentiationError(
                f"{name_of(f)} was given a variable of type {x.type}, at {user_line()}.\nPass a dense tensor."
            )
    ys = _bind(call.recording(()), xs)
    return insert(call.result, ys)


register_tracer(Variable, _handle)
