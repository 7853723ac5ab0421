"""What the mirrors of solvers share. SciPy solves on plain values; the derivative is attached to its answer."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from .. import (
    DifferentiationError,
    TracerError,
    composite_rule,
    ignore_derivatives,
    implicit_rule,
    is_differentiating,
    non_differentiable,
    primitive,
)
from ._mirrors import Array, Function, mirror, register_mirror
from ._tracers import holds_tracer


@primitive
def call_untraced(f: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Call `f` with every tracer replaced by its value: in the arguments, and in what their functions capture."""
    return f(*args, **kwargs)


non_differentiable(call_untraced)


def run_solver(original: Function, given: dict[str, Any], **changes: Any) -> Any:
    """Call SciPy's solver on the plain values of its `given` arguments, of which the first is the user's function."""
    return call_untraced(_run_checked, original, {**given, **changes})


def _run_checked(original: Function, given: dict[str, Any]) -> Any:
    """A tracer in what the user's function returns came by a route that `call_untraced` could not see."""
    name, f = next(iter(given.items()))

    @functools.wraps(f, updated=())  # curve_fit counts its parameters
    def checked(*args: Any, **kwargs: Any) -> Any:
        value = f(*args, **kwargs)
        if holds_tracer(value):
            raise TracerError(
                f"the function given to {original.__name__} gets a traced value from a global, or from an object that "
                "is not a struct, where no rule can see it.\nPass the value through `args`, capture it in a closure, "
                "or name the object's fields with chainrules.register_struct."
            )
        return value

    return original(**{**given, name: checked if callable(f) else f})


def mirrored_solver(original: Function) -> Callable[[Function], Any]:
    """Like `mirrored`, but the definition gets one dict: the arguments that the caller gave, by SciPy's names."""
    signature = inspect.signature(original)
    extra = next((name for name, p in signature.parameters.items() if p.kind is p.VAR_KEYWORD), None)

    def named(*args: Any, **kwargs: Any) -> dict[str, Any]:
        given = dict(signature.bind(*args, **kwargs).arguments)
        given.update(given.pop(extra, {}) if extra else {})
        return given

    @functools.wraps(original)
    def body(*args: Any, **kwargs: Any) -> Any:
        return _run_checked(original, named(*args, **kwargs)) if is_differentiating() else original(*args, **kwargs)

    def decorate(definition: Function) -> Any:
        stand_in = mirror(body)
        register_mirror(original, stand_in)
        composite_rule(stand_in)(lambda *args, **kwargs: definition(named(*args, **kwargs)))
        return stand_in

    return decorate


def with_arguments(f: Function, args: Any) -> Function:
    """`f` with SciPy's `args` appended to each call. Most solvers take anything but a tuple as one argument."""
    args = args if isinstance(args, tuple) else (args,)
    return (lambda *leading: f(*leading, *args)) if args else f


def perturbation(x: Any) -> Any:
    """Zero, with the derivatives of `x`."""
    return x - ignore_derivatives(x)


def irregular(size: int) -> Array:
    """Weights between 1 and 2 with no pattern that a model could share."""
    return 1 + np.modf(np.sqrt(np.arange(size) + 2.3) * 97)[0]


def not_converged(name: str, reason: Any) -> DifferentiationError:
    return DifferentiationError(
        f"no derivative for scipy.{name}, which did not converge: {' '.join(str(reason).split())}\n"
        "Give it a better start, more iterations, or a tolerance that it can meet."
    )


@primitive
def at_root(residual: Function, x: Any) -> Any:
    """`x`, which is known to be a zero of `residual`, as a function of the values that `residual` captures."""
    return x


at_root.__qualname__ = "the solver's result"
# The solver's own tolerance decides whether it converged. This one only catches an answer that is no root at all.
implicit_rule(at_root, lambda x, residual: residual(x), tolerance=1e-2)


class Withheld:
    """A field of a solver's result that has no derivative. It can be printed and compared; `.value` unwraps it."""

    def __init__(self, name: str, value: Any) -> None:
        self._name, self._read = name, lambda: value

    @property
    def value(self) -> Any:
        return self._read()

    def __repr__(self) -> str:
        return repr(self.value)

    def __format__(self, spec: str) -> str:
        return format(self.value, spec)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TracerError(
            f"{self._name} depends on traced values, but has no derivative.\n"
            "Compute it from the solution, or read its .value to use it as a constant."
        )

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        self._refuse()

    __array__ = __array_ufunc__ = __float__ = __complex__ = __bool__ = __getitem__ = __call__ = _refuse
    __neg__ = __abs__ = _refuse


for _stem in ("add", "sub", "mul", "truediv", "matmul", "pow"):
    setattr(Withheld, f"__{_stem}__", Withheld._refuse)
    setattr(Withheld, f"__r{_stem}__", Withheld._refuse)
for _op in (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne):
    setattr(Withheld, f"__{_op.__name__}__", lambda self, other, op=_op: op(self.value, other))


def with_fields(result: Any, **traced: Any) -> Any:
    """A copy of SciPy's result with the `traced` fields. Counts, flags and messages stay; the rest is withheld."""

    def field(name: str, value: Any) -> Any:
        if name in traced:
            return traced[name]
        discrete = value is None or isinstance(value, (str, int))
        if discrete or (isinstance(value, (np.ndarray, np.generic)) and value.dtype.kind in "iub"):
            return value
        return Withheld(f"the field {name!r} of a solver's result", value)

    copy: Any = dict.__new__(type(result))
    dict.update(copy, {name: field(name, value) for name, value in result.items()})
    return copy
