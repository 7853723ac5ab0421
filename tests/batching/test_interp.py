"""The derivative of `np.interp` stays in the batch, and in one recording, whether its tables are traced or not."""

import numpy as np
import pytest

import chainrules as cr
from tests.batching.agreement import assert_agree, looped
from tests.compiler.agreement import check

XP, FP = np.array([0.0, 0.5, 2.0, 3.0]), np.array([1.0, -1.0, 0.5, 4.0])
X = np.array([-1.0, 0.0, 0.2, 0.5, 2.0, 2.5, 3.0, 7.0])


@pytest.mark.parametrize("options", [{}, {"left": 2.0, "right": -2.0}, {"period": 3.5}])
@pytest.mark.parametrize("argnums", [0, 2, (0, 1, 2)])
def test_no_loop(options, argnums, monkeypatch):
    def slope(x):
        return cr.grad(np.interp, argnums)(x, XP, FP, **options)

    expected = looped(slope, X)
    for module in ("mapping", "calls"):
        monkeypatch.setattr(f"chainrules.batching.{module}.loop", None)
    assert_agree(cr.vmap(slope)(X), expected)


def test_one_recording_serves_all_intervals():
    check(cr.grad(lambda x: np.sum(np.interp(x, XP, FP))), (X + 0.1,), (X[::-1] - 0.1,))


def test_one_unsorted_example_is_refused():
    with pytest.raises(cr.NoRuleError, match="increasing"):
        cr.vmap(lambda xp: cr.grad(np.interp)(1.0, xp, FP))(np.stack([XP, XP[::-1]]))
