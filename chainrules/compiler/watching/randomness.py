"""Noticing that a run of a function drew random numbers, or read a clock or a file."""

from __future__ import annotations

import contextlib
import functools
import pickle
import random
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from ...core.errors import user_line

GENERATORS = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, np.random.SeedSequence, random.Random)
# Built-in functions whose results differ from call to call: by name, and by module apart from a few.
_IMPURE_FUNCTIONS = {"seed", "now", "today", "utcnow", "input", "fromfile"}
_IMPURE_MODULES = {"time", "posix", "nt", "io", "_io", "_socket"}
_HARMLESS = {"sleep", "fspath", "getpid", "get_terminal_size", "_path_normpath", "_path_splitroot_ex"}


def _save(generator: Any) -> tuple[Any, Callable[[], Any] | None]:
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

    def __init__(self, generators: Iterable[Any]) -> None:
        torch = getattr(sys.modules.get("torch"), "default_generator", None)
        self._saved: list[tuple[Any, Any, Callable[[], Any] | None]] = []
        self.impure_call: str | None = None
        """A description of the first call whose result could be different next time."""
        self.include([np.random, random, *generators, *([torch] if torch else [])])

    def include(self, generators: Iterable[Any]) -> None:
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
    def checking_calls(self) -> Iterator[None]:
        """Check each call of a built-in function. That is slow, so it is only for code that can reach an impure one."""
        if sys.getprofile() is not None:
            self.impure_call = "a profiler is running, so that it can't be checked for random draws"
            yield
            return
        sys.setprofile(self._check_call)
        try:
            yield
        finally:
            sys.setprofile(None)

    def _check_call(self, frame: Any, event: str, function: Any) -> None:
        if event == "c_call" and self.impure_call is None and "importlib" not in frame.f_code.co_filename:
            name, module = function.__name__, function.__module__
            if "rand" in name or name in _IMPURE_FUNCTIONS or (module in _IMPURE_MODULES and name not in _HARMLESS):
                self.impure_call = f"it calls {name}, whose result can change, at {user_line()}. Pass that result in"
