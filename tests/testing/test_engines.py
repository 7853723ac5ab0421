"""`test_engine` passes the engines that keep the contract, and names the promise that a damaged one breaks."""

import ast
from pathlib import Path

import numpy as np
import pytest

import chainrules as cr
from chainrules.testing import test_engine
from examples import forward_engine, reverse_engine
from tests.testing.specimens import A, U


def test_the_built_in_engine():
    before = cr.rrule.signatures()
    test_engine(cr.grad, jvp=cr.jvp, order=2)
    assert cr.rrule.signatures() == before


def test_the_example_engines():
    test_engine(reverse_engine.grad, jvp=forward_engine.jvp, order=2)


@pytest.mark.parametrize(
    "f",
    [
        lambda a: np.linalg.slogdet(a @ a.T)[1] + np.linalg.solve(a, U).sum(),
        lambda a: np.einsum("ij,jk->", a, np.sort(a, axis=0)) + np.var(np.concatenate([a[0], a[::2, 1]])),
        lambda a: np.abs(np.fft.fft(np.cumprod(a, axis=1))).max(),
    ],
)
def test_the_example_engines_run_the_shipped_rules(f):
    gradient = cr.grad(f)(A)
    np.testing.assert_allclose(reverse_engine.grad(f)(A), gradient)
    np.testing.assert_allclose(forward_engine.jvp(f, (A,), (A.T,))[1], np.sum(gradient * A.T))


@pytest.mark.parametrize("module", [reverse_engine, forward_engine])
def test_the_example_engines_use_only_public_names(module):
    nodes = list(ast.walk(ast.parse(Path(module.__file__).read_text())))
    used = {n.attr for n in nodes if isinstance(n, ast.Attribute) and getattr(n.value, "id", "") == "cr"}
    assert used <= {*cr.__all__, "testing"}
    assert not any(isinstance(n, ast.ImportFrom) for n in nodes)


def damaged(module, old, new):
    source = Path(module.__file__).read_text()
    assert old in source
    namespace = {"__name__": "damaged"}
    exec(source.replace(old, new), namespace)
    return namespace


@pytest.mark.parametrize(
    ("promise", "old", "new"),
    [
        ("An rrule decides", 'found is None and hasattr(f, "body")', 'hasattr(f, "body")'),
        ("body is differentiated", "f.body(*args, **kwargs)", "f.body(*values, **kwargs)"),
        ("used twice", "cotangents.get(id(node), cr.ZeroTangent())", "cr.ZeroTangent()"),
        (
            "never written to",
            "cr.accumulate(",
            "(lambda a, t: t if isinstance(a, cr.AbstractZero) else cr.accumulate(a, t))(",
        ),
        (
            "that of a constant never is",
            "step_pullback(gather(y, outputs))[1:]",
            "[*map(cr.unthunk, step_pullback(gather(y, outputs))[1:])]",
        ),
        ("Keywords reach the rule", "f, *values, **kwargs)", "f, *values)"),
        ("A traced one", " or self.tape.unwrap(kwargs)[1]", ""),
        ("gets one, and can", "class Config(cr.HasReverseMode)", "class Config(cr.RuleConfig)"),
        (
            "argument's dtype",
            "cr.materialize(vjp(f, x)[1](1.0)[0], x)",
            "cr.materialize(vjp(f, x)[1](1.0)[0], x).astype(float)",
        ),
        (
            "never counts as a constant",
            "    def process(",
            "    def __float__(self):\n        return float(self.value)\n\n    def process(",
        ),
        ("outer one are constants", " and leaf.tape is self", ""),
    ],
)
def test_a_damaged_reverse_engine(promise, old, new):
    with pytest.raises(AssertionError, match=promise):
        test_engine(damaged(reverse_engine, old, new)["grad"], order=2)


@pytest.mark.parametrize(
    ("promise", "old", "new"),
    [
        ("An frule alone", 'found is None and hasattr(f, "body")', 'hasattr(f, "body")'),
        ("Keywords reach the rule", "f, *values, **kwargs)", "f, *values)"),
        ("outer one are constants", " and leaf.level == level", ""),
    ],
)
def test_a_damaged_forward_engine(promise, old, new):
    with pytest.raises(AssertionError, match=promise):
        test_engine(jvp=damaged(forward_engine, old, new)["jvp"], order=2)


def test_finite_differences_are_no_engine():
    def grad(f):
        return lambda x: np.array([(f(x + step) - f(x - step)) / 2e-5 for step in 1e-5 * np.eye(len(x))])

    with pytest.raises(AssertionError, match="An rrule decides"):
        test_engine(grad)


def test_bad_calls():
    with pytest.raises(TypeError, match="grad"):
        test_engine()
    with pytest.raises(ValueError, match="order"):
        test_engine(cr.grad, order=3)
