"""Noticing that a run of a function drew random numbers, read a clock or a file, or ran code that we can't follow."""

from __future__ import annotations

import functools
from collections.abc import Callable, Set
from types import CodeType, FrameType
from typing import Any, TypeVar

from ...core.errors import user_line
from ...tracing.callers import is_profiled, watching_calls
from ...tracing.draws import Generators
from ..errors import Unrecordable
from .libraries import is_library

R = TypeVar("R")
# Built-in functions whose results differ from call to call: by name, and by module apart from a few.
_IMPURE_FUNCTIONS = {"seed", "now", "today", "utcnow", "input", "fromfile"}
_IMPURE_MODULES = {"time", "posix", "nt", "io", "_io", "_socket"}
_HARMLESS = {"sleep", "fspath", "getpid", "get_terminal_size", "_path_normpath", "_path_splitroot_ex", "getitem"}
# These read the clock in compiled code that no profiler sees, given one of the words as a method or a string.
_DATES, _PRESENT = {"Timestamp", "Period", "datetime64", "to_datetime", "date_range"}, {"now", "today", "utcnow"}
HIDDEN_CODE = (
    "compiled code that may keep state or draw random numbers. Call that in a primitive that takes a traced argument"
)
TYPE_TEST = "it tests `type(x)`, which is a tracer's while it is recorded. Use isinstance"
_is_library = functools.lru_cache(maxsize=1024)(is_library)


class Randomness(Generators):
    """The generators that a function can reach, as they were before it ran, and the calls that it made since."""

    impure_call: str | None = None
    """A description of the first call whose result could be different next time."""

    def flaw(self) -> str | None:
        """Why the run can't be repeated, if it can't."""
        return "it draws random numbers. Draw them outside it, and pass them in" if self.moved() else self.impure_call

    def checking_calls(self, hidden_names: Set[str], type_tests: Set[CodeType], run: Callable[[], R]) -> R:
        """Check each call. That is slow, so it is only for code that can reach an impure function, or tests types."""
        self._hidden_names, self._type_tests = frozenset(hidden_names), type_tests
        if is_profiled():
            raise Unrecordable("a profiler is running, so that it can't be checked for random draws")
        return watching_calls(self._check_call, run)

    def _check_call(self, frame: FrameType, event: str, function: Any) -> None:
        if self.impure_call is TYPE_TEST:
            return
        code, by_user = frame.f_code, not _is_library(frame.f_globals.get("__name__"))
        if event == "call" and by_user:
            if code in self._type_tests:
                self.impure_call = TYPE_TEST
            elif hidden := self._hidden_names.intersection(code.co_names + code.co_freevars):
                self.impure_call = f"it uses {min(hidden)} at {user_line()}, {HIDDEN_CODE}"
            elif (words := {*code.co_names, *code.co_freevars}) & _DATES and _PRESENT & words.union(code.co_consts):
                self.impure_call = f"it reads the clock, at {user_line()}. Pass the time in"
        elif event == "c_call" and self.impure_call is None and "importlib" not in code.co_filename:
            name, module = function.__name__, function.__module__
            setting = by_user and name.startswith("get") and module not in (None, "builtins")
            if (
                "rand" in name
                or name in _IMPURE_FUNCTIONS
                or ((setting or module in _IMPURE_MODULES) and name not in _HARMLESS)
            ):
                self.impure_call = f"it calls {name}, whose result can change, at {user_line()}. Pass that result in"
