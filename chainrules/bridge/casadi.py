"""CasADi: a `Callback` for every operation, whose derivatives are again such callbacks.

CasADi has only matrices of doubles. A body gets a 1-by-1 matrix as a scalar, and a column as an array of one dimension.
A callback takes and gives each array as one column, in NumPy's order.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..core.values.aliases import Array, NDArray, Value
from . import Bridge, Operation, Spec, needs_extra

with needs_extra("casadi"):
    import casadi
    from casadi import DM, MX, SX, Sparsity

_DOUBLE = np.dtype(float)
_callbacks: list[casadi.Callback] = []
"""A graph doesn't keep its callbacks alive, and nothing tells when it is gone."""


def _floats(specs: Sequence[Spec]) -> tuple[int, ...]:
    return tuple(i for i, x in enumerate(specs) if x.dtype.kind == "f")


class _Callback(casadi.Callback):
    def __init__(self, op: Operation, inputs: Sequence[Spec]) -> None:
        super().__init__()
        self.plain, self.inputs = op, inputs
        self.op = op.recording(_floats(inputs))
        self.outputs = self.op.specs(inputs)
        if any(y.dtype.kind == "c" for y in self.outputs):
            raise op.refusal("returns complex numbers, which CasADi lacks", "Return the real and imaginary parts.")
        self.construct("chainrules", {})
        _callbacks.append(self)

    def get_n_in(self) -> int:
        return len(self.inputs)

    def get_n_out(self) -> int:
        return len(self.outputs)

    def get_sparsity_in(self, i: int) -> Sparsity:
        return Sparsity.dense(self.inputs[i].size)

    def get_sparsity_out(self, k: int) -> Sparsity:
        return Sparsity.dense(self.outputs[k].size)

    def has_jac_sparsity(self, k: int, i: int) -> bool:
        return True

    def get_jac_sparsity(self, k: int, i: int, symmetric: bool) -> Sparsity:
        x, y = self.inputs[i], self.outputs[k]
        if x.dtype.kind != "f" or y.dtype.kind != "f":
            return Sparsity(y.size, x.size)
        shapes = {z.shape for z in (*self.inputs, *self.outputs) if z.dtype.kind == "f"} - {()}  # none is broadcast
        is_diagonal = shapes == {x.shape} == {y.shape} and self.plain.is_elementwise(self.inputs)
        return Sparsity.diag(x.size) if is_diagonal else Sparsity.dense(y.size, x.size)

    def has_eval_buffer(self) -> bool:
        return True

    def eval_buffer(self, inputs: Sequence[memoryview | None], results: Sequence[memoryview | None]) -> int:
        """There is no buffer for an input that is zero, nor for a result that nobody reads."""
        xs = [_array(buffer, x) for buffer, x in zip(inputs, self.inputs)]
        used = [buffer is not None for buffer in results]
        if any(used):
            op, kept = self.op.pruned(used) if self.op is self.plain or used[-1] else (self.plain, range(len(used) - 1))
            for k, y in zip(kept, op.evaluate_compiled(xs, [self.outputs[k] for k in kept])):
                if (buffer := results[k]) is not None:
                    np.frombuffer(buffer, float)[:] = y.ravel()
        return 0

    def has_forward(self, count: int) -> bool:
        return True

    has_reverse = has_forward

    def get_forward(self, count: int, *naming: Value) -> casadi.Function:
        return self._derivative(False, count, *naming)

    def get_reverse(self, count: int, *naming: Value) -> casadi.Function:
        return self._derivative(True, count, *naming)

    def _derivative(self, reverse: bool, count: int, name: str, *naming: Value) -> casadi.Function:
        """From the inputs, the results and `count` directions side by side, to as many derivatives."""
        given, found = (self.outputs, self.inputs) if reverse else (self.inputs, self.outputs)
        xs, ys = ([MX.sym("x", x.size) for x in side] for side in (self.inputs, self.outputs))
        seeds = [MX.sym("seed", x.size, count) for x in given]
        specs = {id(x): spec for x, spec in zip((*xs, *ys, *seeds), (*self.inputs, *self.outputs, *given))}

        def bind(op: Operation, inputs: Sequence[MX]) -> Sequence[MX]:
            rows = [any(x is seed for seed in seeds) and count > 1 for x in inputs]
            types = [specs[id(x)] for x in inputs]
            types = [Spec((count, *x.shape), x.dtype) if has_rows else x for x, has_rows in zip(types, rows)]
            return _call(op.mapped(count, rows) if count > 1 else op, list(map(casadi.vec, inputs)), types)[0]

        derive = self.op.pull_back if reverse else self.op.push_forward
        parts = derive(bind, xs, ys, {i: seeds[i] for i in _floats(given)}, _floats(found))
        results = [parts[i].reshape((x.size, count)) if i in parts else MX(x.size, count) for i, x in enumerate(found)]
        input_names, output_names, options = naming
        # Inlined, so that the callback learns which results are read.
        options = {**options, "always_inline": True}
        return casadi.Function(name, [*xs, *ys, *seeds], results, input_names, output_names, options)


def _array(buffer: memoryview | None, spec: Spec) -> NDArray:
    flat = np.zeros(spec.size) if buffer is None else np.frombuffer(buffer, float)
    return flat.reshape(spec.shape).astype(spec.dtype, copy=False)


def _call(op: Operation, columns: Sequence[MX], inputs: Sequence[Spec]) -> tuple[list[MX], list[Spec]]:
    callback = _Callback(op, inputs)
    count = len(callback.outputs) - (callback.op.gives_residuals and not op.gives_residuals)
    return callback.call(list(columns))[:count], callback.outputs[:count]


def _spec(x: Array) -> Spec:
    return Spec(x.shape if x.shape[1] != 1 else () if x.shape[0] == 1 else x.shape[:1], _DOUBLE)


class _CasADi(Bridge):
    arrays, compiles = (MX, SX, DM), True

    def adopt(self, op: Operation, x: Array) -> Array:
        if isinstance(x, SX):
            raise op.refusal("is a call to Python, which an SX expression can't hold", "Build the expression with MX.")
        return x

    def bind(self, op: Operation, xs: Sequence[Array]) -> list[Array]:
        inputs = list(map(_spec, xs))
        if all(isinstance(x, DM) for x in xs):
            specs = op.evaluate([x.full().reshape(spec.shape) for x, spec in zip(xs, inputs)])
            ys = [DM(y.astype(float, casting="same_kind").ravel()) for y in specs]
        else:
            ys, specs = _call(op, [casadi.vec(casadi.densify(MX(x)).T) for x in xs], inputs)
        if any(len(y.shape) > 2 for y in specs):
            raise op.refusal("returns an array of over two dimensions, which CasADi lacks", "Reshape it to a matrix.")
        return [y.reshape(spec.shape[::-1]).T if len(spec.shape) == 2 else y for y, spec in zip(ys, specs)]

    def detach(self, x: Array) -> Array:
        return x if isinstance(x, DM) else casadi.stop_diff(x, 1)


_CasADi().register()
