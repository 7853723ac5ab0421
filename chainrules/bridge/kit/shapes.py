"""The shapes and dtypes of a result, for engines that need them before the body has seen any values."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ...core.dispatch.primitive import Primitive
from ...core.errors import DifferentiationError, name_of, user_line
from ...core.values.aliases import Arguments, Array, DType, Keywords, NDArray, Shape, Value
from ...core.values.arrays import Spec
from ...core.values.structs import struct_of
from ...core.values.trees import leaves
from .reruns import digests

if TYPE_CHECKING:
    from .operations import Arrays, Flat

_GUESSES = 64
_DECLARE = "Declare it: @chainrules.primitive(out=lambda x: (x.shape, x.dtype))."


def placeholder(shape: Shape, dtype: DTypeLike) -> NDArray:
    """An array that takes no memory."""
    return np.broadcast_to(np.zeros((), dtype), shape)


def _as_result(declared: Value) -> Value:
    if hasattr(declared, "shape") and hasattr(declared, "dtype"):
        return placeholder(declared.shape, declared.dtype)
    if type(declared) is tuple and len(declared) == 2 and isinstance(declared[1], (type, str, np.dtype)):
        return placeholder(*declared)
    if declared is None or isinstance(declared, str):
        return declared
    struct = struct_of(type(declared))  # type: ignore[arg-type]
    if struct is None:
        raise TypeError(f"it holds a {type(declared).__name__}")
    return struct.replace(declared, {key: _as_result(part) for key, part in struct.fields(declared).items()})


def declared_result(f: Primitive[..., Any], args: Arguments, kwargs: Keywords) -> Value:
    """What `f.out` says of the result, as a struct of arrays that take no memory."""
    declared = f.out(*args, **kwargs) if callable(f.out) and not isinstance(f.out, type) else f.out
    try:
        return _as_result(declared)
    except (TypeError, ValueError) as error:
        raise DifferentiationError(
            f"the `out` of {name_of(f)} is not understood: {error}.\nFor each array of the result, give a pair "
            "(shape, dtype) or an object with those attributes; or give a function of the arguments that returns them."
        ) from None


def require_fit(f: Primitive[..., Any], ys: Arrays, specs: Sequence[Spec]) -> None:
    """A length of None in a spec fits any."""
    for y, spec in zip(ys, specs):
        fits = y.shape == spec.shape or (
            len(y.shape) == len(spec.shape) and all(m in (n, None) for n, m in zip(y.shape, spec.shape))
        )
        if not fits or (y.dtype != spec.dtype and not np.can_cast(y.dtype, spec.dtype, "same_kind")):
            source, fix = (
                ("declared", "Mend the `out` of its @chainrules.primitive.")
                if f.out is not None
                else ("inferred", f"These may depend on the arguments' shapes, not on their values. {_DECLARE}")
            )
            raise DifferentiationError(
                f"{name_of(f)} returned an array of shape {y.shape} and dtype {y.dtype}, where shape {spec.shape} and "
                f"dtype {spec.dtype} were {source}.\n{fix}"
            )


def conform(f: Primitive[..., Any], ys: Arrays, specs: Sequence[Spec]) -> list[Array]:
    """The results in the dtypes that the engine was promised. It raises if they don't fit."""
    for y, spec in zip(ys, specs):
        if y.dtype != spec.dtype or (y.shape != spec.shape and spec.shape != (None,) * y.ndim):
            break
    else:
        return list(ys)
    require_fit(f, ys, specs)
    return [y if y.dtype == spec.dtype else y.astype(spec.dtype) for y, spec in zip(ys, specs)]


def _sample(shape: tuple[int, ...], dtype: DType, attempt: int) -> NDArray:
    """Values that most functions accept: increasing and in (0, 1) or above 1; positive definite if square."""
    if dtype.kind not in "fc":
        return np.full(shape, 1 - attempt, dtype)
    x = np.linspace(0.25, 0.75, int(np.prod(shape))).reshape(shape) + attempt
    if len(shape) > 1 and shape[-1] == shape[-2]:
        x = (x + x.mT) / (8 * shape[-1]) + np.eye(shape[-1]) / 2
    return np.asarray(x, dtype)


class Trial(NamedTuple):
    """A run on sample values of these shapes and dtypes, and digests of what it gave."""

    inputs: list[Spec]
    attempt: int
    digests: Arrays = ()

    def run(self, evaluate: Flat) -> list[Array]:
        with np.errstate(all="ignore"):
            return evaluate([_sample(x.shape, x.dtype, self.attempt) for x in self.inputs])


def _filled_in(inputs: Sequence[Spec], lengths: Iterable[int]) -> list[Spec]:
    """The inputs, with `lengths` in place of those that are unknown."""
    filling = iter(lengths)
    return [Spec(tuple(next(filling) if n is None else n for n in x.shape), x.dtype) for x in inputs]


def _guesses(inputs: Sequence[Spec], constants: Value) -> Iterator[tuple[int, ...]]:
    """Values for the unknown lengths: first all alike, then mixes of the lengths of the other arrays."""
    unknown = sum(x.shape.count(None) for x in inputs)  # type: ignore[arg-type]
    seen: list[Array] = [*inputs, *(leaf for _, leaf in leaves(constants) if isinstance(leaf, np.ndarray))]
    lengths = sorted({n for x in seen for n in x.shape if n and n > 1} | {2, 3}, key=lambda n: (n != 3, n))
    guesses = itertools.chain(((n,) * unknown for n in lengths), itertools.product(lengths, repeat=unknown))
    for guess in dict.fromkeys(itertools.islice(guesses, _GUESSES)):
        if not unknown or all(x.size < 1e8 for x in _filled_in(inputs, guess)):
            yield guess


def infer(f: Primitive[..., Any], evaluate: Flat, inputs: Sequence[Spec], constants: Value) -> tuple[list[Spec], Trial]:
    """The specs of what `evaluate` gives on sample values, and the run that found them."""
    failure = None
    for guess, attempt in itertools.product(_guesses(inputs, constants), range(2)):
        trial = Trial(_filled_in(inputs, guess), attempt)
        try:
            ys = trial.run(evaluate)
        except DifferentiationError:
            raise
        except Exception as error:
            failure = failure or error
            continue
        if guess:
            specs = _open_specs(evaluate, ys, Trial(_filled_in(inputs, [11 * n for n in guess]), attempt))
        else:
            specs = [Spec(y.shape, y.dtype) for y in ys]
        return specs, trial._replace(digests=digests(ys))
    exact = all(None not in x.shape for x in inputs)
    raise DifferentiationError(
        f"the shape of the result of {name_of(f)} is needed before its arguments have values, at {user_line()}, and "
        f"on sample values {'it' if f.out is None else 'its `out`'} raised {type(failure).__name__}: {failure}\n"
        + (_DECLARE if exact else f"{_DECLARE} Or give its arguments static shapes.")
    ) from failure


def _open_specs(evaluate: Flat, ys: Arrays, longer: Trial) -> list[Spec]:
    """Results for guessed lengths have unknown lengths, None. Only a 1 is kept, since broadcasting needs to know it.

    A 1 may come from a short guess, as in `x[::3]`, so it must also hold in a `longer` trial, if the body accepts that.
    """
    others = ys
    if any(1 in y.shape for y in ys) and all(x.size < 1e6 for x in longer.inputs):
        with contextlib.suppress(Exception):
            others = longer.run(evaluate)
    shapes: Any = [tuple(1 if n == m == 1 else None for n, m in zip(y.shape, z.shape)) for y, z in zip(ys, others)]
    return [Spec(shape, y.dtype) for shape, y in zip(shapes, ys)]
