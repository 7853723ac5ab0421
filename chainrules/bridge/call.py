"""One call of a primitive as an operation: the engine's arrays are its inputs, and all else is closed over."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import FunctionType
from typing import Any

from numpy import asarray, ndarray

from ..core.authoring.transposition import UntraceableRuleError
from ..core.dispatch.interception import ATOMS
from ..core.dispatch.primitive import Primitive
from ..core.dispatch.registry import Registry, in_force, registry_in_force
from ..core.dispatch.rule import REVERSE, Match
from ..core.dispatch.rule_results import project_input
from ..core.errors import DifferentiationError, name_of
from ..core.tangent import part_at
from ..core.values.aliases import Arguments, Keywords
from ..core.values.arrays import Spec
from ..core.values.parameters import by_position
from ..core.values.structs import struct_of
from ..core.values.trees import Path, map_leaves
from ..core.values.variables import assigned_variables
from ..core.zeros import AbstractZero, NotImplementedTangent
from ..tracing.constants import COPY_LIMIT, Guard
from ..tracing.inputs import Inputs
from .operations import Arrays, Flat, FlatPullback, Indices, Operation, Parts, Recording

_FUNCTIONS: Any = struct_of(FunctionType)
_SCALAR_FORMS: tuple[Callable[[Any], Any], ...] = (lambda x: x, lambda x: x.item(), asarray)


class Slot(int):
    """Stands in a struct for the array at this position of a flat list."""


def extract(x: Any, belongs: Callable[[Any], bool], arrays: list[Any]) -> tuple[Any, list[Path]]:
    """Move the leaves of `x` that belong to the end of `arrays`. Returns `x` with slots for them, and their paths."""
    paths = []

    def visit(path: Path, leaf: Any) -> Any:
        if not belongs(leaf):
            return leaf
        paths.append(path)
        arrays.append(leaf)
        return Slot(len(arrays) - 1)

    return map_leaves(visit, x, acyclic=True), paths


def insert(template: Any, arrays: Arrays) -> Any:
    """The inverse of `extract`."""
    if type(template) is Slot:
        return arrays[template]
    return map_leaves(lambda path, leaf: arrays[leaf] if type(leaf) is Slot else leaf, template)


def detached(x: Any, cls: Any, detach: Callable[[Any], Any]) -> Any:
    """`ignore_derivatives` in an engine whose arrays are instances of `cls`."""
    return map_leaves(lambda path, leaf: detach(leaf) if isinstance(leaf, cls) else leaf, x)


def scalar_forms(registry: Registry, f: Primitive[..., Any], xs: Arrays, scalars: list[int]) -> Iterator[list[Any]]:
    """`xs`, with the NumPy scalars at these positions as they are, as Python numbers or as 0-d arrays.

    Engines have one kind of scalar, and NumPy code has these three. A rule for any of them must not be bypassed.
    """
    if any((f.function, REVERSE) in layer.rules for layer in registry.layers):
        alike = [(form,) * len(scalars) for form in _SCALAR_FORMS]
        mixed = itertools.islice(itertools.product(_SCALAR_FORMS, repeat=len(scalars)), 3**6)
        for forms in itertools.chain(alike, mixed if len(scalars) > 1 else ()):
            changed = {n: form(xs[n]) for n, form in zip(scalars, forms)}
            yield [changed.get(n, x) for n, x in enumerate(xs)]


def _copied(x: Any, guard: Guard | None) -> Any:
    """With a guard, `x` as it is now, whatever the caller does later; without, an `x` that the body may overwrite."""
    inputs = Inputs(None, False, guard is None, guard)  # type: ignore[arg-type]
    inputs.add(x)
    return inputs.values[0]


class Call(Operation):
    """A bridge makes one, has it `take` the arguments, binds it, and `insert`s the arrays it gets into `result`.

    The subclasses `HostCall` and `NativeCall` say how to compute and differentiate on one kind of array.
    """

    native = False
    mutable = False
    """Whether the engine's memory can be written to, unknown to it, between the forward and backward passes."""
    guard: Guard | None = None
    """Protects the NumPy arrays among the arguments, which are constants, against later changes."""
    captured: Mapping[str, Any] | None = None
    """What the body's closure held at the call."""
    result: Any = None
    """The result with slots for its arrays, once it has been computed or inferred."""
    paths: list[Path] | None = None
    """Where those slots are."""
    known_specs: tuple[Any, list[Spec]] | None = None
    """The shapes and dtypes of the last inputs that were seen, and those of their results."""

    def __init__(self, f: Primitive[..., Any]) -> None:
        self.f, self.registry = f, registry_in_force()
        if type(f.body) is FunctionType and f.body.__closure__:
            self.captured = _FUNCTIONS.fields(f.body)

    def _restore_closure(self, captured: Mapping[str, Any]) -> None:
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

    def take(self, args: Arguments, kwargs: Keywords, cls: Any, guard: Callable[[], Guard] | None) -> list[Any]:
        """Close over the arguments, and return the instances of `cls` among them. A `guard` protects the others."""
        if kwargs:
            args, kwargs = by_position(self.f, args, kwargs)
        self.keywords = tuple(kwargs)
        self.template = template = [*args, *kwargs.values()]
        self.places: list[tuple[int, Path]] = []
        """For each input: the argument that it lies in, and its path there."""
        self.compound: list[int] = []
        """The arguments that are structs or NumPy arrays, and so are copied for each run."""
        arrays: list[Any] = []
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
        return arrays

    def fill(self, xs: Arrays) -> tuple[Arguments, Keywords]:
        """The arguments and keywords, with `xs` in place of the engine's arrays."""
        if self.captured:
            self._restore_closure(self.captured)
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

    def note_result(self, template: Any, paths: list[Path]) -> None:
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

    def note_specs(self, xs: Arrays, ys: Arrays) -> None:
        self.known_specs = [(x.shape, x.dtype) for x in xs], [Spec(y.shape, y.dtype) for y in ys]

    def gather(self, match: Match, values: Arrays, entries: Any, wanted: Indices) -> list[Any]:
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

    def in_scope(self, compute: Callable[..., Any], *args: Any) -> Any:
        """Run under the rules that were in force at the call."""
        with in_force(self.registry):
            return compute(*args)

    def verify(self) -> None:
        """Raise if a constant has been changed since the call."""
        if self.guard is not None:
            self.guard.verify()

    def record(self, xs: Arrays, wanted: Indices) -> tuple[list[Any], FlatPullback | None]:
        """The results for concrete arrays, and a pullback for `pull`, if one can be had."""
        pullback = None

        def compute(lent: Arrays) -> list[Any]:
            nonlocal pullback
            try:
                ys, pullback = self.reverse(self, lent, wanted)
            except UntraceableRuleError:  # only forward mode may be meant; if not, the backward pass raises this again
                return self.apply(lent)
            return ys

        ys = self.run(Recording.kind, compute if wanted else self.apply, xs)
        for x in (*xs, *ys) if self.mutable and pullback else ():
            if x.nbytes > COPY_LIMIT:
                return ys, _watching((*xs, *ys), pullback)
        return ys, pullback

    # What a subclass defines.

    def run(self, kind: str, compute: Flat, xs: Arrays) -> list[Any]:
        """`compute(xs)`, between the engine's arrays and those of the body. `xs` begins with the call's inputs."""
        raise NotImplementedError

    def pull(self, pullback: FlatPullback, given: Indices, dys: Arrays, wanted: Indices) -> list[Any] | None:
        """The cotangents that a recorded pullback gives; None if it must be recorded again."""
        raise NotImplementedError

    def reverse(self, op: Operation, xs: Arrays, wanted: Indices) -> tuple[list[Any], FlatPullback]:
        """The results of `op`, which is this call or one of its derivatives, and its pullback."""
        raise NotImplementedError

    def forward(self, op: Operation, xs: Arrays, tangents: Parts, results: Indices) -> tuple[list[Any], list[Any]]:
        """The results of `op`, and the dense tangents of those at the positions `results`."""
        raise NotImplementedError

    def infer_specs(self, inputs: Sequence[Spec]) -> list[Spec]:
        raise NotImplementedError

    def map(self, apply: Flat, batched: tuple[bool, ...], xs: Arrays) -> list[Any]:
        """`apply` for each row, in a way that can be traced. Only native calls need it."""
        raise NotImplementedError


def _watching(arrays: Arrays, pullback: Any) -> FlatPullback:
    """Large arrays are not copied, so `pullback` may share their memory. This one raises if they have changed."""
    guard = Guard()
    for x in arrays:
        if x.nbytes > COPY_LIMIT:
            guard.watch(x)

    def watching_pullback(dys: Parts, wanted: Indices) -> list[Any]:
        guard.verify()
        return pullback(dys, wanted)

    return watching_pullback


def needed(t: Any) -> Any:
    """A forced tangent whose value is needed; None for a zero."""
    if isinstance(t, NotImplementedTangent):
        t.fail()
    return None if isinstance(t, AbstractZero) else t


def _texts(template: Any) -> list[Any]:
    found: list[Any] = []
    extract(template, lambda leaf: isinstance(leaf, (str, bytes)), found)
    return found
