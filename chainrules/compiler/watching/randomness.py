"""Noticing that a run of a function drew random numbers, read a clock or a file, or ran code that we can't follow."""

from __future__ import annotations

import contextlib
import functools
import pickle
import random
import sys
from collections.abc import Callable, Iterable, Iterator, Set
from types import CodeType, FrameType
from typing import Any, TypeAlias

import numpy as np

from ...core.errors import user_line
from ..errors import Unrecordable
from .libraries import is_library

GENERATORS = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, np.random.SeedSequence, random.Random)
Generator: TypeAlias = Any
"""One of `GENERATORS`, the module `random` or `np.random`, or PyTorch's generator."""
# Built-in functions whose results differ from call to call: by name, and by module apart from a few.
_IMPURE_FUNCTIONS = {"seed", "now", "today", "utcnow", "input", "fromfile"}
_IMPURE_MODULES = {"time", "posix", "nt", "io", "_io", "_socket"}
_HARMLESS = {"sleep", "fspath", "getpid", "get_terminal_size", "_path_normpath", "_path_splitroot_ex", "getitem"}
HIDDEN_CODE = (
    "compiled code that may keep state or draw random numbers. Call that in a primitive that takes a traced argument"
)
TYPE_TEST = "it tests `type(x)`, which is a tracer's while it is recorded. Use isinstance"
_is_library = functools.lru_cache(maxsize=1024)(is_library)


def _save(generator: Generator) -> tuple[object, Callable[[], object] | None]:
    """The state of a generator, in a form that `==` compares, and a function that restores it if one can."""
    if isinstance(generator, np.random.Generator):
        generator = generator.bit_generator
    if isinstance(generator, np.random.BitGenerator):
        state, spawned = generator.state, getattr(generator.seed_seq, "n_children_spawned", 0)
        return (pickle.dumps(state), spawned), functools.partial(setattr, generator, "state", state)
    if isinstance(generator, (np.random.SeedSequence, random.SystemRandom)):
        return getattr(generator, "n_children_spawned", 0), None
    if generator is random or isinstance(generator, random.Random):
        return generator.getstate(), functools.partial(generator.setstate, generator.getstate())
    if generator is np.random or isinstance(generator, np.random.RandomState):
        state = generator.get_state(legacy=False)
        return pickle.dumps(state), functools.partial(generator.set_state, state)
    tensor = generator.get_state()  # PyTorch's
    return tensor.numpy().tobytes(), functools.partial(generator.set_state, tensor)


class Randomness:
    """The global generators and those that a function can reach, as they were before it ran."""

    def __init__(self, generators: Iterable[Generator]) -> None:
        torch = getattr(sys.modules.get("torch"), "default_generator", None)
        self._saved: list[tuple[Generator, object, Callable[[], object] | None]] = []
        self.impure_call: str | None = None
        """A description of the first call whose result could be different next time."""
        self.include([np.random, random, *generators, *([torch] if torch else [])])

    def include(self, generators: Iterable[Generator]) -> None:
        self._saved += [(generator, *_save(generator)) for generator in generators]

    def flaw(self) -> str | None:
        """Why the run can't be repeated, if it can't."""
        if any(_save(generator)[0] != state for generator, state, _ in self._saved):
            return "it draws random numbers. Draw them outside it, and pass them in"
        return self.impure_call

    def rewind(self) -> None:
        """Undo the draws of a run whose result is thrown away."""
        for generator, state, restore in reversed(self._saved):
            if restore and _save(generator)[0] != state:
                restore()

    @contextlib.contextmanager
    def checking_calls(self, hidden_names: Set[str], type_tests: Set[CodeType]) -> Iterator[None]:
        """Check each call. That is slow, so it is only for code that can reach an impure function, or tests types."""
        self._hidden_names, self._type_tests = frozenset(hidden_names), type_tests
        if sys.getprofile() is not None:
            raise Unrecordable("a profiler is running, so that it can't be checked for random draws")
        try:
            sys.setprofile(self._check_call)
            yield
        finally:
            sys.setprofile(None)

    def _check_call(self, frame: FrameType, event: str, function: Any) -> None:
        if self.impure_call is TYPE_TEST:
            return
        code, by_user = frame.f_code, not _is_library(frame.f_globals.get("__name__"))
        if event == "call" and by_user:
            if code in self._type_tests:
                self.impure_call = TYPE_TEST
            elif hidden := self._hidden_names.intersection(code.co_names + code.co_freevars):
                self.impure_call = f"it uses {min(hidden)} at {user_line()}, {HIDDEN_CODE}"
        elif event == "c_call" and self.impure_call is None and "importlib" not in code.co_filename:
            name, module = function.__name__, function.__module__
            setting = by_user and name.startswith("get") and module not in (None, "builtins")
            if (
                "rand" in name
                or name in _IMPURE_FUNCTIONS
                or ((setting or module in _IMPURE_MODULES) and name not in _HARMLESS)
            ):
                self.impure_call = f"it calls {name}, whose result can change, at {user_line()}. Pass that result in"
