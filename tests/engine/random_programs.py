"""Random NumPy programs with views, writes, broadcasting, branches, containers and mixed dtypes.

`program(seed)` gives a scalar function and its arguments. `check(seed)` compares NumPy's value, both modes, second
order and finite differences. Every seventh program starts from zeros, ones and ties, and has smooth functions with a
singular step. For a long run, with every tenth at second order:
`python tests/engine/random_programs.py FIRST COUNT`.
"""

import operator
import random
import sys
import warnings

import numpy as np

import chainrules as cr

SHAPES = [(), (3,), (4,), (1, 4), (3, 4), (3, 3), (2, 3, 4), (12, 12)]
UNARY = [
    np.sin,
    np.tanh,
    operator.neg,
    np.conj,
    np.copy,
    lambda a: np.add(a, 0.5, out=np.zeros_like(a)[...]),
    lambda a: 0.5 * a * a,
    lambda a: np.sqrt(2 + np.real(a * np.conj(a))),
    lambda a: a * (0.6 + 0.3j),
    lambda a: np.imag(a) + 0.5,
    lambda a: np.mean(a),
    lambda a: np.sum(a, axis=-1) / 2,
    lambda a: np.cumsum(a, axis=0) / 2,
    lambda a: np.roll(a, 1),
    lambda a: np.stack([a, 0.5 * a])[..., :4],
    lambda a: np.concatenate([a, a[:1]])[1:],
    lambda a: a.flatten(),
    lambda a: cr.checkpoint(lambda b: np.sin(b) * b)(a),
    lambda a: cr.checkpoint(lambda b: operator.imul(b, np.cos(b)))(a),
]
SQUARED_LENGTHS = [
    lambda a: np.abs(a) ** 2 / 2,
    lambda a: np.linalg.norm(a) ** 2 / np.size(a),
    lambda a: np.square(np.std(a)),
    lambda a: np.sqrt(np.sum(np.real(a) ** 2, axis=-1)) ** 2 / 4,
]
MAY_BE_REFUSED = [
    lambda a: np.cos(np.linalg.norm(a)),
    lambda a: np.sign(np.real(a)) * np.abs(np.real(a)),
    lambda a: np.maximum(np.real(a), 0) + np.log1p(np.exp(-np.abs(np.real(a)))),
    lambda a: np.mean(np.sort(np.real(a), axis=None) ** 2),
    lambda a: 1 * a if np.any(a) else 0 * a,
]
VIEWS = [
    np.transpose,
    np.ravel,
    np.squeeze,
    np.atleast_2d,
    np.flip,
    np.diagonal,
    lambda a: a.reshape(-1),
    lambda a: a.reshape(a.shape[::-1]),
    lambda a: a[None],
    lambda a: a.swapaxes(0, -1),
    lambda a: np.split(a, [1])[1],
    lambda a: np.broadcast_to(a, (2, *a.shape)),
]
BINARY = [
    operator.add,
    operator.sub,
    operator.mul,
    lambda a, b: a / (2 + np.real(b) ** 2),
    lambda a, b: a @ b / 2,
    lambda a, b: np.where(np.real(a) > 0.123, a, b),
    lambda a, b: a + b if np.real(np.sum(a)) > 0.123 else a * b,
    lambda a, b: sum(v * k for k, v in enumerate({"a": a, "b": [b, a]}["b"], 1)) / 3,
]
UPDATES = [
    operator.iadd,
    operator.imul,
    operator.isub,
    lambda a, b: np.multiply(b, 0.5, out=a),
    lambda a, b: np.add(a, b, out=a, where=np.real(a) > 0.123),
    lambda a, b: np.copyto(a, b),
    lambda a, b: a[...].fill(np.real(np.mean(b))),
    lambda a, b: np.fill_diagonal(a, np.real(np.mean(b))),
    lambda a, b: np.add.at(a, [0, -1, 0], np.real(np.mean(b))),
    lambda a, b: a[...].flat.__setitem__(-1, np.real(np.mean(b))),
]


