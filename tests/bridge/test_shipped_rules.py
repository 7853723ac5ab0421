"""Shipped rules through every bridge, against the engine's derivative of its own function."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import chainrules as cr
from tests.bridge.engines import among

RANDOM = np.random.default_rng(0)
A, B, DA, DB = RANDOM.uniform(0.2, 0.9, (4, 3, 3))
A = A + 2 * np.eye(3)

# Each is spelt so that it runs in NumPy and in all four engines.
SAMPLE = {
    **{name: lambda xp, a, b, name=name: getattr(xp, name)(b) * a for name in (
        "exp", "log", "log1p", "expm1", "sqrt", "sin", "cos", "tan", "tanh", "arcsin", "arctan", "arctanh", "abs"
    )},
    **{name: lambda xp, a, b, name=name: getattr(xp, name)(a, b) for name in (
        "maximum", "minimum", "logaddexp", "arctan2", "matmul"
    )},
    **{name: lambda xp, a, b, name=name: getattr(xp, name)(a * b, 0) for name in ("sum", "mean", "prod", "cumsum")},
    "arithmetic": lambda xp, a, b: a**b - a / b[0],
    "where": lambda xp, a, b: xp.where(b > 0.5, a, b),
    "clip": lambda xp, a, b: xp.clip(b, 0.4, 0.7) * a,
    "max": lambda xp, a, b: xp.max(a * b),
    "index": lambda xp, a, b: a[[0, 0, 2], 1:] * b[:, :2],
    "reshape": lambda xp, a, b: a.T.reshape((9,)) * b.ravel(),
    "concatenate": lambda xp, a, b: xp.concatenate([a, b, a], 1),
    "stack": lambda xp, a, b: xp.stack([a, b]),
    "roll": lambda xp, a, b: xp.roll(a, 1, 0) * b,
    "tril": lambda xp, a, b: xp.tril(a) * xp.diag(b),
    "einsum": lambda xp, a, b: xp.einsum("ij,kj->ik", a, b),
    "outer": lambda xp, a, b: xp.outer(a[0], b[1]),
    "inv": lambda xp, a, b: xp.linalg.inv(a + b),
    "solve": lambda xp, a, b: xp.linalg.solve(a, b),
    "det": lambda xp, a, b: xp.linalg.det(a + b),
    "norm": lambda xp, a, b: xp.linalg.norm(a[0] + b[1]),
    "cholesky": lambda xp, a, b: xp.linalg.cholesky(a @ a.T + b @ b.T),
    "eigh": lambda xp, a, b: xp.linalg.eigh(a @ a.T + b @ b.T)[0],
}  # fmt: skip


@among("torch", "jax.jit", "autograd", "pytensor")
@pytest.mark.parametrize("name", SAMPLE)
def test_a_rule_agrees_with_the_engine(engine, name):
    formula, xp = SAMPLE[name], engine.xp
    bridged = cr.primitive(lambda a, b: formula(np, a, b))

    # One graph holds both, each with arguments of its own, so that one compilation serves.
    def both(a, b, own_a, own_b):
        return xp.sum(xp.sin(bridged(a, b))) + xp.sum(xp.sin(formula(xp, own_a, own_b)))

    da, db, own_da, own_db = engine.grad(both, A, B, A, B)
    assert np.any(own_da)
    assert_allclose([da, db], [own_da, own_db], rtol=1e-9, atol=1e-12)
    along = engine.jvp(lambda a, b: xp.sum(xp.sin(bridged(a, b))), [A, B], [DA, DB])
    assert_allclose(along, np.sum(own_da * DA + own_db * DB), rtol=1e-9, atol=1e-12)
