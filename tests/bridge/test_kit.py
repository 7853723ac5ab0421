"""The public kit: the shipped bridges use nothing else, and its conformance test tells good bridges from bad."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import chainrules as cr
from tests.bridge.engines import everywhere
from tests.test_layers import imports_of

ROOT = Path(cr.__file__).parent


@everywhere
def test_each_shipped_bridge_conforms(engine):
    cr.testing.test_bridge(
        lambda f, x: engine.grad(f, x)[0],
        jvp=lambda f, x, dx: engine.jvp(f, [x], [dx]),
        hessian=engine.hessian,
        complex=hasattr(engine, "conjugates"),
    )


def test_the_shipped_bridges_use_only_public_names():
    shared = {"__init__.py", "borrowed.py", "kit"}
    files = [
        path for path in (ROOT / "bridge").rglob("*.py") if path.relative_to(ROOT / "bridge").parts[0] not in shared
    ]
    public = {f"chainrules.core.{name}" for name in cr.__all__} | {
        f"chainrules.bridge.{name}" for name in cr.bridge.__all__
    }
    own = tuple(
        f"chainrules.{name}." for name in ("bridge.torch", "bridge.jax", "bridge.scopes", "core.values.aliases")
    )
    names = {name for path in files for name in imports_of(path) if name.startswith("chainrules.")}
    assert "chainrules.bridge.Bridge" in names
    assert [name for name in names - public if not name.startswith(own)] == []


def test_the_example_for_mygrad():
    """It registers a bridge for the whole process, so it gets its own."""
    pytest.importorskip("mygrad")
    code = "import runpy; runpy.run_path('examples/mygrad_bridge.py', run_name='__main__')"
    assert "The bridge passes" in subprocess.check_output([sys.executable, "-c", code], cwd=ROOT.parent, text=True)


@pytest.mark.parametrize(
    ("fault", "promise"),
    [
        ({"detach": lambda self, x: x}, "makes a constant"),
        ({"records": False}, "the body ran 2 times"),
        ({"conjugates": True}, "conjugated"),
        ({}, None),
    ],
)
def test_a_faulty_bridge_is_told_so(fault, promise):
    class Node:
        def __init__(self, value, back=None):
            self.value, self.back = value, back

    class Tiny(cr.bridge.Bridge):
        """Reverse mode by recursion, along every path."""

        arrays, records, conjugates = (Node,), True, False

        def bind(self, op, xs):
            wanted, values = tuple(i for i, x in enumerate(xs) if x.back), [x.value for x in xs]
            op = op.recording(wanted) if self.records else op
            ys = op.evaluate(values)

            def back(k, dy):
                cotangents = {
                    k: np.conj(dy) if self.conjugates and op.arity == 1 and np.iscomplexobj(xs[0].value) else dy
                }
                for i, dx in op.pull_back(lambda op, xs: op.evaluate(xs), values, ys, cotangents, wanted).items():
                    xs[i].back(dx)

            return [Node(y, lambda dy, k=k: back(k, dy)) for k, y in enumerate(ys)]

        def detach(self, x):
            return Node(x.value)

    def grad(f, x):
        parts = []
        f(Node(x, parts.append)).back(np.ones(()))
        return sum(parts)

    type("Faulty", (Tiny,), fault)().register()
    if promise is None:
        cr.testing.test_bridge(grad, complex=True)
        with pytest.raises(AssertionError, match="the Hessian was"):
            cr.testing.test_bridge(grad, hessian=lambda f, x: np.zeros((3, 3)))
    else:
        with pytest.raises(AssertionError, match=promise):
            cr.testing.test_bridge(grad, complex=True)
