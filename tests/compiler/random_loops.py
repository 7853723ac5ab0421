"""Random steps for `scan`, each a function of the loop to run them with."""

import random

import numpy as np

SIZE = 3


def python_loop(step, carry, xs):
    ys = []
    for x in zip(*xs):
        carry, y = step(carry, x)
        ys.append(y)
    return carry, tuple(map(np.stack, zip(*ys)))


def _written(a, b, s, m):
    a = a + 0 * (s + b + m[0])
    a[1] = s * b[0]
    a[::2] += b[1]
    return a


def _stiffness(m):
    return m @ m.T + np.eye(SIZE)


# Each gives a vector, from two vectors, a number and a matrix. They are smooth, and keep the values near 1.
OPERATIONS = [
    lambda a, b, s, m: np.tanh(a * b + s),
    lambda a, b, s, m: np.sin(m @ a),
    lambda a, b, s, m: a[::-1],
    lambda a, b, s, m: a,
    lambda a, b, s, m: np.where(a > b, a, 0.5 * b),
    lambda a, b, s, m: np.stack([a[1], s * b[0], np.cos(a[2])]),
    lambda a, b, s, m: np.concatenate([a[1:], b[:1]]),
    lambda a, b, s, m: a / np.linalg.norm(2 + np.sin(b)),
    lambda a, b, s, m: np.linalg.solve(_stiffness(m + np.outer(a, b)), b),
    lambda a, b, s, m: np.sin(np.linalg.cholesky(_stiffness(m * a)) @ b),
    lambda a, b, s, m: np.cos(a * np.linalg.slogdet(_stiffness(m * b))[1]),
    lambda a, b, s, m: np.tanh(np.cumsum(a) * np.linalg.det(m + np.diag(b))),
    lambda a, b, s, m: np.arctan(np.cross(a, b)),
    lambda a, b, s, m: np.sin(np.sort(a + np.arange(SIZE) / 7)),
    lambda a, b, s, m: a[np.array([2, 0, 2])] - 0.1 * np.sum(b),
    lambda a, b, s, m: np.einsum("ij,j,i->i", m, np.sin(a), np.cos(b)),
    lambda a, b, s, m: np.full(SIZE, 0.25),
    _written,
]


def loop_program(seed):
    """`f(scan, parameters)`, which returns a number, and parameters for it."""
    choices, rng = random.Random(seed), np.random.default_rng(seed)
    length = choices.choice([1, 7, 9, 20])

    def plan(depth):
        nested = depth == 0 and choices.random() < 0.25
        steps = [
            (choices.choice(OPERATIONS), choices.randrange(99), choices.randrange(99))
            for _ in range(choices.randint(1, 5))
        ]
        return steps, [choices.randrange(99) for _ in range(4)], plan(1) if nested else None

    def loop(scan, how, start, rows, weights, matrix):
        steps, picks, inner = how

        def step(carry, x):
            number, count = carry["number"], carry["count"]
            pool = [*carry["vectors"], x[0], weights]
            for operation, i, j in steps:
                pool.append(operation(pool[i % len(pool)], pool[~(j % len(pool))], number * x[1], matrix))
            if inner:
                pool.append(loop(scan, inner, pool[-1], rows[:7], pool[-2], matrix))
            first, second, shown, summed = (pool[~(k % len(pool))] for k in picks)
            number = np.sin(number + np.sum(summed)) if seed % 2 else 0.9 * number + 0.1
            return {"vectors": (first, second), "number": number, "count": count + 1}, (shown * np.cos(count), number)

        first = {"vectors": (start, np.ones(SIZE)), "number": 0.5, "count": 0}
        last, (vectors, numbers) = scan(step, first, (rows, np.linspace(0, 1, len(rows))))
        parts = [last["vectors"][0] * last["number"], np.mean(vectors, 0), last["vectors"][1] * np.mean(numbers)]
        return np.sin(sum(part for k, part in enumerate(parts) if (seed % 7 + 1) >> k & 1))

    how = plan(0)
    shapes = SIZE, (length, SIZE), SIZE, (SIZE, SIZE)
    return lambda scan, p: np.sum(loop(scan, how, *p) * p[0]), tuple(0.5 * rng.normal(size=shape) for shape in shapes)
