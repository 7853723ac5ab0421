"""An operation on tensors that hold numbers."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual
from torch.func import debug_unwrap
from torch.overrides import TorchFunctionMode

from ...core import map_leaves
from ...core.values.aliases import Arguments, Function, Keywords, NDArray, Value
from .. import Operation, Spec


class TensorLog(TorchFunctionMode):
    """Notes the tensors that a native body reads.

    One that is tracked, but is no argument, has its derivative silently dropped by torch.func and by forward mode.
    """

    def __init__(self) -> None:
        super().__init__()
        self.seen: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()

    def _note(self, path: object, x: Value) -> Value:
        if isinstance(x, Tensor) and is_float(x):
            self.seen[id(x)] = x
        return x

    def __torch_function__(self, f: Function, types: object, args: Arguments = (), kwargs: Keywords = {}) -> Value:  # noqa: B006
        map_leaves(self._note, (args, kwargs))
        return f(*args, **(kwargs or {}))


class Modes(NamedTuple):
    """PyTorch's state at a call. A backward pass has another, and may run on another thread."""

    grad: bool
    autocast: Sequence[tuple[str, bool, torch.dtype]] = ()
    device: torch.device | None = None
    log: TensorLog | None = None


def is_float(x: Tensor) -> bool:
    return x.is_floating_point() or x.is_complex()


def is_tracked(x: Tensor) -> bool:
    """Whether any differentiation in progress follows `x`."""
    x = x.view_as(x) if x.layout is torch.strided else x.clone()  # this sheds the levels of torch.func that have ended
    while not x.requires_grad and not has_tangent(x):
        if (inner := debug_unwrap(x, recurse=False)) is x:
            return False
        x = inner
    return True


def has_tangent(x: Tensor) -> bool:
    try:
        return unpack_dual(x).tangent is not None
    except RuntimeError:  # a sparse tensor, or the kernel of an operator, which runs below forward mode
        return False


def to_numpy(op: Operation, xs: Sequence[Tensor]) -> list[NDArray]:
    try:
        return list(map(Tensor.numpy, xs))
    except (TypeError, RuntimeError):  # on a GPU, say, or a lazy conjugate
        arrays = []
    for x in xs:
        try:
            arrays.append(x.numpy(force=True))
        except (TypeError, RuntimeError) as error:
            if "ScalarType" in str(error):
                raise op.dtype_error(x.dtype) from None
            raise op.refusal(
                f"runs in NumPy, and was given a tensor whose values can't be read (device {x.device}, layout "
                f"{x.layout}: {error})",
                "Pass dense tensors, or use native=True. In place of vectorize=True and is_grads_batched=True, use "
                "torch.func.",
            ) from error
    return arrays


def devices_of_results(op: Operation, xs: Sequence[Tensor], count: int) -> list[torch.device]:
    device = next((x.device for x in xs if not x.is_cpu), xs[0].device)
    return [xs[i].device for i in op.pulls_to] or [device] * count


def evaluate(op: Operation, xs: Sequence[Tensor], specs: Sequence[Spec] | None = None) -> list[Tensor]:
    """The results, which must fit the `specs` of a captured graph. A key keeps its residuals alive as a tensor too."""
    modes: Modes = op.context
    own = [x.detach().clone() for x in xs] if op.native else to_numpy(op, xs)
    switches = modes.grad and (op.native or not op.is_derivative) and not torch.is_grad_enabled()
    # With grad mode on, a parameter that is hidden in the body's closure shows in the result, or refuses NumPy.
    if switches:
        torch.set_grad_enabled(True)
    try:
        if op.native:
            return _natively(op, own, None if op.is_derivative else modes.log)
        ys = list(map(torch.from_numpy, op.evaluate(own) if specs is None else op.evaluate_compiled(own, specs)))
    except RuntimeError as error:
        if "numpy() on Tensor that requires grad" in str(error):
            raise op.hidden_value_error() from error
        raise
    finally:
        if switches:
            torch.set_grad_enabled(False)
    for x in xs:
        if not x.is_cpu:
            count = len(ys) - op.gives_residuals
            return [*map(Tensor.to, ys[:count], devices_of_results(op, xs, count)), *ys[count:]]
    return ys


def _natively(op: Operation, xs: Sequence[Tensor], log: TensorLog | None) -> list[Tensor]:
    with log or contextlib.nullcontext():
        ys = op.evaluate(xs)
    if not op.is_derivative and any(isinstance(y, Tensor) and y.requires_grad for y in ys):
        raise op.hidden_value_error()
    # Were they not detached, the graph would hold the pullback, which holds the graph.
    return [y.detach() if isinstance(y, Tensor) else torch.from_numpy(y) for y in ys]
