"""The examples that need no extra. Each asserts its own results; the others run beside the tests of their extra."""

import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.mark.parametrize(
    ("name", "shows"),
    [
        ("demo", "transpose"),
        ("custom_matrix", "Tangent(RankOne"),
        ("straight_through", "[4. 4.]"),
        ("named_tuples", "Layer("),
        ("dictionaries", "'w'"),
    ],
)
def test_example(name, shows, capsys):
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    assert shows in capsys.readouterr().out
