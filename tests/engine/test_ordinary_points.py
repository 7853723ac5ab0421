"""The tests inside a shipped formula are no special cases, so an ordinary point takes one run at second order too."""

import numpy as np
import pytest

import chainrules as cr

scipy = pytest.importorskip("chainrules.scipy")
from chainrules.scipy import signal, stats  # noqa: E402

W = np.array([0.3, 1.7, 0.6, 1.1])
TURN = np.array([[1, 0.5j], [2, -1j]])
FUNCTIONS = {
    "drawdown": lambda w: np.sum((np.maximum.accumulate(w) - w) ** 2),
    "singular vectors": lambda w: np.real(np.linalg.svd(w.reshape(2, 2) * TURN)[0][1, 0]),
    "eigenvectors": lambda w: np.real(np.linalg.eig(w.reshape(2, 2) * TURN)[1][1, 0]),
    "gamma": lambda w: np.sum(stats.gamma.pdf(w, 2.5)),
    "dirichlet": lambda w: stats.dirichlet.logpdf(w[:3] / 4, W),
    "sections": lambda w: np.sum(signal.sosfilt(np.concatenate([w[:3], [1], w[2:] / 4])[None], W) ** 2),
}


@pytest.mark.parametrize("f", FUNCTIONS.values(), ids=FUNCTIONS)
def test_one_run(f):
    runs = []
    cr.hvp(lambda w: (runs.append(None), f(w))[1], W, W)
    assert len(runs) == 1
