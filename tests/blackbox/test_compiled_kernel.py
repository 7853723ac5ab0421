"""The example asserts its own results."""

import runpy
from pathlib import Path

import pytest


@pytest.fixture(scope="module")
def example():
    pytest.importorskip("numba")
    return runpy.run_path(str(Path(__file__).parents[2] / "examples" / "compiled_kernel.py"))


@pytest.mark.parametrize(
    ("needs", "main", "shows"),
    [("numpy", "main", "built-in"), ("torch", "main_in_torch", "PyTorch"), ("jax", "main_in_jax", "JAX")],
)
def test_a_compiled_kernel_to_second_order(example, needs, main, shows, capsys):
    pytest.importorskip(needs)
    example[main]()
    assert shows in capsys.readouterr().out
