"""What an engine compiled outside a rule scope must not serve inside it, nor the other way round.

This is apart from the bridges, because a scope may begin before its engine's values first appear.
"""

import contextlib
import sys
import threading
from collections.abc import Iterator


class _Scope:
    """torch.compile guards on the identity of one."""


class _Current(threading.local):
    def __init__(self) -> None:
        self.scope = _OUTSIDE


_OUTSIDE = _Scope()
current = _Current()


def in_jax() -> contextlib.AbstractContextManager[None]:
    if not hasattr(sys.modules["jax"], "make_user_context"):  # too old for the bridge
        return contextlib.nullcontext()
    from .jax.bridge import cache_key

    return cache_key(object())


@contextlib.contextmanager
def in_torch() -> Iterator[None]:
    outer, current.scope = current.scope, _Scope()
    try:
        yield
    finally:
        current.scope = outer
