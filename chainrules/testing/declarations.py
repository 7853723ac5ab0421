"""What engines assume of a primitive besides its rule: any memory layout, `batched=True`, a `length_rule`'s square."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Sequence

import numpy as np

from ..core.authoring.calling import frule, rrule
from ..core.dispatch.primitive import Primitive
from ..core.projection import materialize
from ..core.tangent import part_at, structural, tangent_from_parts
from ..core.values.aliases import Array, Function, NDArray, Value
from ..core.values.arrays import shape_of
from ..core.values.trees import Path, leaves, map_leaves
from ..core.zeros import NO_TANGENT, ZERO
from ..engine.singular.lengths import SQUARES
from .linearisation import Linearisation, RuleCall
from .program import Program, Settings
from .reporting import CheckError, blaming
from .space import Space, largest
from .tree import copy_of, value_at

_BATCHED = (
    "With batched=True, every array argument gets the same leading axes, and each example must be treated apart. "
    "Count axes from the end, as in axis=-1 and x[..., 0]; or drop the declaration, and vmap will loop."
)


def _called(call: Value) -> Value:
    f, *args, kwargs = call
    return f(*args, **kwargs)


def _differing(got: NDArray, wanted: NDArray, space: Space, program: Program, settings: Settings) -> str | None:
    """Words for an entry that differs by far more than another order of summation can explain, or None."""
    rtol = max(program.eps**0.5, settings.rtol(program.eps))
    atol = settings.atol + rtol * largest(wanted) + 100 * program.eps * min(largest(program.inputs.point), 1)
    wrong = np.flatnonzero(~np.isclose(got, wanted, 0, atol, equal_nan=True))
    return f"{got[wrong[0]]:.10g} for {space.label(wrong[0])}, not {wanted[wrong[0]]:.10g}" if len(wrong) else None


def _spaced(x: NDArray) -> NDArray:
    """A view of every other entry. Code that takes it for contiguous still stays inside the buffer."""
    return np.repeat(x, 2, axis=-1)[..., ::2]


def check_layouts(subject: RuleCall, program: Program, settings: Settings) -> None:
    """Engines pass C-contiguous arrays, and a plain call passes what the user has. Both must give one value."""
    call = subject.tree.value
    arrays = {path: x for path, x in leaves(call) if type(x) is np.ndarray and x.dtype.kind in "fc" and x.size > 1}
    if subject.rule.pure or not isinstance(subject.restated(call).f, Primitive) or not arrays:
        return

    def result(layout: Function) -> NDArray | None:
        laid_out = map_leaves(lambda path, x: layout(x) if path in arrays else x, copy_of(call))
        try:
            return program.outputs.read(program.result.parts_of_value(_called(laid_out)))
        except Exception:  # to refuse a layout is fair
            return None

    layouts: dict[str, Function] = {"strided views": _spaced}
    if any(x.ndim > 1 for x in arrays.values()):
        layouts["in Fortran's order"] = np.asfortranarray
    wanted = result(np.ascontiguousarray)
    for name, layout in layouts.items():
        got = result(layout)
        if got is None or wanted is None:
            continue
        if found := _differing(got, wanted, program.outputs, program, settings):
            raise CheckError(
                f"{subject.function} depends on the strides of its arguments: when they are {name}, it gives {found}.\n"
                "Engines pass C-contiguous arrays, but a plain call doesn't. Start the body with np.ascontiguousarray."
            )


def _neighbour(program: Program, rng: np.random.Generator) -> NDArray:
    """A point nearby at which the function is defined; else the point itself."""
    point = program.inputs.nearby(rng)
    return point if np.isfinite(program(point)).all() else program.inputs.point


def check_square(subject: RuleCall, program: Program, settings: Settings) -> None:
    """A `length_rule`'s square is used only where the length is 0, and there a wrong one has the right value."""
    f = subject.restated(subject.tree.value).f
    if not isinstance(f, Primitive) or f not in SQUARES:
        return
    who = f"The square in the length_rule of {subject.function}"
    for point in (program.inputs.point, _neighbour(program, settings.rng)):
        call = subject.restated(subject.tree.assemble(program.inputs.values(point)))
        with blaming(who):
            if (square := SQUARES[f](*call.args, **call.kwargs)) is None:
                return
            got = program.outputs.read([square])
        if found := _differing(got, program(point) ** 2, program.outputs, program, settings):
            raise CheckError(f"{who} is not the square of the function: at or near this point it gives {found}.")


