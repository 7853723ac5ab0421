"""A Numba kernel and its compiled pullback, differentiated twice in the built-in engine, PyTorch and JAX.

The kernel is the pull on each of n coupled oscillators. The function and its gradient take O(n) memory.
"""

import math

import numba
import numpy as np

import chainrules as cr


@cr.primitive(out=lambda phase: phase)
@numba.njit
def pull(phase):
    y = np.zeros_like(phase)
    for i in range(len(phase)):
        for j in range(len(phase)):
            y[i] += math.sin(phase[j] - phase[i])
    return y


# A plain kernel in a pullback serves first-order reverse mode alone. As a primitive, it can be traced.
@cr.primitive
@numba.njit
def pull_adjoint(phase, dy):
    dphase = np.zeros_like(phase)
    for i in range(len(phase)):
        for j in range(len(phase)):
            dphase[i] += math.cos(phase[j] - phase[i]) * (dy[j] - dy[i])
    return dphase


@cr.rrule.register(pull)
def pull_rrule(f, phase):
    return f(phase), lambda dy: (cr.NoTangent(), pull_adjoint(phase, dy))


def gaps(v):
    return v - v[:, None]


# This rule is made of primitives and NumPy, so the chain ends here: every further order traces it.
@cr.rrule.register(pull_adjoint)
def pull_adjoint_rrule(f, phase, dy):
    def pullback(u):
        dphase = cr.Thunk(lambda: -np.sum(np.sin(gaps(phase)) * gaps(dy) * gaps(u), axis=1))
        return cr.NoTangent(), dphase, cr.Thunk(lambda: f(phase, u))  # the Jacobian is symmetric

    return f(phase, dy), pullback


PHASE = np.array([0.3, -1.2, 2.0, 0.9])


def loss(phase):
    return (pull(phase) ** 2).sum()


def require_right(engine, hessian):
    expected = cr.hessian(lambda phase: np.sum(np.sin(gaps(phase)).sum(axis=1) ** 2))(PHASE)
    np.testing.assert_allclose(hessian, expected, atol=1e-12)
    print(f"{engine:16}", np.asarray(hessian)[0])


def main():
    cr.testing.test_rrule(pull_adjoint, PHASE, np.array([1.0, -0.5, 0.2, 0.7]))
    cr.testing.test_rrule(pull, PHASE, order=2)
    cr.testing.test_frule(pull, PHASE, order=2)
    require_right("built-in engine", cr.hessian(loss)(PHASE))


def main_in_torch():
    import torch

    phase = torch.tensor(PHASE, requires_grad=True)
    assert torch.autograd.gradgradcheck(pull, phase)
    require_right("PyTorch", torch.func.hessian(loss)(phase.detach()).numpy())


def main_in_jax():
    import jax

    with jax.enable_x64(True):
        require_right("JAX", jax.jit(jax.hessian(loss))(PHASE))


if __name__ == "__main__":
    main()
    main_in_torch()
    main_in_jax()
