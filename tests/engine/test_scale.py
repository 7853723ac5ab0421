"""Long tapes, threads, processes and repeated calls. How time grows is measured in benchmarks/scaling.py."""

import gc
import weakref
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest

import chainrules as cr


def test_a_tape_far_longer_than_the_recursion_limit():
    def f(x):
        for _ in range(50_000):
            x = x * 1.0001
        return x

    assert cr.grad(f)(1.0) == pytest.approx(1.0001**50_000)


def test_a_long_chain_of_views():
    def f(x):
        view = x
        for _ in range(2999):
            view = view[1:]
        x[-1] = x[0] ** 2
        view *= 3
        return x[-1]

    assert cr.grad(f)(np.ones(3000))[0] == 6


def test_threads_keep_their_own_traces_and_can_share_one():
    def own(k):
        return cr.grad(lambda x: sum(np.sin(k * x) for _ in range(300)))(0.0)

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(own, range(12))) == [300 * k for k in range(12)]
        assert cr.grad(lambda x: sum(pool.map(lambda k: sum(k * x for _ in range(300)), range(12))))(1.0) == 300 * 66


def test_process_pools():
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        assert list(pool.map(cr.grad(np.square), [1.0, 2.0])) == [2, 4]


@pytest.mark.parametrize("run", [cr.grad, cr.hessian, lambda f: lambda x: cr.jvp(f, (x,), (x,))])
def test_values_are_freed_without_the_garbage_collector(run):
    seen = []
    note = cr.primitive(lambda x: x * 1)

    @cr.rrule.register(note)
    def _(f, x):
        kept = np.ones(3)
        seen.append(weakref.ref(kept))
        return f(x), lambda dy: (cr.NoTangent(), dy * kept)

    def f(x):
        y = note(x)
        y[1:] *= y[:-1]
        return np.sum(y)

    gc.disable()
    try:
        run(f)(np.ones(3))
        assert seen and all(ref() is None for ref in seen)
    finally:
        gc.enable()
