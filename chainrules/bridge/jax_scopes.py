"""What JAX compiled outside a rule scope must not serve inside it, nor the other way round."""

import sys
from contextlib import AbstractContextManager, nullcontext


def retracing() -> AbstractContextManager[None]:
    if not hasattr(sys.modules["jax"], "make_user_context"):  # too old for the bridge
        return nullcontext()
    from .jax import cache_key

    return cache_key(object())
