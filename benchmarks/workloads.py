"""The functions that benchmarks/speed.py differentiates.

Each takes a `Library` and a random generator, and returns `(f, draw)`: a scalar function of one argument (a float, an
array or a tuple of arrays), and a function that draws such an argument. The same text serves every engine.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


def unrolled(count, body, state):
    for i in range(count):
        state = body(i, state)
    return state


def stepwise(step, carry, xs):
    """A scan whose steps give no y."""
    for t in range(len(xs)):
        carry, _ = step(carry, xs[t])
    return carry, None


class Library(NamedTuple):
    xp: Any
    """NumPy, or an engine's stand-in for it."""
    data: Callable = lambda array: array
    """Makes a NumPy array one of the engine's constants."""
    repeat: Callable = unrolled
    """`repeat(count, body, state)` is the engine's best loop."""
    scan: Callable = stepwise
    grad: Callable | None = None
    """Gives a gradient that the engine can differentiate again."""


PLAIN = Library(np)
WORKLOADS = {}


def workload(make):
    WORKLOADS[make.__name__] = make
    return make


def normal(*shapes, scale=1.0):
    def draw(rng):
        arrays = tuple(scale * rng.normal(size=shape) for shape in shapes)
        return arrays if len(arrays) > 1 else arrays[0]

    return draw


def log_sum_exp(xp, scores, axis):
    peak = xp.max(scores, axis=axis, keepdims=True)
    return xp.log(xp.sum(xp.exp(scores - peak), axis=axis, keepdims=True)) + peak


# Python loops over scalars and tiny arrays


@workload
def driven_map(lib, rng):
    """800 turns of a scalar map."""

    def f(gain):
        return lib.repeat(800, lambda i, z: 0.9 * z + 0.1 * lib.xp.cos(gain * z) / (1.0 + z * z), gain)

    return f, lambda rng: float(rng.uniform(0.5, 2.0))


@workload
def epidemic(lib, rng):
    """An SIR model, 300 steps of Heun's method, by its two rates."""
    xp, start = lib.xp, lib.data(np.array([0.99, 0.01, 0.0]))

    def f(rates):
        contact, recovery = rates[0], rates[1]

        def flow(state):
            infected, recovered = contact * state[0] * state[1], recovery * state[1]
            return xp.stack([-infected, infected - recovered, recovered])

        def step(i, state):
            slope = flow(state)
            return state + 0.05 * (slope + flow(state + 0.1 * slope))

        return lib.repeat(300, step, start)[2]

    return f, lambda rng: rng.uniform([0.4, 0.1], [0.6, 0.2])


@workload
def path_length(lib, rng):
    """A loop over the entries of a vector of 800."""

    def f(heights):
        def segment(i, length):
            return length + lib.xp.sqrt(1.0 + (heights[i + 1] - heights[i]) ** 2)

        return lib.repeat(799, segment, heights[0])

    return f, normal(800)


@workload
def recurrent_net(lib, rng):
    """A tanh network with 16 units, over 50 steps."""
    xp, inputs, start = lib.xp, lib.data(rng.normal(size=(50, 4))), lib.data(np.zeros(16))

    def f(weights):
        recurrent, driving = weights
        return xp.sum(lib.repeat(50, lambda t, h: xp.tanh(recurrent @ h + driving @ inputs[t]), start) ** 2)

    return f, normal((16, 16), (16, 4), scale=0.25)


@workload
def heat_equation(lib, rng):
    """40 explicit steps on a ring of 500 cells, by the initial state."""
    xp = lib.xp

    def step(i, u):
        ring = xp.concatenate([u[-1:], u, u[:1]])
        return u + 0.2 * (ring[2:] - 2.0 * u + ring[:-2]) - 0.01 * u**3

    return lambda u: xp.sum(lib.repeat(40, step, u) ** 2), normal(500)


# Long loops, by `scan`


@workload
def gated_cell(lib, rng):
    """A gated recurrent cell of 24 units, over 1,000 steps."""
    xp, inputs, start = lib.xp, lib.data(rng.normal(size=(1000, 6))), lib.data(np.zeros(24))

    def f(weights):
        gating, mixing, bias = weights

        def step(h, x):
            gates = 1 / (1 + xp.exp(-(gating @ xp.concatenate([h, x]) + bias)))
            candidate = xp.tanh(mixing @ xp.concatenate([gates[:24] * h, x]))
            return h + 0.1 * gates[24:] * (candidate - h), None

        return xp.sum(lib.scan(step, start, inputs)[0] ** 2)

    return f, normal((48, 30), (24, 30), 48, scale=0.3)


