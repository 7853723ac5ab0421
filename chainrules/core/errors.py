"""The errors that chainrules raises, and the words that they share."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import sys
import sysconfig
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any

import numpy as np

observers: list[Callable[[DifferentiationError], None]] = []
"""Each is told of every error that is made, so that an engine can find out which were swallowed."""


class DifferentiationError(TypeError):
    """A derivative was asked for that can't be given correctly."""

    def __init__(self, *args: object) -> None:
        super().__init__(*args)
        self._line = user_line()
        for observer in observers:
            observer(self)


class NoRuleError(DifferentiationError):
    """A function has no rule for these arguments, or its rule leaves this argument or keyword out."""


class RuleError(DifferentiationError):
    """A rule can't be registered, ties with another, or returned something malformed."""


class TracerError(DifferentiationError):
    """A traced value was used in a way that would lose its derivative."""


class ArrayKindError(DifferentiationError):
    """A derivative needs something that one kind of array can't do."""


class MissingDerivativeError(NoRuleError):
    """There is a rule, but it gives no derivative for one of the call's arguments."""


class LeftNumPyError(TracerError):
    """A traced value was converted to something that no engine can follow."""


# Tracebacks show the name by which users import them.
for _error in (DifferentiationError, NoRuleError, RuleError, TracerError):
    _error.__module__ = "chainrules"

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_OURS = (_PACKAGE, os.path.dirname(np.__file__) + os.sep, contextlib.__file__, "<frozen")


@functools.cache
def _libraries() -> tuple[str, ...]:
    return tuple({sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib")})


def is_internal(frame: FrameType) -> bool:
    """Whether the frame runs chainrules' own code."""
    return frame.f_code.co_filename.startswith(_PACKAGE)


def line_of(frame: FrameType, line: int | None = None) -> str:
    """The frame's place, as `file:line`."""
    return f"{frame.f_code.co_filename}:{line or frame.f_lineno}"


def calling_frames() -> Iterator[FrameType]:
    """The caller's frame, then its caller's, and so on."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back


def running_code() -> Iterator[CodeType]:
    """The code of each call that any thread is in."""
    for frame in sys._current_frames().values():
        while frame is not None:
            yield frame.f_code
            frame = frame.f_back  # type: ignore[assignment]


def user_line() -> str:
    """The user's innermost line on the stack, followed by the library's if they called through one."""
    library, frame = None, sys._getframe()
    while frame := frame.f_back:  # type: ignore[assignment]
        file = frame.f_code.co_filename
        if not file.startswith(_OURS):
            if not file.startswith(_libraries()):
                return line_of(frame) + (f" (inside {library})" if library else "")
            library = library or line_of(frame)
    return library or "an unknown line"


def name_the_line(error: DifferentiationError) -> None:
    """Add the user's line at which `error` was made to its message, unless that names a line already."""
    if len(error.args) == 1 and not re.search(r"\S:\d|an unknown line", str(error)):
        error.args = (f"{error}\nIt arose at {error._line}.",)


def name_of(f: Any) -> str:
    """The name by which a user would call `f`."""
    owner = getattr(f, "__self__", None)
    if isinstance(owner, np.ufunc):
        return f"{name_of(owner)}.{f.__name__}"
    if isinstance(f, np.ufunc):
        homes = (name for name in ("numpy", "scipy.special") if getattr(sys.modules.get(name), f.__name__, None) is f)
        return ".".join([*homes, f.__name__][-2:])
    name = getattr(f, "__qualname__", None) or getattr(f, "__name__", None) or type(f).__qualname__
    module = (getattr(f, "__module__", None) or "").lstrip("_")
    name, public = name.rpartition("<locals>.")[2].partition(".__wrapped__")[0], module.partition("._")[0]
    if module.partition(".")[0] not in ("numpy", "scipy", "operator"):
        return name
    if public != module and getattr(sys.modules.get(public), name, None) is f:
        module = public
    return f"{module}.{name}"
