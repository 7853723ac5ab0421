"""Comparing a solver with a closed form of its answer."""

import numpy as np

import chainrules as cr


def agrees(f, exact, x, rtol=1e-7, order=2):
    """The value and the derivatives of `f` are those of `exact`, in every mix of the two modes."""
    v = 1 + np.cos(np.arange(np.size(x))).reshape(np.shape(x))[()] / 2

    def forward(g):
        return lambda x: cr.jvp(g, (x,), (v,))[1]

    def loss(g):
        def scalar(x):
            y = np.ravel(g(x))
            return np.sum(np.abs(y + 3 + np.arange(y.size) / y.size) ** 2)

        return scalar

    transforms = [lambda g: lambda x: np.hstack(cr.value_and_grad(g)(x)), forward]
    if order > 1:
        transforms += [
            lambda g: forward(cr.grad(g)),
            lambda g: forward(forward(g)),
            lambda g: cr.grad(forward(g)),
            lambda g: cr.grad(lambda x: np.sum(cr.grad(g)(x) * v)),
        ]
    for transform in transforms:
        expected = transform(loss(exact))(x)
        np.testing.assert_allclose(transform(loss(f))(x), expected, rtol=rtol, atol=rtol * np.max(np.abs(expected)))