@workload
def rigid_body(lib, rng):
    """500 steps of a spinning top, by its inertia: cross products, a norm and a small solve."""
    xp, torques = lib.xp, lib.data(rng.normal(size=(500, 3)))
    identity, start = lib.data(np.identity(3)), (lib.data(np.array([0.3, 1.0, -0.2])), lib.data(np.array([0.0, 0, 1])))

    def f(root):
        inertia = identity + root @ root.T

        def step(state, torque):
            spin, axis = state
            spin = spin + 0.01 * xp.linalg.solve(inertia, torque - xp.cross(spin, inertia @ spin))
            axis = axis + 0.01 * xp.cross(spin, axis)
            return (spin, axis / xp.linalg.norm(axis)), None

        spin, axis = lib.scan(step, start, torques)[0]
        return spin @ axis

    return f, normal((3, 3), scale=0.5)


@workload
def inner_descent(lib, rng):
    """A validation loss after 100 steps of gradient descent, by the penalties of the inner problem."""
    xp, rates, start = lib.xp, lib.data(np.linspace(0.2, 0.05, 100)), lib.data(np.zeros(10))
    design, held_out = (lib.data(rng.normal(size=(40, 10))) for _ in range(2))

    def f(logs):
        slope = lib.grad(lambda w: xp.mean(xp.log1p(xp.exp(-(design @ w)))) + xp.sum(xp.exp(logs) * w * w))
        w = lib.scan(lambda w, rate: (w - rate * slope(w), None), start, rates)[0]
        return xp.mean((held_out @ w - 1) ** 2)

    return f, normal(10, scale=0.3)


# Small arrays, where the cost of each call counts


def chain_of_springs(lib, size):
    def f(x):
        stretch = x[1:] - x[:-1]
        return lib.xp.sum(0.5 * stretch**2 + 0.25 * (x[1:] ** 2 - 1.0) ** 2)

    return f, normal(size)


@workload
def springs_80(lib, rng):
    return chain_of_springs(lib, 80)


@workload
def hierarchical(lib, rng):
    """The log density of twelve binomial rates with a shared prior."""
    xp, trials = lib.xp, rng.integers(20, 60, 12)
    wins, trials = lib.data(rng.binomial(trials, 0.3) * 1.0), lib.data(trials * 1.0)

    def f(q):
        centre, log_spread, offsets = q[0], q[1], q[2:]
        logits = centre + xp.exp(log_spread) * offsets
        fit = xp.sum(wins * logits - trials * xp.log1p(xp.exp(logits)))
        return fit - 0.5 * (xp.sum(offsets * offsets) + centre**2 + log_spread**2)

    return f, normal(14, scale=0.5)


# Arrays of middling size


@workload
def poisson_glm(lib, rng):
    """1500 rows by 40 columns."""
    xp, design, counts = lib.xp, lib.data(rng.normal(size=(1500, 40))), lib.data(rng.poisson(2, 1500) * 1.0)

    def f(beta):
        link = design @ beta
        return xp.mean(xp.exp(link) - counts * link) + 0.05 * xp.sum(beta**2)

    return f, normal(40, scale=0.1)


@workload
def entropy(lib, rng):
    """The entropy of a softmax over 20,000 scores."""

    def f(scores):
        log_p = scores - log_sum_exp(lib.xp, scores, 0)
        return -lib.xp.sum(lib.xp.exp(log_p) * log_p)

    return f, normal(20_000)


@workload
def soft_k_means(lib, rng):
    """1200 points in 6 dimensions, 8 centres."""
    xp, points = lib.xp, lib.data(rng.normal(size=(1200, 6)))

    def f(parameters):
        centres, log_widths = parameters
        distances = xp.sum((points[:, None, :] - centres) ** 2, axis=2)
        return -xp.mean(log_sum_exp(xp, -distances * xp.exp(-log_widths) - 3.0 * log_widths, 1))

    return f, normal((8, 6), 8, scale=0.5)