def check_batches(subject: RuleCall, program: Program, settings: Settings) -> None:
    """Call a `batched=True` primitive and its rule as `vmap` does, alone and nested, and compare each example."""
    call = subject.tree.value
    if not getattr(subject.restated(call).f, "batched", False):
        return
    # Plain numbers stay as they are, unless there is nothing else to map.
    mapped = {path for path, x in leaves(call) if isinstance(x, np.ndarray)} or set(subject.tree.paths)
    for axes in ((3,), (2, 3)):
        _Batch(subject, program, settings, mapped, axes).check()


class _Batch:
    """Examples near the point, in which the leaves at the `mapped` paths get the leading `axes`."""

    def __init__(
        self, subject: RuleCall, program: Program, settings: Settings, mapped: Collection[Path], axes: tuple[int, ...]
    ) -> None:
        self.subject, self.program, self.settings, self.mapped, self.axes = subject, program, settings, mapped, axes
        inputs, rng = program.inputs, settings.rng
        self.moving = np.repeat([path in mapped for path in subject.tree.paths], [x.size for x in inputs.leaves])
        self.points = [np.where(self.moving, _neighbour(program, rng), inputs.point) for _ in range(math.prod(axes))]
        self.calls = [subject.tree.assemble(inputs.values(point)) for point in self.points]

    def _stacked(self, parts: Sequence[Array]) -> NDArray:
        return np.reshape(parts, self.axes + shape_of(parts[0]))

    def _call(self) -> Value:
        def leaf(path: Path, x: Value) -> Value:
            return self._stacked([value_at(call, path) for call in self.calls]) if path in self.mapped else x

        return map_leaves(leaf, copy_of(self.calls[0]))

    def _compare(self, who: str, parts: Sequence[Array], wanted: Sequence[NDArray], space: Space) -> None:
        """`parts` has a batch for each leaf of `space`, and `wanted` a vector for each example."""
        who = f"{who} is declared batched=True, but with leading axes {self.axes} it gives"
        for leaf, part in zip(space.leaves, parts):
            if part is not ZERO and shape_of(part) != self.axes + leaf.shape:
                raise CheckError(f"{who} the shape {shape_of(part)} for {leaf.name}.\n{_BATCHED}")
        for index, vector in zip(np.ndindex(self.axes), wanted):
            got = space.read([part if part is ZERO else part[index] for part in parts])
            if found := _differing(got, vector, space, self.program, self.settings):
                raise CheckError(f"{who} {found}, in the example at {index}.\n{_BATCHED}")

    def check(self) -> None:
        subject, program = self.subject, self.program
        advised = functools.partial(blaming, advice=lambda error: _BATCHED)
        with advised(f"On a batch, {subject.function}"):
            values = program.result.parts_of_value(_called(self._call()))
        self._compare(subject.function, values, [program(point) for point in self.points], program.outputs)

        rules = [Linearisation(subject, program, program.inputs.values(point)) for point in self.points]
        seeds, targets = rules[0].seeds, rules[0].targets
        vectors = [seeds.random(self.settings.rng, scaled=not subject.reverse) for _ in rules]
        if not subject.reverse:
            vectors = [vector * self.moving for vector in vectors]
        wanted = [rule(vector) * (self.moving if subject.reverse else 1) for rule, vector in zip(rules, vectors)]
        parts = [self._stacked(parts) for parts in zip(*map(seeds.dense_tangents, vectors))]
        with advised(f"On a batch, {subject.rule}"):
            found = self._pulled(parts) if subject.reverse else self._pushed(parts)
        self._compare(subject.title, found, wanted, targets)

    def _pulled(self, parts: Sequence[NDArray]) -> list[Array]:
        f, *args, kwargs = call = self._call()
        y, pullback = rrule(f, *args, **kwargs)
        seed = tangent_from_parts(y, dict(zip(self.program.result.paths, parts)))
        found = structural((*pullback(seed), NO_TANGENT))
        return [
            materialize(part_at(found, path), value_at(call, path)) if path in self.mapped else ZERO
            for path in self.subject.tree.paths
        ]

    def _pushed(self, parts: Sequence[NDArray]) -> list[Array]:
        f, *args, kwargs = call = self._call()
        given = {path: part for path, part in zip(self.subject.tree.paths, parts) if path in self.mapped}
        y, dy = frule(tuple(tangent_from_parts(call, given))[:-1], f, *args, **kwargs)
        return [materialize(part_at(dy, path), value_at(y, path)) for path in self.program.result.paths]
