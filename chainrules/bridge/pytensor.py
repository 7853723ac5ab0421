"""PyTensor: one `Op` for every operation. Its variables hold no values, so `native=True` changes nothing."""

from __future__ import annotations

import sys
from collections.abc import Hashable, Sequence

import numpy as np

from ..core.values.aliases import Array, Function, Value
from . import Bridge, Operation, Spec, needs_extra

with needs_extra("pytensor"):
    import pytensor.tensor as pt
    from pytensor.compile import optdb
    from pytensor.gradient import DisconnectedType, disconnected_grad
    from pytensor.graph import Apply, FunctionGraph, Op, Variable
    from pytensor.graph.rewriting.basic import graph_rewriter
    from pytensor.scalar import ScalarType


def _floats(variables: Sequence[Variable]) -> tuple[int, ...]:
    return tuple(i for i, x in enumerate(variables) if np.dtype(x.dtype).kind in "fc")


def _connected(tangents: Sequence[Variable], variables: Sequence[Variable]) -> dict[int, Variable]:
    return {i: tangents[i] for i in _floats(variables) if not isinstance(tangents[i].type, DisconnectedType)}


def _specs(variables: Sequence[Variable]) -> list[Spec]:
    return [Spec(x.type.shape, x.type.numpy_dtype) for x in variables]


class Bridged(Op):
    __props__ = ("identity",)

    def __init__(self, operation: Operation) -> None:
        self.operation = operation

    @property
    def identity(self) -> Hashable:
        return self.operation.identity

    def __str__(self) -> str:
        return f"Bridged{{{self.operation!r}}}"

    def __setstate__(self, state: dict[str, Operation]) -> None:
        self.operation = state["operation"]
        if "pytensor.link.jax.dispatch" in sys.modules:
            _register_with_jax(None)

    def make_node(self, *inputs: Value) -> Apply:
        xs = [pt.as_tensor_variable(x) for x in inputs]
        specs = self.operation.specs(_specs(xs))
        return Apply(self, xs, [pt.tensor(dtype=y.dtype.name, shape=y.shape) for y in specs])

    def perform(self, node: Apply, inputs: Sequence[Array], storage: list[list[Array]]) -> None:
        op = self.operation
        ys = op.evaluate_compiled(list(map(np.asarray, inputs)), _specs(node.outputs))
        for cell, y in zip(storage, ys):
            cell[0] = y
        if op.gives_residuals and hasattr(node.tag, "is_checked"):
            ys[-1][...] = 0

    def debug_perform(self, node: Apply, inputs: Sequence[Array], storage: list[list[Array]]) -> None:
        """DebugMode runs a node in many ways and wants the same results, so it gets a key that opens nothing."""
        node.tag.is_checked = True
        self.perform(node, inputs, storage)

    def do_constant_folding(self, fgraph: FunctionGraph, node: Apply) -> bool:
        return not self.operation.gives_residuals or not fgraph.clients[node.outputs[-1]]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        inputs, outputs = _floats(node.inputs), _floats(node.outputs)
        return [[i in inputs and k in outputs for k in range(len(node.outputs))] for i in range(len(node.inputs))]

    def _require_real(self, variables: Sequence[Variable]) -> None:
        if any(x.dtype.startswith("complex") for x in variables):
            raise self.operation.refusal(
                "takes or returns complex numbers, of which PyTensor has no derivatives",
                "Pass the real and imaginary parts as two arrays.",
            )

    def pullback(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable], cotangents: Sequence[Variable]
    ) -> list[Variable]:
        self._require_real([*inputs, *outputs])
        op = self.operation
        dxs = op.pull_back(_bind, inputs, outputs, _connected(cotangents, outputs), _floats(inputs))
        return [dxs[i] if i in dxs else DisconnectedType()() for i in range(len(inputs))]

    def pushforward(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable], tangents: Sequence[Variable]
    ) -> list[Variable]:
        self._require_real([*inputs, *outputs])
        moving = _connected(tangents, inputs)
        dys = self.operation.push_forward(_bind, inputs, outputs, moving, _floats(outputs))
        return [dys[k] if k in dys else DisconnectedType()() for k in range(len(outputs))]

    # PyTensor 2, which PyMC 5 needs, knows these two by other names, and marks zeros with None.
    L_op = pullback

    def R_op(self, inputs: Sequence[Variable], tangents: Sequence[Variable]) -> list[Variable]:
        given = [DisconnectedType()() if t is None else t for t in tangents]
        found = self.pushforward(inputs, self.make_node(*inputs).outputs, given)
        return [None if isinstance(t.type, DisconnectedType) else t for t in found]


def _bind(op: Operation, xs: Sequence[Variable]) -> Sequence[Variable]:
    return Bridged(op)(*xs, return_list=True)


@graph_rewriter
def _narrow(fgraph: FunctionGraph) -> None:
    """`grad` asks for every input's cotangent. Keep those that are read, and have each call record just those."""
    for node in reversed(fgraph.toposort()):
        if not isinstance(node.op, Bridged) or node not in fgraph.apply_nodes:
            continue
        old = node.op.operation
        if old.gives_residuals:
            readers = [getattr(reader.op, "operation", None) for reader, _ in fgraph.clients[node.outputs[-1]]]
            new = old.recording(tuple(sorted({i for op in readers if op and op.pulls_back(old) for i in op.pulls_to})))
            kept: Sequence[int] = range(len(node.outputs))
        else:
            new, kept = old.pruned([bool(fgraph.clients[y]) for y in node.outputs])
        if new.identity != old.identity:
            outputs = Apply(Bridged(new), node.inputs, [node.outputs[k].type() for k in kept]).outputs
            fgraph.replace_all([(node.outputs[k], y) for k, y in zip(kept, outputs)], reason="chainrules_narrow")


@graph_rewriter
def _register_with_jax(fgraph: FunctionGraph) -> None:
    """Importing PyTensor's JAX back end changes JAX's settings, so this waits until that back end is asked for."""
    from pytensor.link.jax.dispatch import jax_funcify

    from .jax.primitive import bind

    @jax_funcify.register(Bridged)
    def funcify(op: Bridged, node: Apply, **kwargs: Value) -> Function:
        def bridged(*xs: Array) -> Value:
            ys = [y.astype(like.dtype) for y, like in zip(bind(op.operation, xs), node.outputs)]
            return ys[0] if len(ys) == 1 else ys

        return bridged


# After the rewrites that remove dead code, and before those that work in place.
optdb.register("chainrules_narrow", _narrow, "fast_run", "fast_compile", "minimum_compile", position=49.2)
optdb.register("chainrules_jax", _register_with_jax, "jax", position=49.3)


class _PyTensor(Bridge):
    arrays, compiles, detach = (Variable,), True, staticmethod(disconnected_grad)

    def adopt(self, op: Operation, x: Variable) -> Variable:
        if not isinstance(x.type, (pt.type.DenseTensorType, ScalarType)):
            raise op.refusal(f"was given a variable of type {x.type}", "Pass a dense tensor.")
        return x

    def bind(self, op: Operation, xs: Sequence[Variable]) -> Sequence[Variable]:
        return _bind(op.recording(()), xs)


_PyTensor().register()
