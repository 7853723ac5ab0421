"""One differentiation in progress. It finds the rule for each call; its subclasses decide what to do with it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..core.arrays import acts_differently, as_numbers, cast, dtype_of, holds_objects, is_array, is_inexact, plain
from ..core.composite import CompositeRule
from ..core.compute_guard import allow_computing, forbid_computing
from ..core.constant import ConstantRule
from ..core.errors import DifferentiationError, TracerError, name_of, user_line
from ..core.interception import traced_in
from ..core.lazy import DASK, chunked_like, holds_lazy, is_lazy, without_unread_data
from ..core.linear import LinearRule
from ..core.lookup import find
from ..core.parameters import Arguments, Keywords, by_position
from ..core.primitive import Primitive, hidden_tracer_error
from ..core.registry import current_registry
from ..core.rule import Match
from ..core.scalar import ScalarRule
from ..core.spelling import Function
from ..core.staying_lazy import StayingLazy
from ..core.tracer import Tracer
from ..core.trees import leaves, map_leaves
from .attributes import array_class
from .constants import Guard
from .debugging import is_debugging
from .hidden_floats import require_known
from .inputs import Inputs, private_copy
from .reporting import no_rule
from .running import running, running_traces
from .sharing import independent, memory_of, overlap
from .traced import Traced, TracedComplex, TracedScalar
from .traced_array import TracedArray, View

_CLASSES: dict[type, type[Traced]] = {
    **dict.fromkeys((np.ndarray, TracedArray), TracedArray),
    **dict.fromkeys((float, np.float64, np.float32, TracedScalar), TracedScalar),
    **dict.fromkeys((complex, np.complex128, np.complex64, TracedComplex), TracedComplex),
}


def for_recording(tangent: Any) -> Any:
    """A seed in the form that `compile` needs while it records: a plain array can't take a recorded index."""
    for trace in running_traces():
        if not trace.direction and trace.live:
            return trace.lift(tangent)
    return tangent


def note_subclass(cls: type[Traced]) -> None:
    """Let values of this subclass of a traced class take the same short ways into a differentiation."""
    _CLASSES[cls] = next(base for base in (TracedArray, TracedScalar, TracedComplex) if issubclass(cls, base))


