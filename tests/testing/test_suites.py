"""A library's one line of pytest."""

import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import chainrules as cr

LIBRARY = """
import numpy as np
import chainrules as cr

cube = cr.primitive(lambda x, *, k=1.0: k * x**3)
cr.scalar_rule(cube, lambda y, x, k=1.0: 3 * k * x**2)

@cr.primitive
def broken(x):
    return 2 * x
cr.scalar_rule(broken, lambda y, x: 3.0)

@cr.primitive
def forgotten(x):
    return x
cr.scalar_rule(forgotten, lambda y, x: 1.0)

cr.non_differentiable(cr.primitive(lambda x: x > 0))
"""

TESTS = """
from functools import partial
import library
from chainrules.testing import *

cases = [(library.cube, 0.5), partial(library.cube, 0.5, k=2.0), (library.broken, 1.0)]
test_rules = rule_tests(library, cases, order=2)
"""


def test_each_case_is_an_item_and_a_rule_with_no_case_fails(tmp_path):
    (tmp_path / "library.py").write_text(textwrap.dedent(LIBRARY))
    (tmp_path / "test_library.py").write_text(textwrap.dedent(TESTS))
    options = ["-q", "--disable-plugin-autoload"][: 1 + (pytest.version_tuple >= (8, 4))]
    root = Path(cr.__file__).parents[1]
    command = [sys.executable, "-m", "pytest", *options, "-o", f"pythonpath={root.as_posix()!r}"]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert "3 failed, 4 passed in" in report, "the checks that were imported must not be collected"
    assert "test_rules[broken-2-frule]" in report
    assert "3/2 times the derivative" in report
    assert "scalar_rule for forgotten" in report.partition("No case runs these rules of library")[2]
    assert "chainrules/testing" not in report


def items(test):
    return {param.id: param.values[0] for param in test.pytestmark[0].args[1]}


def test_a_covered_module_passes_and_one_with_no_rules_fails():
    with cr.rule_scope():
        f = cr.primitive(lambda x, c: c * x)
        cr.rrule.register(f)(lambda f, x, c: (f(x, c), lambda dy: (cr.NoTangent(), c * float(dy), cr.NoTangent())))
        checks = items(
            cr.testing.rule_tests(sys.modules[__name__], [(f, 1.0, cr.testing.constant(2.0))], forward=False)
        )
        assert len(checks) == 2
        for check in checks.values():
            check()
    with pytest.raises(AssertionError, match="registered no rule"):
        items(cr.testing.rule_tests("json", []))["every-rule-has-a-case"]()


def test_a_malformed_case_is_refused_at_once():
    with pytest.raises(TypeError, match="a case is a tuple"):
        cr.testing.rule_tests("json", [np.sin, 0.3])
