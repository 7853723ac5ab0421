"""The checker cases for chainrules.scipy. Each file in `cases` has a list `CASES` of `tests.rules.case.Case`."""

import functools
import importlib
from collections import Counter
from pathlib import Path

import numpy as np
import scipy

from chainrules.testing.tree import Tree
from tests.rules.case import Case

STACKS = (1, 16)
"""The release of SciPy from which scipy.linalg takes stacks of matrices."""


def since(release, *cases):
    """The cases, if SciPy is at least this release."""
    return cases if tuple(map(int, scipy.__version__.split(".")[:2])) >= release else ()


def lean(case):
    """Reach second order by checking the function and its pullback to first order, which takes a third of the calls."""
    case.lean = True
    return case


def on_a_line(case):
    """A lean case in one variable, with which all the floats move in a random direction. It is for costly functions."""
    tree, call = Tree(case.args, str), case.call
    floats = tree.parts_of_value(tree.value)
    steps = [np.random.default_rng(i).uniform(-1, 1, np.shape(x))[()] for i, x in enumerate(floats)]
    moved = lambda f, s: call(*tree.assemble([x + s * step for x, step in zip(floats, steps)]))  # noqa: E731
    return lean(Case(case.f, 0.0).through(moved))


@functools.cache
def all_cases():
    """Every case, by an id such as "special-erf-0"."""
    found, counts = {}, Counter()
    for path in sorted(Path(__file__).with_name("cases").glob("[!_]*.py")):
        for case in importlib.import_module(f"tests.scipy.cases.{path.stem}").CASES:
            name = f"{path.stem}-{getattr(case.f, '__qualname__', case.name)}"
            found[f"{name}-{counts[name]}"] = case
            counts[name] += 1
    return found
