"""A `@primitive` as one differentiable operation of PyTorch, JAX, autograd or PyTensor.

An engine's file (`torch`, `jax`, `autograd`, `pytensor`) is imported when its values first appear. It only wraps an
`Operation` in the engine's own way of defining a function. The other files are shared. In reading order:

    operations      functions of a flat list of arrays, whose derivatives are again such functions
    call            one call of a primitive as an operation
    host            a call that runs in NumPy
    native          a call that runs in the engine itself, which `native_engine` describes
    tickets         how a pullback gets from the forward pass to the backward pass
    lending         when arrays are copied between the engine and NumPy
    shapes          the result's shapes and dtypes, before it has been computed
    reruns          the check that a body gives the same result when it runs again
    pickling        the rules that travel with a pickled call
"""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(name: str) -> Iterator[None]:
    """Wraps an engine's imports, to say what to install if the engine is missing or too old."""
    try:
        yield
    except ImportError as error:
        raise ImportError(
            f'the bridge to {name} needs a recent version of it ({error}).\nRun: pip install "chainrules[{name}]"'
        ) from error
