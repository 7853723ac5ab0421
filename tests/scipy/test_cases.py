"""Every case: its value and dtype against SciPy's, and its derivatives by the checker. Every rule has a case."""

import contextlib

import numpy as np
import pytest

import chainrules as cr
from chainrules import testing
from chainrules.core.dispatch.primitive import Primitive
from chainrules.core.values.trees import leaves
from chainrules.testing.tree import Tree
from tests.scipy.case import all_cases
from tests.scipy.cases.stats import INSIDE, QUANTILES, differentiable_methods, is_discrete

CASES = all_cases()
FAMILIES = (
    *("special", "linalg", "stats", "fft", "signal", "spatial", "integrate._samples", "interpolate", "ndimage"),
    *("_mirrors", "_classes", "_convolving"),
)


def assert_scipys(value, expected, eps):
    value, expected = leaves(value), leaves(expected)
    assert [path for path, _ in value] == [path for path, _ in expected]
    for (_, ours), (_, theirs) in zip(value, expected):
        ours, theirs = np.asarray(ours), np.asarray(theirs)
        assert (ours.shape, ours.dtype.kind) == (theirs.shape, theirs.dtype.kind)
        if theirs.dtype.kind not in "fc":
            np.testing.assert_array_equal(ours, theirs)
            continue
        assert ours.dtype == theirs.dtype
        rounding = 2000 * eps
        scale = np.max(np.abs(theirs), where=np.isfinite(theirs), initial=0)
        np.testing.assert_allclose(ours, theirs, rtol=rounding, atol=rounding * scale)


def traced(case):
    """The case as a function of its floats, and those floats."""
    tree = Tree(case.args, str)
    return lambda *floats: case.call(*tree.assemble(floats)), tree.parts_of_value(tree.value)


def order_of(name, floats):
    """A function's first case goes to second order. Later ones on arrays try other options of the same rule."""
    variant = not name.endswith("-0") and any(map(np.ndim, floats))
    return 1 if variant and CASES[name].order == 2 else CASES[name].order


def with_pullback(f):
    """The results of `f`, and their pullback at a cotangent that depends on them."""

    def flat(*floats):
        return np.concatenate([np.ravel(leaf) for _, leaf in leaves(f(*floats)) if np.result_type(leaf).kind in "fc"])

    def both(*floats):
        y, pullback = cr.vjp(flat, *floats)
        return y, pullback(np.cos(np.arctan(np.real(y)) + np.arange(y.size, dtype=y.real.dtype)) * (1 + y / 8))

    return both


@pytest.mark.parametrize("name", CASES)
def test_case(name):
    case = CASES[name]
    f, floats = traced(case)
    seen = []
    cr.vjp(lambda *args: seen.append(cr.ignore_derivatives(f(*args))) or 0.0, *floats)
    assert_scipys(seen[0], f(*floats), max(np.finfo(np.result_type(x)).eps for x in floats))
    if getattr(case, "lean", False):
        testing.test_grads(with_pullback(f), *floats)
    elif case.whole:
        testing.test_grads(case.call, *case.args, order=order_of(name, floats))
    else:
        for check in (testing.test_rrule, testing.test_frule):
            check(case.f, *case.args, fkwargs=case.fkwargs, order=order_of(name, floats))


def rules_of_the_families():
    modules = tuple(f"chainrules.scipy.{family}" for family in FAMILIES)
    return [rule for rule in {*cr.rrule.signatures(), *cr.frule.signatures()} if rule.module.startswith(modules)]


def test_every_rule_has_a_case(monkeypatch):
    """A ufunc must be the function of a case. A primitive must run in a case, or in its first or second derivative."""
    functions = {rule.function for rule in rules_of_the_families() if rule.name != "non_differentiable"}
    functions -= {f for f in functions if isinstance(f, Primitive) and not any(x in f.__module__ for x in FAMILIES)}
    functions -= {f for f in functions if isinstance(f, Primitive) and "sparse" in f.__module__}  # see test_sparse.py
    assert len(functions) > 700
    reached = set()

    def recording(f, body):
        return lambda *args, **kwargs: reached.add(f) or body(*args, **kwargs)

    for f in functions:
        if isinstance(f, Primitive):
            monkeypatch.setattr(f, "body", recording(f, f.body))
    for name, case in CASES.items():
        f, floats = traced(case)
        if order_of(name, floats) >= 2 or getattr(case, "lean", False):
            reached.add(case.f)
            f(*floats)
            with contextlib.suppress(cr.NoRuleError):  # an argument whose derivative is not implemented
                cr.jvp(f, tuple(floats), tuple(floats))
    for name in INSIDE:  # these refuse tracers, are steps, or are defined once for all
        distribution = getattr(cr.scipy.stats, name)
        others = {"median", "interval", "std", *(QUANTILES if is_discrete(name) else ())} if name != "norm" else set()
        reached |= {
            getattr(distribution, m) for m in distribution._methods - set(differentiable_methods(name)) | others
        }
    missing = sorted(getattr(f, "__qualname__", f.__name__) for f in functions - reached)
    assert not missing, f"Add a case to tests/scipy/cases for: {' '.join(missing)}"
