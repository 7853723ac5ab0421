"""The bridge to PyTorch, and what native code needs of it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterator, Sequence

import torch
from torch import Tensor
from torch.func import debug_unwrap
from torch.utils.module_tracker import ModuleTracker

from ...core import register_tracer
from ...core.values.aliases import Arguments, Array, Function, Keywords, NDArray, Value
from .. import NativeBridge, Operation
from .functions import bind, uncompiled
from .tensors import Modes, TensorLog, has_tangent, is_tracked

Tensors = Sequence[Tensor]
Flat = Callable[[Tensors], list[Tensor]]
_PASSES = ModuleTracker()
_PLAIN = Modes(False), Modes(True)


class _Torch(NativeBridge):
    arrays, xp, detach = (Tensor,), torch, staticmethod(Tensor.detach)
    may_differentiate = staticmethod(torch.is_grad_enabled)
    handle = uncompiled(NativeBridge.handle)

    def bind(self, op: Operation, xs: Tensors) -> Tensors:
        ys = bind(op, xs)
        log = op.context.log
        if log is not None and any(map(is_tracked, list(log.seen.values()))):
            raise op.hidden_value_error()
        return ys

    def context(self, native: bool, xs: Tensors) -> Modes:
        grad = torch.is_grad_enabled()
        if not native:
            return _PLAIN[grad]
        kinds = filter(torch.amp.is_autocast_available, {"cpu", *(x.device.type for x in xs)})
        autocast = [(kind, torch.is_autocast_enabled(kind), torch.get_autocast_dtype(kind)) for kind in kinds]
        probe = xs[0].detach()
        is_transformed = debug_unwrap(probe) is not probe or any(map(has_tangent, xs))
        return Modes(grad, autocast, torch.get_default_device(), TensorLog() if is_transformed else None)

    @contextlib.contextmanager
    def resumed(self, context: Modes) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for kind, enabled, dtype in context.autocast:
                if enabled or torch.is_autocast_enabled(kind):
                    stack.enter_context(torch.autocast(kind, dtype, enabled))
            if context.device is not None and context.device != torch.get_default_device():
                stack.enter_context(context.device)
            yield

    def is_recomputing(self) -> bool:
        return _PASSES.is_bw

    def forget_compiled(self) -> None:
        torch.compiler.reset()

    def kind(self, x: Tensor) -> str:
        return "f" if x.is_floating_point() else "c" if x.is_complex() else "i"

    def cast(self, x: Array, like: Tensor) -> Tensor:
        return x.to(like) if self.owns(x) else torch.tensor(x, dtype=like.dtype, device=like.device)

    def numbers(self, x: Tensor) -> NDArray | None:
        inner = debug_unwrap(x)
        if type(inner) is not Tensor or inner.is_meta or inner.layout is not torch.strided or inner.shape != x.shape:
            return None
        try:
            return inner.numpy(force=True)
        except (TypeError, RuntimeError):  # a dtype that NumPy lacks, or a level of torch.func that hides the memory
            return None

    def vjp(
        self, f: Callable[[Tensors], tuple[list[Tensor], Tensors]], xs: Tensors
    ) -> tuple[list[Tensor], Flat, Tensors]:
        ys, pullback, others = torch.func.vjp(f, list(xs), has_aux=True)
        return ys, lambda dys: pullback(dys)[0], others

    def vmap(self, f: Flat, batched: tuple[bool, ...], xs: Tensors, size: int, axis_name: Hashable) -> list[Tensor]:
        return torch.vmap(lambda *row: f(row), tuple(0 if b else None for b in batched))(*xs)


def _refuse_proxy(f: Function, args: Arguments, kwargs: Keywords) -> Value:
    raise BRIDGE.refusal(
        f,
        "would lose its rule, as torch.fx traces its body",
        "Keep the call whole: name the function in torch.fx.wrap, or make its module a leaf.",
    )


BRIDGE = _Torch()
BRIDGE.register()
register_tracer(torch.fx.Proxy, _refuse_proxy)