class Trace:
    """Subclasses define `derive` and `write`. They may also offer quick ways through the commonest calls."""

    direction: str
    guard: Guard | None = None
    lazy = False
    """Whether it has met a Dask array. From then on, nothing is computed unasked."""
    refusal: Exception | None = None
    """An error that other code may have swallowed, and that must still end the differentiation."""

    def __init__(self) -> None:
        current_registry()  # drops cached choices that an ABC has outdated; the quick ways don't check
        self.level = Tracer.new_level()
        self.live = True
        self.written = False
        """Whether any of its arrays has been written to. Until then, no view can be stale."""
        self.unpacked: Any = None
        """The `Unpacked` record, once any of its values has left NumPy's protocols."""
        self.complex_scalars = False
        self.nested = False
        """Whether a rule has been given the values of an outer differentiation."""
        self.debugging = is_debugging()
        self.quick = not self.debugging
        """Whether the short ways are open: it is live, and not debugging."""

    def run(self, f: Callable[[], Any]) -> Any:
        """Call `f`, which uses this trace's values. They can't be used after it."""
        token = running.set((*running_traces(), self))
        try:
            if self.lazy:
                forbid_computing(self)
            y = f()
            if self.refusal is not None:
                raise self.refusal
            return y
        except ValueError as error:
            # NumPy hides our error when a traced value is written into a plain array.
            if isinstance(error.__cause__, DifferentiationError):
                raise error.__cause__.with_traceback(error.__traceback__) from None
            raise
        finally:
            self.live = self.quick = False
            running.reset(token)
            if self.lazy:
                allow_computing(self)

    def meet_lazy(self) -> None:
        self.lazy = True
        if self in running_traces():
            forbid_computing(self)

    def require_live(self) -> None:
        if not self.live:
            raise TracerError(
                f"a traced value escaped from the function that was being differentiated, and was used at "
                f"{user_line()}.\nReturn it (with has_aux=True, say), or store chainrules.ignore_derivatives(x)."
            )

    def wrap(self, value: Any, link: Any) -> Any:
        """`value` as a tracer. A constant scalar needs none."""
        cls = _CLASSES.get(type(value))
        if cls is None:
            if not isinstance(plain(value), (np.generic, float, complex)):
                return array_class(value)(self, chunked_like(value, value) if is_lazy(value) else value, link)
            cls = TracedComplex if dtype_of(value).kind == "c" else TracedScalar
        return value if link is None and cls is not TracedArray else cls(self, value, link)

    def derive(self, match: Match, f: Function, args: Arguments, kwargs: Keywords, inputs: Inputs) -> Any:
        """Run the rule on the plain `args`, and return its result with tracers in it."""
        raise NotImplementedError

    def write(self, root: TracedArray, index: Any, value: Any, link: Any) -> Any:
        """`value`, which had `link`, has just been written to `root[index]`. Return the root's new link."""
        raise NotImplementedError

    def lift(self, x: Any) -> Any:
        """`x` as a traced constant, for a trace that records and doesn't differentiate."""
        raise NotImplementedError

    def hold(self, link: Any) -> Any:
        """`link`, in a form that later writes don't change."""
        return link

    # The quick ways. Each returns None to send the call through `apply`.

    def unary(self, f: Function, x: Traced) -> Any:
        return None

    def binary(self, f: Function, left: Any, right: Any) -> Any:
        return None

    def compare(self, f: Function, left: Any, right: Any) -> Any:
        return None

    def read(self, f: Function, x: TracedArray, index: Any) -> Any:
        return None

    def call(self, f: Function, args: Arguments, kwargs: Keywords) -> Any:
        return None

    def apply(self, f: Function, args: Arguments, kwargs: Keywords, guarded: bool = False) -> Any:
        """Differentiate one call, in which this is the innermost trace."""
        if not self.live:
            return self._after_the_end(f, args, kwargs)
        if DASK in sys.modules and not guarded and holds_lazy((*args, *kwargs.values())):
            self.meet_lazy()
            with StayingLazy(f, args):
                return Trace.apply(self, f, without_unread_data(f, args), kwargs, True)
        if kwargs:
            args, kwargs = by_position(f, args, kwargs)
        match = find(self.direction, f, args, kwargs)
        if match is None:
            return self._without_rule(f, args, kwargs)
        rule = match.rule
        if isinstance(rule, CompositeRule):
            if rule.shipped and type(args[0] if args else None) in (list, tuple):
                _require_plain_parts(f, args[0])
            y = rule.expand(match, f, args, kwargs)
            return y if rule.view else independent(y, args)
        constant, linear = isinstance(rule, ConstantRule), isinstance(rule, LinearRule)
        if rule.shipped and not constant and not isinstance(f, Primitive):
            args = tuple(map(_numeric, args))
        guard = None if constant or linear or (isinstance(rule, ScalarRule) and not kwargs) else self.guard
        inputs = Inputs(self, not (constant or linear), not rule.shipped, guard)
        for x in (*args, *kwargs.values()) if kwargs else args:
            inputs.add(x)
            if linear:  # a transpose keeps nothing of the first argument, and all of the rest
                inputs.guard = self.guard
        values = inputs.values
        plain_args, plain_kwargs = tuple(values[: len(args)]), dict(zip(kwargs, values[len(args) :])) if kwargs else {}
        if constant:
            return self.constant_result(f, f(*plain_args, **plain_kwargs), [value for _, value in inputs.shared])
        if inputs.sources:
            y = self.derive(match, f, plain_args, plain_kwargs, inputs)
        else:
            y = self.attach(match, f(*plain_args, **plain_kwargs), lambda path, leaf: None)
        if linear and rule.shipped:
            if isinstance(args[0], TracedArray) and isinstance(y, TracedArray):
                return self.note_view(y, args[0], f, plain_args[1:], plain_kwargs)
        elif not rule.shipped:
            self._isolate(y, f, inputs)
        return y

    def _after_the_end(self, f: Function, args: Arguments, kwargs: Keywords) -> Any:
        """An array that was traced only to be writable, and that the code kept in a cache, is still a good constant."""
        inputs = Inputs(self, False, True, None)
        inputs.add((args, kwargs))
        if inputs.sources or not inputs.shared:
            self.require_live()
        args, kwargs = inputs.values[0]
        return f(*args, **kwargs)

    def note_view(self, y: TracedArray, x: TracedArray, f: Function, args: Arguments, kwargs: Keywords) -> Any:
        """If the result `y` of a linear function is a view of its argument `x`, keep the two in step."""
        if y.value is x.value:
            return x
        if overlap(y.value, x.value):
            y.view_of = View(x, f, args, kwargs, y.dtype == x.dtype)
        elif self.written:
            y.link = self.hold(y.link)  # a tangent may be a view where the value is not
        return y

    def _isolate(self, y: Any, f: Function, inputs: Inputs) -> None:
        """A user's rule may return its argument, or a buffer that it will use again."""
        by_memory: dict[int, list[Any]] = {}
        for x, value in inputs.shared:
            by_memory.setdefault(id(memory_of(value)), []).append((x, value))
        for _, leaf in leaves(y):
            if isinstance(leaf, TracedArray) and leaf.owner is self:
                related = by_memory.get(id(memory_of(leaf.value)), ())
                parent = next((x for x, value in related if overlap(leaf.value, value)), None)
                leaf.value, leaf.link = private_copy(leaf.value), self.hold(leaf.link)
                if parent is not None:
                    leaf.view_of = View(parent, f, None, {}, False)

    def attach(self, match: Match, y: Any, link_for: Callable[[Any, Any], Any]) -> Any:
        """Wrap each float in a rule's result, with the link that `link_for(path, leaf)` gives."""

        def visit(path: Any, leaf: Any) -> Any:
            if not is_array(leaf):
                what = f"the result of {name_of(match.rule.function)}"
                if isinstance(leaf, Iterator):  # what it yields would come without a derivative
                    raise TracerError(f"{what} is an iterator, at {user_line()}.\nReturn a list or a tuple.")
                require_known(leaf, what, path)
                return leaf
            if isinstance(leaf, Traced) and leaf.level >= self.level:
                raise hidden_tracer_error(match.rule.function)
            if match.rule.shipped and isinstance(leaf, np.ndarray) and acts_differently(type(leaf)):
                raise no_rule(match.rule.function, (leaf,), {})
            if holds_objects(leaf) and match.rule.shipped and not isinstance(match.rule.function, Primitive):
                raise TracerError(
                    f"{name_of(match.rule.function)} gave an array of objects, which can't carry a derivative, at "
                    f"{user_line()}.\nConvert its other arguments with np.asarray(data, float)."
                )
            if not is_inexact(leaf):
                if path or match.rule.shipped or dtype_of(leaf).kind not in "iu":
                    return leaf
                leaf = cast(leaf, float)  # a user's rule gives these integers a derivative, as for a quantiser
            return self.wrap(leaf, link_for(path, leaf))

        cls = _CLASSES.get(type(y))
        outer = cls is not None and isinstance(y, Traced) and y.level < self.level
        if outer and type(plain(y)) in _CLASSES and y.dtype.kind in "fc":
            return self.wrap(y, link_for((), y))
        if cls is not None and (
            (type(y) is np.ndarray and y.dtype.kind in "fc") or not isinstance(y, (Traced, np.ndarray))
        ):
            return self.wrap(y, link_for((), y))
        return map_leaves(visit, y)

    def constant_result(self, f: Function, y: Any, arguments: list[Any]) -> Any:
        """Float arrays that NumPy makes from traced ones stay traced, so that traced values can be written to them."""

        def visit(path: Any, leaf: Any) -> Any:
            if isinstance(leaf, (np.ndarray, TracedArray)):
                if any(leaf is value or overlap(leaf, value) for value in arguments):
                    leaf = private_copy(leaf)
                if not isinstance(f, Primitive) and leaf.dtype.kind in "fc":
                    return self.wrap(leaf, None)
            return leaf

        return (
            visit((), y) if not isinstance(y, (tuple, list)) and not isinstance(f, Primitive) else map_leaves(visit, y)
        )

    def _without_rule(self, f: Function, args: Arguments, kwargs: Keywords) -> Any:
        if isinstance(f, Primitive):
            return f.body(*args, **kwargs)
        ours = [x for x in traced_in((*args, *kwargs.values())) if isinstance(x, Traced) and x.level == self.level]
        if not isinstance(f, np.ufunc) or kwargs or any(x.held()[1] is not None for x in ours):
            raise no_rule(f, args, kwargs)
        inputs = Inputs(self, False, False, None)
        for x in args:
            inputs.add(x)
        return self.constant_result(f, f(*inputs.values), inputs.values)


def _numeric(x: Any) -> Any:
    """A constant object array of numbers as a numeric one. Left as it is, it would make the result one of objects."""
    if type(x) is list and any(map(holds_objects, x)):
        return list(map(_numeric, x))
    return as_numbers(x) if type(x) is np.ndarray else x


def _require_plain_parts(f: Function, parts: Any) -> None:
    """A definition for ndarrays doesn't describe a subclass with arithmetic of its own, even inside a list."""
    for part in parts:
        if isinstance(part, np.ndarray) and acts_differently(type(part)):
            raise no_rule(f, (part,), {})
