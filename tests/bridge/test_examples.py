import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(("name", "needs"), [("torch_model", "torch"), ("jax_jit", "jax"), ("pymc_likelihood", "pymc")])
def test_example(name, needs, capsys):
    pytest.importorskip(needs)
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
    assert "rate" in capsys.readouterr().out


def test_no_engine_is_imported_before_its_values_appear():
    code = "import sys, chainrules; assert not {'torch', 'jax', 'autograd', 'pytensor'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)