@workload
def mixture(lib, rng):
    """Four Gaussians with full covariances, and 500 points in 3 dimensions."""
    xp, points, identity = lib.xp, lib.data(rng.normal(size=(500, 3))), lib.data(np.identity(3))

    def f(parameters):
        means, roots = parameters
        scores = []
        for k in range(4):
            covariance, gaps = identity + roots[k] @ roots[k].T, points - means[k]
            distances = xp.sum((gaps @ xp.linalg.inv(covariance)) * gaps, axis=1)
            scores.append(-0.5 * (distances + xp.linalg.slogdet(covariance)[1]))
        return -xp.mean(log_sum_exp(xp, xp.stack(scores), 0))

    return f, normal((4, 3), (4, 3, 3), scale=0.5)


@workload
def particles(lib, rng):
    """The softened potential of 100 bodies in space."""

    def f(positions):
        gaps = positions[:, None, :] - positions[None, :, :]
        return lib.xp.sum(1.0 / lib.xp.sqrt(0.01 + lib.xp.sum(gaps * gaps, axis=2)))

    return f, normal((100, 3))


@workload
def factorisation(lib, rng):
    """Rank 8 factors, gathered for 5000 ratings."""
    users, items = lib.data(rng.integers(0, 300, 5000)), lib.data(rng.integers(0, 200, 5000))
    ratings = lib.data(rng.normal(size=5000))

    def f(factors):
        left, right = factors
        return lib.xp.mean((lib.xp.sum(left[users] * right[items], axis=1) - ratings) ** 2)

    return f, normal((300, 8), (200, 8), scale=0.3)


@workload
def denoising(lib, rng):
    """Smoothed total variation of an image of 256 by 256."""
    xp, noisy = lib.xp, lib.data(rng.normal(size=(256, 256)))

    def f(image):
        across, down = image[1:, 1:] - image[1:, :-1], image[1:, 1:] - image[:-1, 1:]
        return xp.sum((image - noisy) ** 2) + 0.3 * xp.sum(xp.sqrt(across**2 + down**2 + 1e-2))

    return f, normal((256, 256))


# Large arrays and linear algebra


@workload
def springs_1e6(lib, rng):
    return chain_of_springs(lib, 1_000_000)


@workload
def activations(lib, rng):
    """Three transcendental functions of 200,000 entries, and little else."""
    xp = lib.xp
    return lambda x: xp.sum(xp.log1p(xp.exp(x)) * xp.tanh(x) / (1.0 + x * x)), normal(200_000)


@workload
def quadratic_form(lib, rng):
    """One product with a constant matrix of 500 by 500."""
    matrix = lib.data(rng.normal(size=(500, 500)))
    return lambda x: x @ (matrix @ x), normal(500)


@workload
def classifier(lib, rng):
    """A 512-200-10 network with cross-entropy, on a batch of 160."""
    xp, batch = lib.xp, lib.data(rng.normal(size=(160, 512)))
    labels = lib.data(np.identity(10)[rng.integers(0, 10, 160)])

    def f(layers):
        w1, b1, w2, b2 = layers
        scores = xp.tanh(batch @ w1 + b1) @ w2 + b2
        return xp.mean(log_sum_exp(xp, scores, 1)) - xp.sum(labels * scores) / 160

    return f, normal((512, 200), 200, (200, 10), 10, scale=0.05)


@workload
def kriging(lib, rng):
    """The likelihood of a Gaussian process with a Matern kernel, at 180 sites."""
    xp, sites = lib.xp, rng.uniform(0, 5, 180)
    gaps, identity = lib.data(np.abs(sites[:, None] - sites)), lib.data(np.identity(180))
    observed = lib.data(np.cos(sites) + 0.2 * rng.normal(size=180))

    def f(logs):
        r = gaps * xp.exp(-logs[0])
        factor = xp.linalg.cholesky(xp.exp(logs[1]) * (1.0 + r) * xp.exp(-r) + 0.1 * xp.exp(logs[2]) * identity)
        return xp.sum(xp.linalg.solve(factor, observed) ** 2) + 2.0 * xp.sum(xp.log(xp.diag(factor)))

    return f, normal(3, scale=0.2)
