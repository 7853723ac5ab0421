"""What the author of a bridge defines, and the way from a call on the engine's values to `bind`."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CodeType
from typing import Any

from ...core.authoring.overrides import ignore_derivatives
from ...core.dispatch.interception import ATOMS, register_tracer
from ...core.dispatch.lookup import find
from ...core.dispatch.primitive import Primitive, hidden_tracer_error
from ...core.dispatch.registration import named_classes
from ...core.dispatch.registry import registry_in_force, rule_watchers
from ...core.dispatch.rule import FORWARD, REVERSE, Rule
from ...core.errors import DifferentiationError, RuleError, name_of, running_code, user_line
from ...core.values.aliases import Arguments, Array, Function, Keywords, Value
from ...core.values.parameters import by_position
from ...core.values.trees import search
from ...tracing.templates import insert
from .call import detached
from .host import HostCall
from .operations import Arrays, Operation

_called: dict[Bridge, weakref.WeakSet[Primitive[..., Any]]] = {}
"""The primitives that each engine has called."""


@contextmanager
def needs_extra(name: str) -> Iterator[None]:
    """Wraps the imports of a shipped bridge, to say what to install if its engine is missing or too old."""
    try:
        yield
    except ImportError as error:
        raise ImportError(
            f'the bridge to {name} needs a recent version of it ({error}).\nRun: pip install "chainrules[{name}]"'
        ) from error


@functools.cache
def _defined_in(code: CodeType) -> frozenset[int]:
    """The ids of the code of the functions that `code` defines, at any depth."""
    inner = [x for x in code.co_consts if isinstance(x, CodeType)]
    return frozenset(map(id, inner)).union(*map(_defined_in, inner))


class Bridge:
    """Makes each `@primitive` one differentiable operation of an engine that keeps its own derivatives.

    Define `arrays`, `bind` and `detach`, and call `register` on an instance. The rest is optional.

    Attributes:
        arrays: the classes of the engine's values.
        compiles: whether operations may run long after the call, and many times. Constants are then copied once.
        narrows: whether results get no more precision than the widest input, as those of the engine's own functions.
        tracks: a method that says whether the engine follows the derivative of one of its values. Define it if NumPy
            reads such a value in silence: a body that finds one in its closure is then refused.
        carry: a method that gives a large NumPy constant's bytes as an array of the engine, or None. Define it if the
            engine caches operations, which would keep the constants of every call alive.
        checkpoint: the engine's Python function that makes a checkpoint, if only the call stack shows that one is at
            work. Otherwise define `is_recomputing`.
    """

    arrays: tuple[type, ...]
    compiles = False
    narrows = True
    tracks: Callable[..., bool] | None = None
    carry: Callable[..., Array | None] | None = None
    checkpoint: Function | None = None

    def bind(self, op: Operation, xs: Arrays) -> Arrays:
        """Apply `op` to the engine's values, with `op.pull_back` and `op.push_forward` as its derivatives.

        Return a value for each result. A mode that the engine can't serve must raise.
        """
        raise NotImplementedError

    def detach(self, x: Array) -> Array:
        """`x` as a constant, for `ignore_derivatives`."""
        raise NotImplementedError

    def adopt(self, op: Operation, x: Array) -> Array:
        """One of the engine's values among the arguments, as `bind` is to get it. It may raise `op.refusal`."""
        return x

    def example(self, x: Array) -> Array:
        """A value of the class by which users know `x`, and for which they would register a rule."""
        return x

    def context(self, native: bool, xs: Arrays) -> Value:
        """Whatever state of the engine is to be kept from a call on `xs`. It becomes `op.context`."""
        return None

    def may_differentiate(self) -> bool:
        """False while the engine's derivatives are switched off. Constants then need no protection."""
        return True

    def is_recomputing(self) -> bool:
        """Whether a checkpoint may be running its forward pass again. A body must then repeat its result."""
        if self.checkpoint is None:
            return False
        # A graph's callback runs on another thread than the checkpoint that waits for it.
        return not _defined_in(self.checkpoint.__code__).isdisjoint(map(id, running_code()))

    def forget_compiled(self) -> None:
        """Called when a rule is registered that code which the engine has compiled and cached would not follow."""

    def register(self) -> None:
        """Have every `@primitive` that is given one of the `arrays`, even inside a struct, call `handle`."""
        for cls in self.arrays:
            register_tracer(cls, self.handle)
        _called[self] = weakref.WeakSet()
        rule_watchers.append(self._note_rule)

    def _note_rule(self, rule: Rule) -> None:
        """A call that runs in NumPy looks its rule up each time. For any other, compiled code holds the rule."""
        f = rule.function
        if isinstance(f, Primitive) and f in _called.get(self, ()) and (f.native or self._is_own(rule)):
            self.forget_compiled()

    def handle(self, f: Function, args: Arguments, kwargs: Keywords) -> Value:
        """The result of a call of the primitive `f` that has the engine's values among its arguments."""
        assert isinstance(f, Primitive)
        if f is ignore_derivatives:
            return detached(f.body(*args, **kwargs), self.arrays, self.detach)
        if kwargs:
            args, kwargs = by_position(f, args, kwargs)
        if self._has_own_rule(f, args, kwargs) or f.native:
            return self.call_natively(f, args, kwargs)
        return self.call_in_numpy(f, args, kwargs)

    def refusal(self, f: Function, problem: str, fix: str) -> DifferentiationError:
        """`Operation.refusal`, for a `handle` that has no operation yet."""
        return DifferentiationError(f"{name_of(f)} {problem}, at {user_line()}.\n{fix}")

    def examples(self, args: Arguments) -> Arguments:
        return tuple([self.example(x) if isinstance(x, self.arrays) else x for x in args])

    def _has_own_rule(self, f: Primitive[..., Any], args: Arguments, kwargs: Keywords) -> bool:
        registry = registry_in_force()
        has_any = registry.cache.get((self, f))
        if has_any is None:
            tables = [
                layer.rules.get((f.function, side), {}) for layer in registry.layers for side in (REVERSE, FORWARD)
            ]
            has_any = any(self._is_own(rule) for table in tables for rule in list(table.values()))
            registry.remember((self, f), has_any)
            _called[self].add(f)
        match = find(REVERSE, f, self.examples(args), kwargs) if has_any else None
        return match is not None and self._is_own(match.rule)

    def _is_own(self, rule: Rule) -> bool:
        return any(issubclass(cls, self.arrays) for cls in named_classes(rule.types))

    def call_natively(self, f: Primitive[..., Any], args: Arguments, kwargs: Keywords) -> Value:
        if self._has_own_rule(f, args, kwargs):
            raise RuleError(
                f"{name_of(f)} has a rule for this engine's own values, on which no rule can run, at {user_line()}.\n"
                "Register it for np.ndarray, or with no types."
            )
        return self.call_in_numpy(f, args, kwargs)

    def call_in_numpy(self, f: Primitive[..., Any], args: Arguments, kwargs: Keywords) -> Value:
        call = HostCall(f, self)
        if self.tracks is not None and any(self.tracks(x) for x in search(f.body, ATOMS) if isinstance(x, self.arrays)):
            raise hidden_tracer_error(f)
        ys = self.bind(call, call.close_over(args, kwargs))
        return insert(call.result, ys)
