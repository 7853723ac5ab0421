"""One call of a primitive as an operation: the engine's arrays are its inputs, and all else is closed over."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from types import FunctionType
from typing import TYPE_CHECKING, Any

from numpy import asarray, ndarray

from ...core.authoring.linear import LinearRule
from ...core.authoring.scalar import ScalarRule
from ...core.authoring.untraceable import UntraceableRuleError
from ...core.dispatch.interception import ATOMS
from ...core.dispatch.primitive import Primitive
from ...core.dispatch.registry import Registry, in_force, registry_in_force
from ...core.dispatch.rule import REVERSE, Match
from ...core.dispatch.rule_results import project_input
from ...core.errors import DifferentiationError, name_of
from ...core.tangent import part_at
from ...core.values.aliases import AnyTangent, Arguments, Array, Function, Keywords, Value
from ...core.values.arrays import Spec
from ...core.values.structs import struct_of
from ...core.values.trees import Path, map_leaves
from ...core.values.variables import assigned_variables
from ...core.zeros import AbstractZero, NotImplementedTangent
from ...tracing.constants import Guard
from ...tracing.inputs import Inputs
from ...tracing.templates import extract, insert
from ...tracing.twins import can_tell
from . import residuals
from .mapping import Mapped
from .operations import Arrays, Flat, FlatPullback, Indices, Operation, Parts
from .recording import Recording

if TYPE_CHECKING:
    from .bridge import Bridge

_FUNCTIONS: Any = struct_of(FunctionType)
_SCALAR_FORMS: tuple[Callable[[Array], Array], ...] = (lambda x: x, lambda x: x.item(), asarray)


def detached(x: Value, cls: tuple[type, ...], detach: Callable[[Array], Array]) -> Value:
    """`ignore_derivatives` in an engine whose arrays are instances of `cls`."""
    return map_leaves(lambda path, leaf: detach(leaf) if isinstance(leaf, cls) else leaf, x)


def scalar_forms(registry: Registry, f: Primitive[..., Any], xs: Arrays, scalars: list[int]) -> Iterator[list[Array]]:
    """`xs`, with the NumPy scalars at these positions as they are, as Python numbers or as 0-d arrays.

    Engines have one kind of scalar, and NumPy code has these three. A rule for any of them must not be bypassed.
    """
    if any((f.function, REVERSE) in layer.rules for layer in registry.layers):
        alike = [(form,) * len(scalars) for form in _SCALAR_FORMS]
        mixed = itertools.islice(itertools.product(_SCALAR_FORMS, repeat=len(scalars)), 3**6)
        for forms in itertools.chain(alike, mixed if len(scalars) > 1 else ()):
            changed = {n: form(xs[n]) for n, form in zip(scalars, forms)}
            yield [changed.get(n, x) for n, x in enumerate(xs)]


def _copied(x: Value, guard: Guard | None) -> Value:
    """With a guard, `x` as it is now, whatever the caller does later; without, an `x` that the body may overwrite."""
    inputs = Inputs(None, False, guard is None, guard)  # type: ignore[arg-type]
    inputs.add(x)
    return inputs.values[0]


class Call(Operation):
    """The bridge has it `take` the arguments, binds it, and `insert`s the arrays that it gets into `result`.

    The subclasses `HostCall` and `NativeCall` say how to compute and differentiate on one kind of array.
    """

    native = False
    guard: Guard | None = None
    """Protects the NumPy arrays among the arguments, which are constants, against later changes."""
    captured: Mapping[str, Value] | None = None
    """What the body's closure held at the call."""
    result: Value = None
    """The result with slots for its arrays, once it has been computed or inferred."""
    paths: list[Path] | None = None
    """Where those slots are."""
    known_specs: tuple[object, list[Spec]] | None = None
    """The shapes and dtypes of the last inputs that were seen, and those of their results."""
    last_run: tuple[bytes, Arrays] | None = None
    """The key and digests of the last recording. They still check a rerun if the engine kept only a copy of the key."""
    firsts: list[int] | None = None
    """If the body could tell that it was given one array twice: for each input, the first that is the same."""
    context: Value = None
    staged_in_checkpoint = False

    def __init__(self, f: Primitive[..., Any], bridge: Bridge) -> None:
        self.f, self.bridge, self.registry = f, bridge, registry_in_force()
        if type(f.body) is FunctionType and f.body.__closure__:
            self.captured = _FUNCTIONS.fields(f.body)

    def _restore_closure(self, captured: Mapping[str, Value]) -> None:
        """The body may run long after the call, when a loop has moved on and rebound the variables that it reads."""
        body = self.f.body
        now = _FUNCTIONS.fields(body)
        moved = {
            k: x for k, x in captured.items() if now.get(k) is not x and k not in assigned_variables(body.__code__)
        }
        if moved:
            twin = object.__new__(type(self.f))
            vars(twin).update(vars(self.f), body=_FUNCTIONS.replace(body, moved))
            self.f = twin

    @property
    def call(self) -> Call:  # type: ignore[override]  # an attribute would be a cycle, and delay freeing constants
        return self

    @functools.cached_property
    def scale(self) -> residuals.Scale:
        return residuals.Scale()

    def take(self, args: Arguments, kwargs: Keywords, guard: Callable[[], Guard] | None) -> list[Array]:
        """Close over the arguments, and return the engine's arrays among them. A `guard` protects the others."""
        cls = self.bridge.arrays
        self.keywords = tuple(kwargs)
        self.template = template = [*args, *kwargs.values()]
        self.places: list[tuple[int, Path]] = []
        """For each input: the argument that it lies in, and its path there."""
        self.compound: list[int] = []
        """The arguments that are structs or NumPy arrays, and so are copied for each run."""
        arrays: list[Array] = []
        for i, x in enumerate(template):
            if type(x) in ATOMS:
                continue
            if isinstance(x, cls):
                template[i] = None
                self.places.append((i, ()))
                arrays.append(x)
                continue
            template[i], paths = extract(x, lambda leaf: isinstance(leaf, cls), arrays)
            self.places += [(i, path) for path in paths]
            self.compound.append(i)
            if guard is not None:
                self.guard = self.guard or guard()
                template[i] = _copied(template[i], self.guard)
        self.arity = self.linear_from = len(arrays)
        if self.arity > 1 and len(set(ids := list(map(id, arrays)))) < self.arity and can_tell(self.f):
            self.firsts = list(map(ids.index, ids))
        arrays = [self.bridge.adopt(self, x) for x in arrays]
        self.context = self.bridge.context(self.native, arrays)
        return arrays

    def fill(self, xs: Arrays) -> tuple[Arguments, Keywords]:
        """The arguments and keywords, with `xs` in place of the engine's arrays."""
        if self.captured:
            self._restore_closure(self.captured)
        if self.firsts:
            xs = [xs[n] for n in self.firsts]
        values = self.template.copy()
        for i in self.compound:
            values[i] = insert(_copied(values[i], None), xs)
        for (i, path), x in zip(self.places, xs):
            if not path:
                values[i] = x
        if not self.keywords:
            return tuple(values), {}
        count = len(values) - len(self.keywords)
        return tuple(values[:count]), dict(zip(self.keywords, values[count:]))

    def note_result(self, template: Value, paths: list[Path]) -> None:
        """Keep the structure of the first result, and require it of later ones."""
        if self.paths is None:
            self.result, self.paths = template, paths
        elif paths != self.paths or (paths != [()] and _texts(template) != _texts(self.result)):
            raise DifferentiationError(
                f"the result of {name_of(self.f)} changed its structure, or a part that is not a number, from one run "
                "to the next.\nReturn the same fields each time, and only numbers and arrays in those that vary."
            )

    def specs(self, inputs: Sequence[Spec]) -> list[Spec]:
        if self.known_specs is None or self.known_specs[0] != [(x.shape, x.dtype) for x in inputs]:
            self.note_specs(inputs, self.infer_specs(inputs))
        return self.known_specs[1]  # type: ignore[index]

    def note_specs(self, inputs: Sequence[Spec], results: Sequence[Spec]) -> None:
        self.known_specs = [(x.shape, x.dtype) for x in inputs], [Spec(y.shape, y.dtype) for y in results]

    def gather(self, match: Match, values: Arrays, entries: Sequence[AnyTangent], wanted: Indices) -> list[Array]:
        """The cotangents of the wanted inputs, or None for zeros, from a pullback's entries. It forces only those."""
        found, projected = [], {}
        for n in wanted:
            i, path = self.places[n]
            dx, x = entries[i], values[i]
            if type(dx) is ndarray is type(x) and dx.shape == x.shape and dx.dtype is x.dtype:
                found.append(dx)
                continue
            if i not in projected:
                projected[i] = project_input(match, i, x, dx)
            try:
                found.append(needed(part_at(projected[i], path)))
            except DifferentiationError:
                raise
            except (TypeError, ValueError) as error:
                raise match.malformed(str(error), i) from None
        return found

    def recording(self, wanted: Indices) -> Operation:
        return Recording(self, wanted)

    def in_scope(self, compute: Function, *args: Value) -> Value:
        """Run under the rules that were in force at the call."""
        with in_force(self.registry):
            return compute(*args)

    def verify(self) -> None:
        """Raise if a constant has been changed since the call."""
        if self.guard is not None:
            self.guard.verify()

    def note_staging(self) -> None:
        """The call or its derivative may be going into a program, which will run with no sign of a checkpoint."""
        self.staged_in_checkpoint |= self.bridge.compiles and self.bridge.is_recomputing()

    def is_checkpointed(self) -> bool:
        return self.staged_in_checkpoint or self.bridge.is_recomputing()

    def over_rows(self, op: Operation, size: int, batched: Sequence[bool], axis_name: Hashable) -> Operation:
        return Mapped(op, size, batched, (), axis_name)

    def is_elementwise(self, inputs: Sequence[Spec]) -> bool:
        match = self.in_scope(self.match_for, inputs)
        return bool(match) and isinstance(match.rule, ScalarRule)

    def is_linear(self, wanted: Indices, inputs: Sequence[Spec]) -> bool:
        match = self.in_scope(self.match_for, inputs)
        return bool(match) and isinstance(match.rule, LinearRule) and all(self.places[n][0] == 0 for n in wanted)

    def leave(self, left: residuals.Residuals) -> residuals.Key:
        return residuals.issue(left)

    def residuals_under(self, key: Array) -> residuals.Residuals | None:
        raise NotImplementedError

    def record(self, op: Operation, xs: Arrays, wanted: Indices) -> tuple[list[Array], FlatPullback | None]:
        """The results of `op`, this call or a map of it; and a pullback for `pull`, if one can be had."""
        pullback = None

        def compute(lent: Arrays) -> list[Array]:
            nonlocal pullback
            try:
                ys, pullback = self.reverse(op, lent, wanted)
            except UntraceableRuleError:  # only forward mode may be meant; if not, the backward pass raises this again
                return op.apply(lent)
            return ys

        return self.run(compute if wanted else op.apply, xs), pullback

    # What a subclass defines.

    def run(self, compute: Flat, xs: Arrays) -> list[Array]:
        """`compute(xs)`, between the engine's arrays and those of the body. `xs` begins with the call's inputs."""
        raise NotImplementedError

    def pull(self, pullback: FlatPullback, given: Indices, dys: Arrays, wanted: Indices) -> list[Array]:
        """The cotangents that a recorded pullback gives."""
        raise NotImplementedError

    def witness(self, op: Operation, xs: Arrays, ys: Arrays, is_repeat: bool) -> Arrays:
        """What a later run is compared with, for each result. If this run repeats an earlier one, it must agree."""
        raise NotImplementedError

    def reproduces(self, digests: Arrays, ys: Arrays) -> bool:
        """Whether the results of a later run agree with what `witness` gave."""
        raise NotImplementedError

    def verify_unchanged(self) -> None:
        """Raise if the body has become another function between the call and the compiled code's first run."""

    def takes_batches(self, inputs: Sequence[Spec]) -> bool:
        """Whether one run of the body can serve many rows like these."""
        return False

    def takes_whole(self, inputs: Sequence[Spec]) -> bool:
        """For a call that takes batches: whether it can be given them as they are, with no axes to line up."""
        return False

    def match_for(self, inputs: Sequence[Spec]) -> Match | None:
        raise NotImplementedError

    def reverse(self, op: Operation, xs: Arrays, wanted: Indices) -> tuple[list[Array], FlatPullback]:
        """The results of `op`, which is this call or one of its derivatives, and its pullback."""
        raise NotImplementedError

    def forward(self, op: Operation, xs: Arrays, tangents: Parts, results: Indices) -> tuple[list[Array], list[Array]]:
        """The results of `op`, and the dense tangents of those at the positions `results`."""
        raise NotImplementedError

    def infer_specs(self, inputs: Sequence[Spec]) -> list[Spec]:
        raise NotImplementedError

    def map(self, apply: Flat, batched: tuple[bool, ...], xs: Arrays, size: int, axis_name: Hashable) -> list[Array]:
        """`apply` for each row, in a way that can be traced."""
        raise NotImplementedError


def needed(t: AnyTangent) -> AnyTangent:
    """A forced tangent whose value is needed; None for a zero."""
    if isinstance(t, NotImplementedTangent):
        t.fail()
    return None if isinstance(t, AbstractZero) else t


def _texts(template: Value) -> list[Array]:
    found: list[Array] = []
    extract(template, lambda leaf: isinstance(leaf, (str, bytes)), found)
    return found
