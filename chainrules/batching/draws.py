"""Noticing that a function drew random numbers. It runs once for a batch, so all examples would share the draw."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator, Sequence
from types import FunctionType
from typing import Any

from ..core.dispatch.primitive import Primitive
from ..core.dispatch.registry import registry_in_force
from ..core.dispatch.rule import FORWARD, REVERSE
from ..core.values.trees import leaves
from ..tracing.draws import Draws
from ..tracing.reach import Reach


class SharedDraws(Draws):
    """Also those of users' rules, of generators that the function makes, and of iterators."""

    def __init__(self, roots: Sequence[object]) -> None:
        reach = Reach(roots)
        reached = reach.objects.values()
        keys = [(f.function, d) for f in reached if type(f) is Primitive for d in (REVERSE, FORWARD)]
        tables = (layer.rules.get(key, {}) for layer in registry_in_force().layers[:-1] for key in keys)
        super().__init__([*roots, *(rule for table in tables for rule in table.values())])
        self.from_iterator = "next" in reach.names and any(_takes_items(f) for f in reached if type(f) is FunctionType)
        """Whether the code may take items from an iterator, which can't be put back."""
        self._unseen = False
        """Whether there may have been a draw that no generator's state shows."""

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Look at each call of a built-in function. That is slow, so it is only for code that may reach for entropy."""
        if not self.may_seed_itself or sys.getprofile() is not None:
            self._unseen = self.may_seed_itself
            yield
            return
        sys.setprofile(self._note_call)
        try:
            yield
        finally:
            sys.setprofile(None)

    def _note_call(self, frame: object, event: str, function: Any) -> None:
        if event == "c_call" and ("rand" in function.__name__ or function.__name__ in ("seed", "normal", "bernoulli")):
            self._unseen = True

    def undo(self) -> bool:
        return super().undo() or self._unseen


def _takes_items(f: FunctionType) -> bool:
    """Whether it calls `next`, and names an iterator from outside itself."""
    names = f.__code__.co_names
    outside = (*(x for _, x in leaves(f)), *map(f.__globals__.get, names)) if "next" in names else ()
    return any(isinstance(x, Iterator) for x in outside)
