"""A base for decorators whose results must pickle, which a closure doesn't."""

from __future__ import annotations

import functools
from types import MethodType
from typing import Any

from ..core.dispatch.pickling import under_its_name
from ..core.values.aliases import Function
from ..core.values.structs import register_struct


class Wrapper:
    """Acts as the function `f` that it wraps: it has its name and signature, and binds as a method."""

    __wrapped__: Function
    __qualname__: str

    def __init__(self, f: Function) -> None:
        functools.update_wrapper(self, f, updated=())  # type: ignore[arg-type]

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)  # type: ignore[arg-type]

    def __reduce__(self) -> str | tuple[type, tuple[Function]]:
        """As a decorator, it has taken the name by which `f` would be pickled."""
        return self.__qualname__ if under_its_name(self) is self else (type(self), (self.__wrapped__,))

    def __repr__(self) -> str:
        return f"<{type(self).__name__.lower()} {self.__wrapped__!r}>"


register_struct(Wrapper, ["__wrapped__"])  # rules must see what the function captures
