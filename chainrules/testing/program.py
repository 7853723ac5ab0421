"""A function of some leaves, and the check of what is claimed about its derivative."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

import numpy as np

from ..core.values.aliases import Array, Function, Value
from ..core.values.trees import Path, show_path
from .cells import Claim
from .comparison import FEW_GROUPS, Reference
from .diagnosis import explain
from .reporting import CheckError
from .space import Space, largest
from .ties import find_ties
from .tree import Tree

_DOUBLE = float(np.finfo(float).eps)
LinearMap = tuple[str, Callable[[np.ndarray], np.ndarray], bool]
"""The `source`, `apply` and `reverse` of a Claim."""


def name_result(path: Path) -> str:
    return "y" + show_path(path)


class Program:
    """`function(*leaves)` at the point of `inputs`. Called on coordinates, it gives those of its result."""

    def __init__(
        self,
        function: Function,
        inputs: Space,
        name: Callable[[Path], str] = name_result,
        ignored: Collection[Path] = (),
    ) -> None:
        self.function, self.inputs, self._name, self._ignored = function, inputs, name, ignored
        self.result = Tree(function(*inputs.values(inputs.point)), name, ignored, result=True)
        self.outputs = self.result.space
        self.eps = max([_DOUBLE, *(leaf.eps for leaf in (*inputs.leaves, *self.outputs.leaves))])

    def on_leaves(self, *leaves: Array) -> list[Value]:
        return self.result.parts_of_value(self.function(*leaves))

    def __call__(self, vector: np.ndarray) -> np.ndarray:
        try:
            return self.outputs.read(self.on_leaves(*self.inputs.values(vector)))
        except Exception:  # outside the function's domain
            return np.full(self.outputs.size, np.nan)

    def widened(self) -> Program:
        """The program in double precision, where differences resolve far more; `self` if that gives another result."""
        if all(leaf.eps == _DOUBLE for leaf in self.inputs.leaves):
            return self
        try:
            wide = Program(self.function, self.inputs.widened(), self._name, self._ignored)
        except Exception:  # compiled for one dtype
            return self
        if [(x.shape, x.size) for x in wide.outputs.leaves] != [(x.shape, x.size) for x in self.outputs.leaves]:
            return self
        ours, theirs = self.outputs.point, wide.outputs.point
        reach = largest(ours, self.inputs.magnitude)
        return wide if np.allclose(ours, theirs, 0, 30 * self.eps**0.5 * reach, equal_nan=True) else self

    def require_repeatable(self, name: str) -> None:
        again, centre = self(self.inputs.point), self.outputs.point
        if not np.allclose(again, centre, 0, self.eps**0.5 * largest(centre), equal_nan=True):
            raise CheckError(
                f"{name} gives two results for the same arguments, so finite differences can't check it.\n"
                "Seed its random numbers inside the call, and keep no state between calls."
            )


class Settings:
    """The user's options for one check, with its random numbers."""

    def __init__(self, order: int, rtol: float | None, atol: float | None, seed: int) -> None:
        if not isinstance(order, (int, np.integer)) or not 1 <= order <= 5:
            raise ValueError(f"order must be a whole number from 1 to 5, not {order!r}.")
        for name, value in (("rtol", rtol), ("atol", atol)):
            if value is not None and not 0 <= value < np.inf:
                raise ValueError(f"{name} must be None, or finite and not negative; got {value!r}.")
        self.order, self._rtol, self.atol = order, rtol, atol or 0.0
        self.rng = np.random.default_rng(seed)
        self.least_scale = 0.0
        """Becomes 1 once a derivative proves all zero. Higher ones are then pure rounding, and need some scale."""

    def rtol(self, eps: float) -> float:
        return min(max(5e-7, 100 * eps), 1e-2) if self._rtol is None else self._rtol

    def claims(self, given: Program, wide: Program, maps: Callable[[Program], Sequence[LinearMap]]) -> list[Claim]:
        """Claims for the `maps` of the program in double precision; looser ones too, if it was `given` in less."""
        claims = [Claim(*entry, self.rtol(given.eps), self.atol, wide.eps) for entry in maps(wide)]
        if wide is not given:
            slack = min(30 * given.eps**0.5, 0.25)
            claims += [Claim(*entry, self.rtol(given.eps), self.atol, given.eps, slack) for entry in maps(given)]
        return claims


def verify(
    program: Program,
    claims: Sequence[Claim],
    settings: Settings,
    *,
    first_order: bool,
    note: Callable[[], str] = lambda: "",
) -> None:
    """Raise unless each claim agrees with finite differences of `program` that are precise enough to show a fault."""
    inputs, outputs = program.inputs, program.outputs
    if not inputs.size or not outputs.size:
        return
    few = not first_order or inputs.size + outputs.size > 40_000
    groups = FEW_GROUPS if few else min(max(96 // len(inputs.leaves), FEW_GROUPS), 16)
    cheap = not first_order and program.eps == _DOUBLE  # each call then runs a whole differentiation
    reference = Reference(program, inputs, outputs, groups, settings.rng, cheap, settings.least_scale)
    for claim in claims:
        verdict = reference.check(claim)
        if verdict.mismatch:
            narrow = "\nIt is right in double precision, so look for rounding, overflow or a branch on the dtype."
            raise CheckError(explain(reference, claim, verdict.mismatch) + (narrow if claim.slack else note()))
        # A higher order need not be resolved in every argument: at a kink there is no second derivative.
        spans = {leaf.name: leaf.span for leaf in inputs.leaves if leaf.size} if first_order else {"any": slice(None)}
        for name, span in spans.items():
            if not claim.slack and not verdict.resolved[span].any():
                raise CheckError(_inconclusive(claim, name if first_order else "any argument", reference))
    if first_order and (ties := find_ties(reference)):
        for claim in claims:
            if not claim.slack:
                ties.check(claim)
    if reference.flat:
        settings.least_scale = 1.0


def _inconclusive(claim: Claim, name: str, reference: Reference) -> str:
    reason = (
        "At this point the function jumps, its derivative is infinite or NaN, or rounding or a solver's tolerance "
        "swamps its changes."
        if reference.defined.any()
        else "The function's result is not finite at this point."
    )
    return (
        f"{claim.source} could not be checked: finite differences resolve no derivative in {name}.\n{reason}\n"
        "Choose another point, or mark the argument with constant()."
    )
