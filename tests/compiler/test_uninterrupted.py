"""LLVM's work is done where no signal's handler can break into it."""

import _thread
import signal
import threading
import time

import pytest

from chainrules.compiler.process import uninterrupted


def test_it_gives_the_result_or_the_error():
    assert uninterrupted(lambda: 3) == 3
    with pytest.raises(SystemExit, match="no Exception"):
        uninterrupted(lambda: (_ for _ in ()).throw(SystemExit("no Exception")))


def test_it_works_where_no_thread_can_start(monkeypatch):
    def refuse(*args):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(_thread, "start_new_thread", refuse)
    assert uninterrupted(threading.get_ident) == threading.get_ident()


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="it signals one thread")
def test_an_interrupt_is_raised_once_the_work_is_done():
    if threading.current_thread() is not threading.main_thread():
        pytest.skip("only the main thread handles signals")
    handled, finished = threading.Event(), []

    def interrupt(*args):
        handled.set()
        raise KeyboardInterrupt

    def work():
        time.sleep(0.05)  # for the caller to start waiting
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
        handled.wait(1)
        time.sleep(0.01)
        finished.append(True)

    before = signal.signal(signal.SIGUSR1, interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            uninterrupted(work)
        assert finished
    finally:
        signal.signal(signal.SIGUSR1, before)
