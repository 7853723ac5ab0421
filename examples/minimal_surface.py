"""Solve the minimal surface equation by Newton's method, with no hand-written Jacobian and no pattern given.

Run it as `python examples/minimal_surface.py [points per side]`.
"""

import sys

import numpy as np
from scipy.sparse.linalg import spsolve

import chainrules as cr


def residual(inside, frame, h):
    """(1 + u_y^2) u_xx - 2 u_x u_y u_xy + (1 + u_x^2) u_yy, by central differences. `frame` holds the boundary."""
    u = frame + np.pad(inside.reshape(len(frame) - 2, -1), 1)
    centre, east, west, north, south = u[1:-1, 1:-1], u[2:, 1:-1], u[:-2, 1:-1], u[1:-1, 2:], u[1:-1, :-2]
    u_x, u_y = (east - west) / (2 * h), (north - south) / (2 * h)
    u_xx, u_yy = (east - 2 * centre + west) / h**2, (north - 2 * centre + south) / h**2
    u_xy = (u[2:, 2:] - u[2:, :-2] - u[:-2, 2:] + u[:-2, :-2]) / (4 * h**2)
    return np.ravel((1 + u_y**2) * u_xx - 2 * u_x * u_y * u_xy + (1 + u_x**2) * u_yy)


def newton(f, u, *args):
    jacobian = cr.jacobian(f, sparse=True)  # made once, so that all steps share its pattern and colouring
    for iteration in range(1, 21):
        matrix = jacobian(u, *args)
        step = spsolve(matrix, f(u, *args))
        u = u - step
        print(f"step {iteration}: {np.max(np.abs(step)):.1e}, with {matrix.nnz:,} stored entries")
        if np.max(np.abs(step)) < 1e-10:
            return u
    raise RuntimeError("Newton's method did not converge.")


def main(n=101):
    line, h = np.linspace(-1, 1, n, retstep=True)
    x, y = np.meshgrid(line, line, indexing="ij")
    exact = np.log(np.cos(y) / np.cos(x))  # Scherk's surface
    frame = exact - np.pad(exact[1:-1, 1:-1], 1)
    guess = -np.log(np.cos(1)) * (x**2 - y**2)
    found = newton(residual, guess[1:-1, 1:-1].ravel(), frame, h)
    error = np.max(np.abs(found - exact[1:-1, 1:-1].ravel()))
    print(f"{found.size:,} unknowns: {error:.1e} from Scherk's surface, at h**2 = {h**2:.1e}")
    assert error < 0.1 * h**2


if __name__ == "__main__":
    main(*map(int, sys.argv[1:2]))
