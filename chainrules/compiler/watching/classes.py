"""What a class says about where its instances keep their state, and who may read it."""

from __future__ import annotations

from types import MemberDescriptorType

from .libraries import is_library

_PLAIN_BASES = ("builtins", "abc", "typing", "types")


def is_made_dataclass(cls: type) -> bool:
    """Before Python 3.12, `make_dataclass` gives the user's class the module `types`."""
    return cls.__module__ == "types" and "__dataclass_fields__" in vars(cls)


def extends_library(cls: type) -> bool:
    return any(is_library(base.__module__) and base.__module__ not in _PLAIN_BASES for base in cls.__mro__)


def inherits(owner: object, name: str) -> bool:
    cls = owner if isinstance(owner, type) and issubclass(type(owner), type) else type(owner)
    return not name.startswith("__") and any(name in vars(base) for base in cls.__mro__)


def slots_of(cls: type) -> list[str]:
    bases = [base for base in cls.__mro__ if "__slots__" in vars(base)]
    return [name for base in bases for name, slot in vars(base).items() if type(slot) is MemberDescriptorType]
