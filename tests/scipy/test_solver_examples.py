"""Each example asserts its own results."""

import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


def example(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


@pytest.mark.parametrize(
    ("name", "small"),
    [("poisson_conductivity", {"n": 8}), ("ode_fit", {"duration": 3.0, "noise": 0.005, "rtol": 1e-3})],
)
def test_a_fit_saves_its_plot(name, small, tmp_path):
    pytest.importorskip("matplotlib")
    example(name)["main"](plot=tmp_path / "plot.png", **small)
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_lapack_as_a_black_box(capsys):
    example("lapack_black_box")["main"]()
    assert "built-in engine" in capsys.readouterr().out


def test_lapack_as_a_black_box_in_torch(capsys):
    pytest.importorskip("torch")
    example("lapack_black_box")["main_in_torch"]()
    assert "PyTorch" in capsys.readouterr().out
