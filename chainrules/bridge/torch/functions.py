"""One `autograd.Function` for every operation, and one operator that stands for it in a captured graph."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.func import debug_unwrap
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.overrides import has_torch_function

from ...core import DifferentiationError
from ...core.values.aliases import Function, Value
from .. import Operation, Spec
from .tensors import devices_of_results, evaluate, has_tangent, is_float

Tensors = Sequence[Tensor]
Context = Any
"""The `ctx` of a Function, which has whatever attributes it is given."""


def uncompiled(f: Function) -> Function:
    """Keep torch.compile from translating `f`. Disabling it imports it, which is slow, so wait until it is loaded."""
    disabled: list[Function] = []

    def run(*args: Value) -> Value:
        if not disabled:
            if "torch._dynamo" not in sys.modules:
                return f(*args)
            disabled.append(torch.compiler.disable(f))
        return disabled[0](*args)

    return run


class Bridged(torch.autograd.Function):
    """Any operation. Its first input is the `Operation`, and the others are tensors."""

    @staticmethod
    def forward(*inputs: Value) -> tuple[Tensor, ...]:
        return tuple(_compute(inputs[0], inputs[1:]))

    @staticmethod
    def setup_context(ctx: Context, inputs: Sequence[Value], output: Tensors) -> None:
        op = ctx.op = inputs[0]
        ctx.set_materialize_grads(False)
        # The residuals are freed with their key. A native pullback may hold the results, so a write must be noticed.
        ctx.save_for_backward(*inputs[1:], *(() if not op.gives_residuals else output if op.native else output[-1:]))
        ctx.save_for_forward(*inputs[1:], *output)

    @staticmethod
    @uncompiled
    def backward(ctx: Context, *dys: Tensor | None) -> tuple[Tensor | None, ...]:
        op, saved = ctx.op, ctx.saved_tensors
        cotangents = {k: dy for k, dy in enumerate(dys) if dy is not None and is_float(dy)}
        wanted = tuple([i for i, need in enumerate(ctx.needs_input_grad[1:]) if need])
        return None, *map(op.pull_back(_bind_pullback, saved, saved, cotangents, wanted).get, range(op.arity))

    @staticmethod
    def jvp(ctx: Context, _: None, *dxs: Tensor | None) -> tuple[Tensor | None, ...]:
        # PyTorch hides from an outer forward mode whatever is computed here, unless it is done by a Function.
        xs, ys = ctx.saved_tensors[: len(dxs)], ctx.saved_tensors[len(dxs) :]
        tangents = {i: dx for i, dx in enumerate(dxs) if dx is not None and is_float(xs[i])}
        floats = tuple(k for k, y in enumerate(ys) if is_float(y))
        return tuple(map(ctx.op.push_forward(bind, xs, ys, tangents, floats).get, range(len(ys))))

    @staticmethod
    def vmap(info: Value, dims: Sequence[int | None], op: Operation, *xs: Tensor) -> tuple[Tensors, tuple[int, ...]]:
        mapped = op.mapped(info.batch_size, [dim is not None for dim in dims[1:]])
        ys = bind(mapped, [x if dim is None else x.movedim(dim, 0) for x, dim in zip(xs, dims[1:])])
        return tuple(ys), (0,) * len(ys)


class Quick(torch.autograd.Function):
    """`Bridged` at half the cost, without `setup_context`. torch.func refuses that before it starts."""

    @staticmethod
    def forward(ctx: Context, op: Operation, *xs: Tensor) -> tuple[Tensor, ...]:
        ys = tuple(_compute(op, xs))
        Bridged.setup_context(ctx, (op, *xs), ys)
        return ys

    backward, jvp = staticmethod(Bridged.backward), staticmethod(Bridged.jvp)


def bind(op: Operation, xs: Tensors) -> Tensors:
    if has_torch_function(xs) and torch.compiler.is_exporting() and not op.is_derivative:
        return _in_graph(op, xs)  # the program gets no recording: it may never be differentiated
    return _apply(op, xs)


def _apply(op: Operation, xs: Tensors) -> Tensors:
    wanted = tuple([i for i, x in enumerate(xs) if x.requires_grad]) if torch.is_grad_enabled() else ()
    is_staged = op.native and (_is_captured(list(map(debug_unwrap, xs))) or torch.jit.is_tracing())
    recording = op if is_staged else op.recording(wanted)
    try:
        ys = Quick.apply(recording, *xs)
    except RuntimeError as error:  # there is no other way to ask whether torch.func is at work
        if "must override the setup_context" not in str(error):
            raise
        ys = None
    ys = Bridged.apply(recording, *xs) if ys is None else ys
    return ys[:-1] if recording.gives_residuals and not op.gives_residuals else ys


def _bind_pullback(op: Operation, xs: Tensors) -> Tensors:
    """`bind`, with no Function if nothing differentiates or maps the backward pass."""
    if torch.is_grad_enabled():
        return bind(op, xs)
    for x in xs:
        if debug_unwrap(x, recurse=False) is not x or has_tangent(x):
            return bind(op, xs)
    return _compute(op, xs)


def _is_captured(xs: Tensors) -> bool:
    for x in xs:
        if type(x) is not Tensor and type(x).__module__.startswith("torch._subclasses"):  # fake or functional
            return True
    return has_torch_function(xs) and get_proxy_mode() is not None


def _compute(op: Operation, xs: Tensors) -> Tensors:
    """A capture sees only PyTorch's own operators, and would take anything else for a constant.

    Native code goes in as it is, unless that would lose its rule: only torch.compile captures the backward pass too.
    """
    if not _is_captured(xs):
        return evaluate(op, xs)
    if op.native and (op.is_derivative or (torch.compiler.is_compiling() and not torch.compiler.is_exporting())):
        return [y.clone() for y in op.stage([x.clone() for x in xs])]
    return _in_graph(op, xs)


# torch.library.custom_op would do for reverse mode, but gives zeros in forward mode.

_captured: dict[str, Operation] = {}
"""A graph holds only the name of an operation, and nothing tells when the graph is gone."""
_names: dict[Operation, str] = {}
_library = torch.library.Library("chainrules", "DEF")
_library.define("call(str name, Tensor[] inputs) -> Tensor[]")
_operator = torch.ops.chainrules.call.default


def _in_graph(op: Operation, xs: Tensors) -> Tensors:
    if op not in _names:
        _names[op] = f"{op!r} #{os.urandom(8).hex()}"
        _captured[_names[op]] = op
    return _operator(_names[op], list(xs))


def _named(name: str) -> Operation:
    if name not in _captured:
        raise DifferentiationError(
            f"this graph calls {name.rpartition(' #')[0]}, a Python function of the process that captured it.\n"
            "Capture the graph again in this process."
        )
    return _captured[name]


def _specs(op: Operation, xs: Tensors) -> list[Spec]:
    """A symbolic length becomes a fixed one, so a graph is compiled again for each shape."""
    return op.specs([Spec(tuple(map(int, x.shape)), _numpy_dtype(op, x.dtype)) for x in xs])


def _numpy_dtype(op: Operation, dtype: torch.dtype) -> np.dtype[Any]:
    name = str(dtype).removeprefix("torch.")
    if name not in np.sctypeDict or np.dtype(name).isbuiltin == 2:
        raise op.dtype_error(dtype)
    return np.dtype(name)


def _run_in_graph(name: str, xs: Tensors) -> list[Tensor]:
    op = _named(name)
    return [y.contiguous() for y in evaluate(op, xs, None if op.native else _specs(op, xs))]


def _fake(name: str, xs: Tensors) -> list[Tensor]:
    op = _named(name)
    if not op.native:
        specs = _specs(op, xs)
        devices = [*devices_of_results(op, xs, len(specs) - op.gives_residuals), "cpu"]
        return [torch.empty(y.shape, dtype=getattr(torch, y.dtype.name), device=d) for y, d in zip(specs, devices)]
    return [y.new_empty(y.shape) for y in op.stage([x.detach().clone() for x in xs])]


def _differentiate(keys: torch.DispatchKeySet, name: str, xs: Tensors) -> list[Tensor]:
    if any((x.requires_grad and torch.is_grad_enabled()) or has_tangent(x) for x in xs):
        return list(_apply(_named(name), xs))
    for done in ("PythonDispatcher", "PreDispatch", "PythonTLSSnapshot", "AutogradFunctionality"):
        keys = keys.remove(getattr(torch.DispatchKey, done))
    return _operator.redispatch(keys, name, xs)


_library.impl("call", uncompiled(_run_in_graph), "CompositeExplicitAutograd")
_library.impl("call", _differentiate, "Autograd", with_keyset=True)
_library.impl("call", lambda name, xs: list(_apply(_named(name), xs)), "FuncTorchDynamicLayerFrontMode")
torch.library.register_fake(_operator, _fake, lib=_library)
