"""Finding the derivatives that a rule declares `not_implemented`, so that the checker can leave them out."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Sequence

import numpy as np

from ..core.dispatch.rule import LeftOut
from ..core.errors import NoRuleError
from ..core.values.aliases import AnyTangent
from ..core.values.trees import Path
from ..core.zeros import ZERO, NotImplementedTangent
from .linearisation import Linearisation, RuleCall
from .program import Program
from .reporting import CheckError


def find_unimplemented(subject: RuleCall, program: Program, rng: np.random.Generator) -> tuple[list[Path], list[Path]]:
    """The inputs to hold fixed and the outputs to ignore, so that every derivative between the rest is implemented."""
    missing = np.zeros((len(program.outputs.leaves), len(program.inputs.leaves)), bool)
    try:
        missing = _missing(subject, program, rng)
    except CheckError as error:  # the later checks meet it again, and can say more about it
        if not subject.reverse and isinstance(error.__cause__, NoRuleError):
            # A pushforward that is derived from a pullback raises where that one gives not_implemented.
            mirror = copy.copy(subject)
            mirror.reverse = True
            with contextlib.suppress(CheckError):
                missing = _missing(mirror, program, rng)
    frozen = missing.all(axis=0) & missing.any(axis=0)
    ignored = missing[:, ~frozen].all(axis=1) & missing[:, ~frozen].any(axis=1)
    frozen |= missing[~ignored].any(axis=0)
    inputs, outputs = subject.tree.paths, program.result.paths
    return [inputs[i] for i in np.flatnonzero(frozen)], [outputs[i] for i in np.flatnonzero(ignored)]


def _missing(subject: RuleCall, program: Program, rng: np.random.Generator) -> np.ndarray:
    """For each output leaf and input leaf, whether the derivative is `not_implemented`."""
    rule = Linearisation(subject, program)
    seed = rule.seeds.tangents(rule.seeds.random(rng, scaled=not subject.reverse))

    def gaps(parts: Sequence[AnyTangent]) -> list[bool]:
        # An entry that was merely left off is an oversight, not a declaration.
        return [isinstance(t, NotImplementedTangent) and not isinstance(t, LeftOut) for t in rule.leaves(parts)]

    table = np.zeros((len(seed), len(rule.targets.leaves)), bool)
    if any(gaps(seed)):
        table[:] = [gaps([part if i == k else ZERO for i, part in enumerate(seed)]) for k in range(len(seed))]
    return table if subject.reverse else table.T
