"""NumPy's and SciPy's part of the survey of functions that others wrote."""

import pytest

from benchmarks.foreign_code import CASES, outcomes

COMPILED = {"gaussian_kde"}
SURVEY = [(module, name) for module in CASES if module.startswith(("numpy", "scipy")) for name in CASES[module]]


@pytest.mark.parametrize(("module", "name"), SURVEY)
def test_never_silently_wrong(module, name):
    pytest.importorskip(module)
    (plain, plain_remark), (adapted, remark) = outcomes(module, name)
    assert plain != "wrong", plain_remark
    assert adapted == "right" or (adapted == "raises" and name in COMPILED), remark
