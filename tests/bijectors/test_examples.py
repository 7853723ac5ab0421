"""The examples and the benchmark, run small. Each asserts its own results."""

import pytest


def test_structured_matrices(capsys):
    from examples import structured_matrices

    structured_matrices.main(n=20_000)
    assert "20000 by 20000" in capsys.readouterr().out


def test_bijector_fit(tmp_path):
    pytest.importorskip("scipy")
    pytest.importorskip("matplotlib")
    from examples import bijector_fit

    bijector_fit.main(tmp_path / "fit.png", count=3000)
    assert (tmp_path / "fit.png").read_bytes().startswith(b"\x89PNG")


def test_benchmark(capsys):
    from benchmarks import bijectors

    bijectors.main(sizes=(3, 4), pattern="lkj", budget=0)
    assert "| lkj_link |" in capsys.readouterr().out
