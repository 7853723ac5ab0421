"""What the core leaves behind in the process: memory, locks and scopes."""

import contextlib
import contextvars
import gc
import os
import signal
import sys
import threading
import time
import weakref

import numpy as np
import pytest

import chainrules as cr
from chainrules.core.dispatch.registry import LOCK


@pytest.mark.parametrize("scoped_rule", [False, True])
@pytest.mark.parametrize(
    "mode",
    [
        lambda f: cr.grad(f)(1.0),
        lambda f: cr.jvp(f, (1.0,), (1.0,)),
        lambda f: cr.vmap(f)(np.ones(2)),
        lambda f: cr.compile(cr.grad(f))(1.0),
        lambda f: cr.length_rule(f, np.square),
    ],
)
def test_local_primitives_free_what_they_capture(scoped_rule, mode):
    def once():
        data = np.ones(10)
        f = cr.primitive(lambda x: x * data[0])
        with cr.rule_scope() if scoped_rule else contextlib.nullcontext():
            if scoped_rule:
                cr.scalar_rule(f, lambda y, x: data[0])
            mode(f)
        return weakref.ref(data)

    references = [once() for _ in range(50)]
    gc.collect()
    assert sum(reference() is not None for reference in references) <= 8


def test_an_interrupt_leaves_numpy_warning_as_before():
    def interrupted(x):
        np.errstate(all="ignore").__enter__()
        raise KeyboardInterrupt

    before = np.geterr()
    with pytest.raises(KeyboardInterrupt):
        cr.grad(interrupted)(1.0)
    assert np.geterr() == before


@pytest.mark.skipif(not hasattr(os, "fork"), reason="forks")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_does_not_inherit_the_lock_of_another_thread():
    held = threading.Event()

    def hold():
        with LOCK:
            held.set()
            time.sleep(0.2)

    thread = threading.Thread(target=hold)
    thread.start()
    held.wait()
    if not (child := os.fork()):
        signal.alarm(20)
        os._exit(not LOCK.acquire(timeout=5))
    thread.join()
    assert os.waitpid(child, 0)[1] == 0


def test_a_scope_ends_also_where_its_context_was_inherited():
    double = cr.primitive(lambda x: 2 * x)
    with cr.rule_scope():
        cr.scalar_rule(double, lambda y, x: 5.0)
        with cr.rule_scope():
            cr.scalar_rule(double, lambda y, x: 7.0)
            inherited = contextvars.copy_context()
            assert inherited.run(cr.grad(double), 1.0) == 7
            _, pullback = cr.vjp(cr.checkpoint(double), 1.0)
        assert inherited.run(cr.grad(double), 1.0) == 5
    assert inherited.run(cr.grad(double), 1.0) == 2
    assert pullback(1.0) == (7,)


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are lazy from Python 3.14 on")
def test_annotations_are_not_evaluated():
    names = {"np": np}
    exec("def f(x: OnlyForTypeCheckers): return np.sin(x)\ndef slope(y: Unknown, x): return np.cos(x)", names)
    f = cr.primitive(names["f"])
    cr.scalar_rule(f, names["slope"])
    assert cr.grad(cr.adapt(cr.checkpoint(f)))(0.0) == 1
