"""What a function reads from its surroundings: the state to compare, the tallies, and what needs a closer look.

A tally is a number that the code only counts up, or a container that it only adds to. It can't alter a result.
"""

from __future__ import annotations

import collections
from types import CodeType

from ...core.dispatch.interception import traced_in
from ...core.values.aliases import Value
from ...core.values.trees import map_leaves
from ..recording.values import Recorded
from .libraries import is_pure
from .snapshot import Snapshot

# Code that uses one of these may read attributes that it doesn't name, so all attributes are watched.
REFLECTION = {"getattr", "hasattr", "vars", "__dict__", "__getattribute__", "AttributeError"}
REFLECTION |= {"attrgetter", "methodcaller", "getmembers"}


class Watch:
    """`walk` fills it in, and `holds()` then tells whether the state is still as it was.

    The compiled function has one. So has each thing that an opaque call is given, with the former as its `outer`.
    """

    def __init__(self, outer: Watch | None, everything: bool) -> None:
        self.snapshot = Snapshot()
        self.holds = self.snapshot.holds
        self.generators: list[Value] = []
        self.impure = False
        """Whether it can reach a library function that may read a clock, a file or a source of entropy."""
        self.names: dict[str, bool] = {"getattr": True} if everything else {}
        """The attributes and library functions that the code uses. A name maps to False if it is only a tally."""
        self.tallies: set[int] = set()
        """The ids of the containers that are tallies, and of the cells and namespaces of the numbers that are."""
        self.compares_identity = False
        self.tests_truth = False
        """Whether the code may ask if a result `is True`."""
        self.catches = False
        """Whether a handler could take the error by which compiled code refuses a tracer."""
        self.awaited: set[str] = set()
        """The modules that the code imports when it runs, and that can't be read yet."""
        self.type_tests: set[CodeType] = set()
        """The code that may tell a tracer from a plain value by its `type`."""
        self.hidden_names: set[str] = set()
        """The names of the compiled functions whose calls can't be seen, and which may keep state or draw numbers."""
        self.hides_unnamed = False
        """Whether there is such a function that no name leads to directly, as in a list."""
        self.reached: dict[int, object] = {}
        """All the objects that it has met, by id."""
        self._logs: list[tuple[list[Value], int]] = []
        """Each list that is only appended to, and its length."""
        self._outer = outer

    def unwrap_logs(self) -> bool:
        """Give plain values in place of the traced ones that were appended to lists. Returns whether there were any."""
        traced = [(log, length) for log, length in self._logs if traced_in(log[length:])]
        for log, length in traced:
            log[length:] = map_leaves(lambda path, x: x.held()[0] if isinstance(x, Recorded) else x, log[length:])
        return bool(traced)

    def is_tally(self, value: Value, holder: object) -> bool:
        """Whether `value`, which the code only counts up or appends to, can be left unwatched."""
        if type(value) not in (int, float, list, dict, collections.Counter, collections.defaultdict):
            return False
        place = id(holder if type(value) in (int, float) else value)
        if self._outer:  # the compiled function may read a tally that it has made itself
            return place in self._outer.tallies
        self.tallies.add(place)
        if type(value) is list:
            self._logs.append((value, len(value)))
        return True

    def note_library_use(self, module: object, name: str) -> None:
        self.impure |= not is_pure(module, name)
        if name in REFLECTION:
            self.names[name] = True
