"""Noticing that a function drew random numbers. It runs once for a batch, so all examples would share the draw."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from types import FunctionType

from ..core.values.trees import leaves
from ..tracing.draws import Draws
from ..tracing.reach import Reach


class SharedDraws(Draws):
    """Also those of iterators, and of SciPy's quasi-random sequences."""

    def __init__(self, roots: Sequence[object]) -> None:
        reach = Reach(roots)
        reached = reach.objects.values()
        super().__init__(roots)
        self.from_iterator = "next" in reach.names and any(_takes_items(f) for f in reached if type(f) is FunctionType)
        """Whether the code may take items from an iterator, which can't be put back."""
        if "random" in reach.names and (qmc := sys.modules.get("scipy.stats.qmc")):
            sequences = qmc.QMCEngine, qmc.MultivariateNormalQMC, qmc.MultinomialQMC
            self.from_iterator |= any(isinstance(x, sequences) for x in reached)


def _takes_items(f: FunctionType) -> bool:
    """Whether it calls `next`, and names an iterator from outside itself."""
    names = f.__code__.co_names
    outside = (*(x for _, x in leaves(f)), *map(f.__globals__.get, names)) if "next" in names else ()
    return any(isinstance(x, Iterator) for x in outside)
