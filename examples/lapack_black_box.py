"""A compiled routine that overwrites its inputs, differentiated twice from the equation that it solves."""

import numpy as np
from scipy.linalg import lapack

import chainrules as cr


@cr.primitive
def gesv(a, b):
    """Solve a @ x = b with LAPACK, which leaves its factors in `a` and the solution in `b`."""
    _, _, x, info = lapack.dgesv(a, b, overwrite_a=True, overwrite_b=True)
    if info:
        raise np.linalg.LinAlgError(f"dgesv failed with info = {info}")
    return x


cr.implicit_rule(gesv, lambda x, a, b: a @ x - b)


def problem():
    """LAPACK works in place only on arrays in Fortran's order."""
    rng = np.random.default_rng(0)
    return np.asfortranarray(rng.normal(size=(3, 3)) + 4 * np.eye(3)), rng.normal(size=3)


def expected_hessian(a, b):
    return cr.hessian(lambda a: np.sum(np.linalg.solve(a, b) ** 2))(a)


def main():
    a, b = problem()
    gesv(a, b)
    assert not np.allclose(a, problem()[0]), "the routine overwrites its inputs"

    a, b = problem()
    hessian = cr.hessian(lambda a: np.sum(gesv(a, b) ** 2))(a)
    np.testing.assert_array_equal(a, problem()[0])  # under differentiation, it works on copies
    np.testing.assert_allclose(hessian, expected_hessian(a, b), atol=1e-12)
    print("built-in engine:", hessian[0, 0, 0])


def main_in_torch():
    import torch

    a, b = problem()
    torch_a, torch_b = map(torch.from_numpy, problem())
    hessian = torch.autograd.functional.hessian(lambda a: gesv(a, torch_b).square().sum(), torch_a).numpy()
    np.testing.assert_array_equal(torch_a.numpy(), a)
    np.testing.assert_allclose(hessian, expected_hessian(a, b), atol=1e-12)
    print("PyTorch:        ", hessian[0, 0, 0])


if __name__ == "__main__":
    main()
    main_in_torch()
