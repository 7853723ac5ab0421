"""Which attributes of the reachable objects to watch.

Bytecode doesn't say whose attribute `.rate` is, so each attribute name that any reachable code uses is watched on every
reachable object. Watching too much is safe: at worst it costs a new recording.
"""

from __future__ import annotations

from collections.abc import Iterator
from types import FunctionType, MemberDescriptorType, ModuleType

from ...core.values.aliases import Value
from ...core.values.structs import struct_of
from .libraries import is_library, is_pure
from .watch import REFLECTION, Watch

Named = Iterator[tuple[str, Value]]
Done = dict[str, bool]
"""The names that have been followed on one object, in the form of `Watch.names`."""
_PLAIN_BASES = ("builtins", "abc", "typing", "types")


class Attributes:
    """The objects that have attributes. New code names new attributes, so a walk comes back to them in each round."""

    def __init__(self, watch: Watch) -> None:
        self.watch = watch
        self.assigned: set[str] = set()
        """The attributes that the code sets."""
        self._owners: list[tuple[Value, Done]] = []
        self._listed: set[int] = set()

    def add(self, owner: Value) -> None:
        self._owners.append((owner, {}))

    def newly_named(self) -> Named:
        """Watch the attributes that have been named since the last round, and yield them."""
        for owner, done in self._owners:
            library = issubclass(type(owner), ModuleType) and is_library(owner.__name__)
            yield from (self._of_library if library else self._of_object)(owner, done)

    def _of_library(self, module: ModuleType, done: Done) -> Named:
        """Its functions and submodules are taken not to change."""
        watch, table = self.watch, vars(module)
        for name in watch.names.keys() - done.keys():
            done[name] = True
            watch.impure |= not is_pure(module.__name__, name)
            value = table.get(name)
            is_variable = name in table and not callable(value) and not isinstance(value, ModuleType)
            yield name, watch.snapshot.keep_entry(table, name) if is_variable else value

    def _of_object(self, owner: Value, done: Done) -> Named:
        watch, keep, cls, table = self.watch, self.watch.snapshot, type(owner), getattr(owner, "__dict__", {})
        instance = not issubclass(cls, (type, ModuleType, FunctionType))
        reflected = not REFLECTION.isdisjoint(watch.names)
        slots = _slots_of(cls) if instance else []
        if instance and extends_library(cls):  # code that we don't read may read any attribute
            names = dict.fromkeys((*table, *slots), True)
        elif reflected or (instance and struct_of(cls)):
            names = {**{name: True for name in (*table, *slots) if not name.startswith("__")}, **watch.names}
        else:
            names = watch.names
        if reflected and id(owner) not in self._listed:
            self._listed.add(id(owner))
            keep.keep_items(table.keys())
        for name, matters in names.items():
            # An absent attribute is watched too if the code sets it, or if setting it would hide an inherited one.
            counts = name in table or name in slots or name in self.assigned or _inherits(owner, name)
            if counts and done.get(name) not in (True, matters):
                done[name] = matters
                if matters or not watch.is_tally(table.get(name), owner):
                    yield name, keep.keep_attribute(owner, name) if name in slots else keep.keep_entry(table, name)


def extends_library(cls: type) -> bool:
    return any(is_library(base.__module__) and base.__module__ not in _PLAIN_BASES for base in cls.__mro__)


def _inherits(owner: object, name: str) -> bool:
    cls = owner if isinstance(owner, type) and issubclass(type(owner), type) else type(owner)
    return not name.startswith("__") and any(name in vars(base) for base in cls.__mro__)


def _slots_of(cls: type) -> list[str]:
    bases = [base for base in cls.__mro__ if "__slots__" in vars(base)]
    return [name for base in bases for name, slot in vars(base).items() if type(slot) is MemberDescriptorType]