def random_index(pick, shape):
    def part(n):
        kind = pick.random()
        if kind < 0.4:
            return pick.randrange(-n, n)
        return (
            slice(pick.choice([None, 1]), pick.choice([None, -1]), None)
            if kind < 0.8
            else slice(None, None, pick.choice([-1, 2]))
        )

    kind = pick.random()
    if not shape or kind < 0.05:
        return ...
    if kind < 0.2:
        return [pick.randrange(shape[0]) for _ in range(3)]
    if kind < 0.3:
        return np.reshape([pick.random() < 0.6 for _ in range(int(np.prod(shape)))], shape)
    if kind < 0.5:
        return tuple(pick.randrange(n) for n in shape)
    return tuple(part(n) for n in shape[: pick.randint(1, len(shape))])


def random_step(pick, pool, unaries):
    """A function of the pool of values and a scratch array. What it returns joins the pool."""
    i, j = (pick.randrange(len(pool)) if pick.random() < 0.5 else len(pool) - 1 for _ in range(2))
    index, kind, k = random_index(pick, np.shape(pool[i])), pick.random(), pick.uniform(0.5, 1)
    unary, view, binary, update = map(pick.choice, (unaries, VIEWS, BINARY, UPDATES))

    def assign(pool, scratch):
        # NumPy garbles a vector that overlaps its target, through a mask or with another stride. We copy it first.
        pool[i][index] = k if k > 0.9 else np.copy(pool[j]) if np.ndim(pool[j]) == 1 else pool[j]

    def add_at(pool, scratch):
        pool[i][index] += pool[j]

    def in_place(pool, scratch):
        update(pool[i], pool[j])

    def use_scratch(pool, scratch):
        scratch[:] = k * np.arange(1, 5) / 4
        return pool[i] * scratch

    if kind < 0.15 or (unaries is not UNARY and kind > 0.96):
        return lambda pool, scratch: unary(pool[i])
    if kind < 0.3:
        return lambda pool, scratch: view(pool[i])
    if kind < 0.45:
        return lambda pool, scratch: pool[i][index]
    if kind < 0.6:
        return lambda pool, scratch: binary(pool[i], pool[j])
    if kind < 0.75:
        # NumPy lets ufunc.at, and a copy onto itself, pass over the read-only flag. We don't.
        return in_place if np.asarray(pool[i]).flags.writeable else assign
    return assign if kind < 0.88 else add_at if kind < 0.96 else use_scratch


def start(arguments):
    """The pool: the arguments themselves, which the program may write to."""
    return [arguments["first"], *arguments["rest"]]


def fresh(arguments):
    return {"first": np.copy(arguments["first"]), "rest": [np.copy(x) for x in arguments["rest"]]}


def execute(steps, arguments):
    pool, scratch = start(arguments), np.zeros(4)
    for step in steps:
        result = step(pool, scratch)
        if result is not None:
            pool.append(result)
    return pool


def is_special(seed):
    return seed % 7 == 6


def program(seed):
    """`(f, arguments)`. `f` writes to its argument, so give plain calls `fresh(arguments)`."""
    pick, rng = random.Random(seed), np.random.default_rng(seed)
    dtypes = [pick.choice([float] * 6 + [complex] + [np.float32] * (seed % 8 == 0) * 4) for _ in range(3)]
    shape = pick.choice(SHAPES)
    shapes = [shape, pick.choice([shape, shape[1:]]), pick.choice(SHAPES)]
    first, *rest = (_draw(rng, shape, dtype) for shape, dtype in zip(shapes, dtypes))
    unaries = UNARY
    if is_special(seed):
        first, *rest = (np.array(np.round(x * pick.choice([0, 1, 1]))) for x in (first, *rest))
        unaries = UNARY[:5] + SQUARED_LENGTHS * 2 + MAY_BE_REFUSED * (seed % 2)
    arguments, steps = {"first": first, "rest": rest}, []
    pool = execute(steps, fresh(arguments))
    for _ in range(pick.randint(4, 24)):
        step = random_step(pick, pool, unaries)
        try:  # a step that NumPy refuses is dropped
            with warnings.catch_warnings():
                warnings.simplefilter("error")
                result = step(pool, np.zeros(4))
        except (ValueError, TypeError, IndexError, AttributeError, ArithmeticError, Warning):
            continue
        touched = pool if result is None else [result]
        if all(0 < np.size(x) <= 600 and np.abs(x).max() < 8 for x in touched):
            steps.append(step)
            pool += [result] * (result is not None)
        elif result is None:
            pool = execute(steps, fresh(arguments))
    weights = [_draw(rng, np.shape(x), np.result_type(x, float)) for x in pool]

    def f(arguments):
        return sum(np.real(np.sum(np.sin(x * w))) for x, w in zip(execute(steps, arguments), weights))

    return f, arguments


