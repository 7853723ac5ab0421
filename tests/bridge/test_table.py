"""The manual's table of engines against transformations. Each cell that says "yes" is tried here."""

import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import chainrules as cr
from tests.bridge.engines import engine_named
from tests.bridge.functions import V, X

PAGE = (Path(__file__).parents[2] / "docs" / "engines.md").read_text("utf-8")
HEAD, _, *ROWS = (
    [cell.strip() for cell in line.split("|")[1:-1]]
    for line in re.search(r"^\| engine \| reverse.*?\n\n", PAGE, re.M | re.S)[0].strip().splitlines()
)
CELLS = [(row[0].lower(), column, cell) for row in ROWS for column, cell in zip(HEAD[1:], row[1:])]
total = cr.primitive(lambda x: np.sum(x))


def square(native=False):
    """x * x, with the slope x ** 3. Returns it, and the classes that its body has seen."""
    seen = set()
    f = cr.primitive(lambda x: (seen.add(type(x)), x * x)[1], native=native, out=lambda x: x)
    cr.scalar_rule(f, lambda y, x: x * y)
    return f, seen


def compiled_slope(name, engine, f):
    if name == "pytorch":
        engine.xp.compiler.reset()
        return engine.grad(engine.xp.compile(lambda x: f(x).sum(), backend="aot_eager", fullgraph=True), X)[0]
    if name == "mlx":
        return engine.value(engine.xp.compile(engine.xp.grad(lambda x: f(x).sum())), X)
    compiling = {"jax": "jax.jit", "tensorflow": "tf.function"}.get(name, name)
    return engine_named(compiling).grad(lambda x: total(f(x)), X)[0]


def mapped(name, engine, f):
    if name == "pytensor":
        row = engine.xp.vector()
        return lambda rows: engine.pytensor.graph.vectorize_graph(f(row), {row: rows})
    if name == "tensorflow":
        return lambda rows: engine.tf.map_fn(f, rows)
    return getattr(engine, "jax", engine.xp).vmap(f)


@pytest.mark.parametrize(("name", "column", "cell"), [cell for cell in CELLS if cell[2] != "n/a"])
def test_a_cell(name, column, cell):
    engine = engine_named("torch" if name == "pytorch" else name)
    f, seen = square(native=column == "native" or cell.startswith("if native"))
    assert cell.startswith(("yes", "if native", "no"))
    if column in ("reverse", "native"):
        assert_allclose(engine.grad(lambda x: total(f(x)), X)[0], X**3)
        assert (np.ndarray not in seen) == (column == "native" and cell == "yes")
    elif column == "forward":
        assert_allclose(engine.jvp(f, [X], [V]), X**3 * V)
    elif column == "higher orders":
        assert_allclose(engine.hessian(lambda x: total(f(x)), X), np.diag(X**2 + X**4))
    elif column == "compiled":
        assert_allclose(compiled_slope(name, engine, f), X**3)
    elif column == "mapped" and name == "casadi":
        x = engine.xp.MX.sym("x")
        assert_allclose(engine.grad(lambda v: total(engine.xp.Function("f", [x], [f(x)]).map(3)(v.T)), X)[0], X**3)
    else:
        assert column == "mapped"
        rows = np.stack([X, V])
        assert_allclose(engine.grad(lambda rows: total(mapped(name, engine, f)(rows)), rows)[0], rows**3)
