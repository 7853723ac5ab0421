"""Every rule against finite differences and against its own body."""

import ast
import copy
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import chainrules as cr
from chainrules import bijectors as bj
from chainrules.testing import rule_tests
from tests.bijectors.cases import CASES, as_loss

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
WITH_ARRAYS = [name for name in CASES if name != "map_concat-ragged"]

test_rules = rule_tests(bj, CASES.values(), order=2)


def test_every_function_has_a_case():
    assert {f.__name__ for f, *_ in CASES.values()} == set(bj.__all__) - {"is_differentiating"}


@pytest.mark.parametrize("name", WITH_ARRAYS)
def test_the_body_has_the_same_derivative(name):
    call, xs, weights = as_loss(name)
    before = copy.deepcopy(xs)
    by_rule = cr.vjp(call, *xs)[1](weights)
    with cr.rule_scope():
        cr.opt_out(CASES[name][0])
        by_body = cr.vjp(call, *xs)[1](weights)
    for x, old, found, expected in zip(xs, before, by_rule, by_body):
        assert_allclose(found, expected, rtol=1e-10, atol=1e-13)
        assert np.array_equal(x, old)


@pytest.mark.parametrize("name", [name for name in WITH_ARRAYS if not name.startswith(("map_col", "pd_logpdf"))])
def test_single_precision_is_kept(name):
    call, xs, weights = as_loss(name)
    narrow = [np.float32(x) for x in xs]
    y, pullback = cr.vjp(call, *narrow)
    assert y.dtype == call(*narrow).dtype == np.float32
    for found, expected in zip(pullback(weights), cr.vjp(call, *xs)[1](weights)):
        assert_allclose(found, expected, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("name", WITH_ARRAYS)
def test_compiled_gradients_follow_their_arguments(name):
    call, xs, weights = as_loss(name)
    gradient = cr.grad(lambda xs: np.sum(weights * call(*xs)))
    compiled = cr.compile(gradient)
    for factor in (1.0, 0.9):
        moved = [factor * x for x in xs]
        for found, expected in zip(compiled(moved), gradient(moved)):
            assert_allclose(found, expected, rtol=1e-10, atol=1e-13)


def test_the_package_uses_only_public_names_and_numpy():
    taken, outside = set(), set()
    for path in Path(bj.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                outside |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and node.level == 0:
                outside.add(node.module)
            elif isinstance(node, ast.ImportFrom) and node.level > 1:
                taken |= {f"{node.module}.{alias.name}" if node.module else alias.name for alias in node.names}
    assert "rrule" in taken and taken <= set(cr.__all__)
    assert outside <= {"__future__", "collections.abc", "functools", "itertools", "math", "numpy", "typing"}