def _draw(rng, shape, dtype):
    x = rng.uniform(-1, 1, shape) + (1j * rng.uniform(-1, 1, shape) if np.dtype(dtype).kind == "c" else 0)
    return np.array(x, dtype)


def check(seed, order=2):
    """Returns whether finite differences could take part."""
    try:
        return _check(seed, order)
    except cr.DifferentiationError as error:
        if not (is_special(seed) and seed % 2 and "singular here" in str(error)):
            raise
        return False


def _check(seed, order):
    f, arguments = program(seed)
    x, unflatten = cr.flatten(arguments)
    before, direction = x.copy(), np.random.default_rng(seed).uniform(-1, 1, x.size)
    single = any(a.dtype == np.float32 for a in start(arguments))
    exact, rough, h = (1e-3, 3e-2, 2e-3) if single else (1e-9, 1e-5, 1e-6)

    def close(got, want, tolerance, what):
        assert np.allclose(got, want, tolerance, tolerance * (1 + np.max(np.abs(want)))), f"seed {seed}: {what}"

    value = f(fresh(arguments))
    y, gradient = cr.value_and_grad(f)(arguments)
    y_forward, slope = cr.jvp(f, (arguments,), (unflatten(direction),))
    close([y, y_forward], value, exact, "value")
    close(cr.flatten(gradient)[0] @ direction, slope, exact, "reverse against forward")

    def along(arguments):
        return cr.flatten(cr.grad(f)(arguments))[0] @ direction

    comparisons = [(lambda a: f(fresh(a)), slope, "slope")]
    if order == 2:
        over_reverse = cr.flatten(cr.hvp(f, arguments, unflatten(direction)))[0]
        close(cr.flatten(cr.grad(along)(arguments))[0], over_reverse, exact, "reverse over reverse")
        over_forward = cr.grad(lambda a: cr.jvp(f, (a,), (unflatten(direction),))[1])(arguments)
        close(cr.flatten(over_forward)[0], over_reverse, exact, "reverse over forward")
        comparisons.append((along, over_reverse @ direction, "curvature"))
    assert np.array_equal(cr.flatten(arguments)[0], before), f"seed {seed}: the arguments were changed"

    for g, derivative, what in comparisons:

        def difference(t, g=g):
            return (g(unflatten(x + t * direction)) - g(unflatten(x - t * direction))) / (2 * t)

        coarse, fine = difference(2 * h), difference(h)
        if abs(coarse - fine) > rough * (1 + abs(fine)) / 4:
            return False  # a branch lies within the step, so finite differences say nothing
        if abs(derivative - fine) > rough * (1 + abs(fine)):  # both steps may have crossed a kink that lies much nearer
            fine = difference(h / 20)
        close(derivative, fine, rough, what)
    return True


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    failed = compared = 0
    for seed in range(first, first + count):
        try:
            compared += check(seed, order=2 if seed % 10 == 0 else 1)
        except Exception as error:
            failed += 1
            print(seed, type(error).__name__, str(error).splitlines()[0][:160], flush=True)
    print(f"{count} programs, {compared} also compared with finite differences, {failed} failed")
