"""One call of a function that has a shipped rule. tests/rules/test_cases.py checks every one."""

import copy
import functools
import importlib
from pathlib import Path

import numpy as np


class Case:
    """`Case(f, *args, **fkwargs)`. Wrap an argument in `constant` to keep the checker from perturbing it."""

    def __init__(self, f, /, *args, **fkwargs):
        self.f, self.args, self.fkwargs = f, args, fkwargs
        self.order = 2
        self.writes = None
        self.whole = False

    def to_order(self, order):
        """Check derivatives up to this order. With 0, only the value is compared."""
        self.order = order
        return self

    def in_place(self, position=0):
        """`f` writes to this argument. What is checked is a function that lets it write to a copy, and returns that."""
        self.writes, self.whole = position, True
        return self

    def through(self, wrapper):
        """Check `wrapper(f, *args, **fkwargs)`: for results that are defined only up to a sign or an order, say."""
        self.wrapper, self.whole = wrapper, True
        return self

    def wrapper(self, f, /, *args, **fkwargs):
        if self.writes is None:
            return f(*args, **fkwargs)
        args = list(args)
        args[self.writes] = copy.copy(args[self.writes])
        f(*args, **fkwargs)
        return args[self.writes]

    def call(self, *args):
        return self.wrapper(self.f, *args, **self.fkwargs)

    @property
    def name(self):
        owner = getattr(getattr(self.f, "__self__", None), "__name__", "")
        name = getattr(self.f, "__name__", type(self.f).__name__)
        return f"{owner}.{name}" if owner and not owner.startswith("_") else name


@functools.cache
def all_cases():
    """Every case of every family, by an id such as "elementwise-sin-0"."""
    found = {}
    for path in sorted(Path(__file__).with_name("cases").glob("[!_]*.py")):
        counts = {}
        for case in importlib.import_module(f"tests.rules.cases.{path.stem}").CASES:
            counts[case.name] = counts.get(case.name, -1) + 1
            found[f"{path.stem}-{case.name}-{counts[case.name]}"] = case
    return found


def assert_same(value, expected, eps=None):
    """The same containers, shapes and dtypes, and the same numbers but for rounding."""
    if isinstance(expected, (tuple, list)):
        assert type(value) is type(expected)
        assert len(value) == len(expected)
        for pair in zip(value, expected):
            assert_same(*pair, eps)
    elif np.asarray(expected).dtype.kind in "fc":
        value, expected = np.asarray(value), np.asarray(expected)
        assert (value.shape, value.dtype) == (expected.shape, expected.dtype)
        rounding = 200 * (eps or np.finfo(expected.dtype).eps)
        scale = np.max(np.abs(expected), where=np.abs(expected) < 1e30, initial=0)
        np.testing.assert_allclose(value, expected, rtol=rounding, atol=rounding * scale)
    else:
        np.testing.assert_array_equal(value, expected, strict=True)
