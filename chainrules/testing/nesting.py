"""Derivatives that the built-in engine takes: of a whole function, and of a derivative, for the higher orders."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ..core.projection import materialize
from ..core.values.aliases import Array
from ..core.values.trees import Path
from ..engine.transforms import jvp, vjp
from .program import LinearMap, Program, Settings, verify
from .reporting import CheckError, blaming
from .space import Leaf, Space

Derivative = Callable[[Sequence[Array], Sequence[Array]], tuple[Sequence[Array], Sequence[Array]]]
"""From the leaves of a point and of a seed, to the leaves of the result and of the pulled or pushed seed."""

_ORDINALS = ("first", "second", "third", "fourth", "fifth")
_UNTRACEABLE = (
    "A higher order traces the rule's own formula, so it may use only functions that have rules, and no "
    "np.asarray, float() or write to a plain array. Make such a step a primitive with a rule of its own."
)
_HIDDEN = (
    "\nThe lower orders are right. Look for a value that the rule's formula takes as a constant, though it depends on "
    "the arguments, and check the rules of the functions that the formula calls."
)


def engine_maps(program: Program, subject: str, advice: str = "") -> list[LinearMap]:
    """The engine's pullback and pushforward of `program`, on coordinates."""
    inputs, outputs = program.inputs, program.outputs
    reverse, forward = f"{subject}, in reverse mode,", f"{subject}, in forward mode,"
    with blaming(reverse, lambda error: advice):
        _, pullback = vjp(program.on_leaves, *inputs.values(inputs.point))

    def pull(vector: np.ndarray) -> np.ndarray:
        with blaming(reverse, lambda error: advice):
            return inputs.read(pullback(outputs.dense_tangents(vector)))

    def push(vector: np.ndarray) -> np.ndarray:
        with blaming(forward, lambda error: advice):
            point, tangents = inputs.values(inputs.point), inputs.dense_tangents(vector)
            return outputs.read(jvp(program.on_leaves, tuple(point), tuple(tangents))[1])

    return [(reverse, pull, True), (forward, push, False)]


def by_engine(program: Program, reverse: bool) -> Derivative:
    """The built-in engine's derivative of `program`, in one mode."""

    def pulled(point: Sequence[Array], seed: Sequence[Array]) -> tuple[Sequence[Array], Sequence[Array]]:
        y, pullback = vjp(program.on_leaves, *point)
        return y, pullback(list(seed))

    return pulled if reverse else lambda point, seed: jvp(program.on_leaves, tuple(point), tuple(seed))


def check_higher_orders(
    program: Program,
    derivative: Derivative,
    modes: Sequence[bool],
    subject: str,
    settings: Settings,
    eps: float,
    order: int = 2,
) -> None:
    """Check `derivative` of `program` as a function of both the point and the seed; then its derivatives in turn.

    `derivative` is in reverse mode if `modes[0]` is. The orders above take each of the `modes`.
    """
    if order > settings.order or not program.inputs.size or not program.outputs.size:
        return
    derived = _derived(program, derivative, modes[0], settings.rng, subject)
    source = f"The {_ORDINALS[order - 1]} derivative of {subject}"
    try:
        claims = settings.claims(derived, derived, lambda program: engine_maps(program, source, _UNTRACEABLE))
        for claim in claims:
            claim.rtol = settings.rtol(eps)
        verify(derived, claims, settings, first_order=False, note=lambda: _HIDDEN)
    except CheckError as error:
        if str(error).startswith(source):
            raise
        raise CheckError(f"{source} can't be taken.\n{error}") from error.__cause__  # the rule raised when traced
    for reverse in modes:
        following = sorted(modes, key=lambda mode: mode != reverse)
        check_higher_orders(derived, by_engine(derived, reverse), following, subject, settings, eps, order + 1)


def _derived(
    program: Program, derivative: Derivative, reverse: bool, rng: np.random.Generator, subject: str
) -> Program:
    """`derivative` as a program, whose inputs are those of `program` followed by a random seed."""
    seeded, reached = (program.outputs, program.inputs) if reverse else (program.inputs, program.outputs)
    vector = seeded.random(rng, scaled=not reverse)
    if reverse:
        vector = np.where(np.isfinite(seeded.point), vector, 0)
    # The seed of `x` is called `dx`, with as many d's as keep the names apart.
    taken = {leaf.name for leaf in (*program.inputs.leaves, *program.outputs.leaves)}
    prefix = next(p for p in ("d" * n for n in range(1, 99)) if not any(p + name in taken for name in taken))
    seeds = [Leaf(prefix + leaf.name, part) for leaf, part in zip(seeded.leaves, seeded.dense_tangents(vector))]
    count = len(program.inputs.leaves)

    def function(*leaves: Array) -> list[Array]:
        y, parts = derivative(leaves[:count], leaves[count:])
        return [*y, *(materialize(part, leaf.like) for part, leaf in zip(parts, reached.leaves))]

    names = [*(leaf.name for leaf in program.outputs.leaves), *(prefix + leaf.name for leaf in reached.leaves)]

    def name(path: Path) -> str:
        return names[path[0]]

    with blaming(subject):
        return Program(function, program.inputs + Space(seeds, seeded.project if seeded.constrained else None), name)
