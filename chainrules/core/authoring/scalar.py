"""`scalar_rule`: both directions of an elementwise function, from its partial derivatives."""

from __future__ import annotations

import copy
import functools
import operator
from collections.abc import Sequence
from types import FunctionType
from typing import Any

import numpy as np

from ..dispatch.config import RuleConfig
from ..dispatch.registration import register
from ..dispatch.rule import LeftOut, Match, Rule, rule_runner, run_users_code
from ..errors import RuleError, name_of
from ..projection import is_zero
from ..tangent import Tangent
from ..thunks import Quotient, Thunk, unthunk
from ..unbroadcasting import sum_to
from ..values.aliases import AnyTangent, Arguments, Array, DType, Function, Keywords, Value
from ..values.arrays import (
    FLOAT64,
    PYTHON_DTYPES,
    as_numbers,
    cast,
    deferred_kind,
    dtype_of,
    example_of,
    is_array,
    numbers_of,
    shape_of,
)
from ..values.parameters import Parameters, parameters_of, read_parameters, signature
from ..values.trees import map_leaves
from ..values.variables import used_variables
from ..zeros import NO_TANGENT, ZERO, Symbolic
from .strong_zero import has_nan, mend_product, strong_multiply

Partial = Function
_UFUNC_OPTIONS = ("dtype", "casting", "order", "subok", "signature", "where")
_CONCRETE = frozenset({np.ndarray, np.float64, np.float32, np.complex128, np.complex64, np.bool_, float, int, bool})


def scale(t: AnyTangent, partial: Any) -> AnyTangent:
    """`t * partial` with strong zeros. It may return `t` itself."""
    kind = type(partial)
    if kind is int or kind is float:
        if partial == 1:
            return t
        if partial and partial - partial == 0:
            return t * partial
    if kind in _CONCRETE and type(t) in _CONCRETE:
        product = t * partial
        return mend_product(product, t, partial) if has_nan(product) else product
    if kind is Quotient and _is_at_hand(t) and _is_at_hand(partial.numerator) and _is_at_hand(partial.denominator):
        product = t * partial
        if not has_nan(numbers_of(product)):
            return product
        if type(product) is np.ndarray:
            return np.where(np.isnan(product), scale(t, unthunk(partial)), product)
    partial = unthunk(partial)
    return partial if isinstance(partial, Symbolic) else strong_multiply(t, partial)


def _is_at_hand(x: Value) -> bool:
    return isinstance(numbers_of(x), (np.ndarray, np.generic, float, int))


def adjoint(partial: AnyTangent) -> AnyTangent:
    if type(partial) is Quotient and "c" not in (dtype_of(partial.numerator).kind, dtype_of(partial.denominator).kind):
        return partial
    partial = unthunk(partial)
    return np.conj(partial) if is_array(partial) and dtype_of(partial).kind == "c" else partial


def _as_numpy(x: Array, result: DType) -> Value:
    """An operand on which formulas are safe: 1 / 0.0 raises in Python, and integers overflow or refuse powers."""
    value = example_of(x)
    cls = type(value)
    if x is None or (getattr(value, "dtype", None) is result and result.kind in "fc") or not is_array(x):
        return x
    real = result if result.kind == "f" else np.finfo(result).dtype if result.kind == "c" else FLOAT64
    if cls in PYTHON_DTYPES:
        return operator.mul(x, real.type(1)) if x is not value or cls is complex else real.type(x)
    dtype = dtype_of(x)
    wide = np.promote_types(dtype, real) if dtype.kind in "fc" else real  # a narrow operand would cost digits
    return x if wide == dtype else cast(x, wide)


def _c_ordered(path: object, y: Value) -> Value:
    """A body may give its result any layout, and the partials are promised this one."""
    return np.asarray(y, order="C") if type(y) is np.ndarray else y


def _reads(partial: Partial | None, count: int) -> tuple[bool, ...]:
    """Which of `(y, *args)` a partial looks at. Engines keep only those alive until the backward pass."""
    if partial is None:
        return (False,) * count
    if not isinstance(partial, FunctionType) or partial.__code__.co_argcount < count:
        return (True,) * count
    code = partial.__code__
    return tuple(name in used_variables(code) for name in code.co_varnames[:count])


class ScalarRule(Rule):
    """The rule of an elementwise function. Engines may use `partial`, `push` and `reads` without the closures."""

    def __init__(self, partials: Sequence[Partial | None]) -> None:
        super().__init__("scalar_rule")
        self.partials = tuple(partials)

    @functools.cached_property
    def parameters(self) -> Parameters:
        count = len(self.partials)
        own = parameters_of(self.function)
        names = (*own.positional, *(f"#{i}" for i in range(len(own.positional), count)))[:count]
        if isinstance(self.function, np.ufunc):
            return Parameters(names, _UFUNC_OPTIONS, {}, False, False)
        taken = [read_parameters(partial, count + 1) for partial in self.partials if partial is not None]
        named = [{*found.positional, *found.keyword_only} for found in taken if not found.more_keywords]
        return Parameters(names, tuple(set.intersection(*named)) if named else (), {}, False, not named)

    @functools.cached_property
    def reads(self) -> tuple[tuple[bool, ...], ...]:
        """For each partial, which of `(y, *args)` it looks at. The others may be passed as None."""
        return tuple(_reads(partial, len(self.partials) + 1) for partial in self.partials)

    @functools.cached_property
    def all_reads(self) -> tuple[bool, ...]:
        return tuple(map(any, zip(*self.reads)))

    def takes_array(self, position: int) -> bool:
        return position < len(self.partials) and (self.partials[position] is not None or self.for_ndarrays)

    def evaluate(self, f: Function, args: Arguments, kwargs: Keywords) -> Value:
        """`f`'s value, as floats. A user's body may return a buffer that it uses again."""
        if self.pure:
            return f(*args, **kwargs)
        return self.as_floats(f(*args, **kwargs), args)

    def as_floats(self, y: Value, args: Sequence[Value]) -> Value:
        if isinstance(y, tuple):
            return map_leaves(lambda path, part: self.as_floats(part, args), y)
        y = as_numbers(y)
        if is_array(y) and dtype_of(y).kind == "b" and any(self.partials):  # a step with a surrogate slope
            return cast(y, float)
        if not isinstance(y, np.ndarray) or any(isinstance(x, np.ndarray) and np.may_share_memory(x, y) for x in args):
            return y
        return y.copy("K")

    def safe(self, k: int, x: Value, dtype: DType) -> Value:
        """The value at position `k` of `(y, *args)`, as the partials take it when the result has this dtype."""
        return x if k and self.partials[k - 1] is None else _as_numpy(x, dtype)

    def safe_values(self, values: Sequence[Value], dtype: DType) -> list[Value]:
        y, *args = (self.safe(k, x, dtype) for k, x in enumerate(values))
        y = y if self.pure else _c_ordered((), y)
        if dtype.kind == "c" and self.for_ndarrays and all(is_array(x) and dtype_of(x).kind != "c" for x in args):
            # Real operands gave a complex result, so the formula must take the complex branch too.
            args = [x if p is None else cast(x, dtype) for x, p in zip(args, self.partials)]
        return [y, *args]

    def partial(self, i: int, values: Sequence[Value], options: Keywords) -> AnyTangent:
        """The partial derivative by operand `i`, from the safe values."""
        formula: Any = self.partials[i]
        if self.traceable or not rule_runner.get():
            return formula(*values, **options)
        return run_users_code(formula, *values, **options)

    def push(
        self, tangents: Sequence[AnyTangent], y: Array, operands: Sequence[Value], options: Keywords
    ) -> AnyTangent:
        """The tangent of `y`, in its shape."""
        if isinstance(y, tuple):
            parts = (self._for_result(n, y).push(tangents, part, operands, options) for n, part in enumerate(y))
            return Tangent(tuple, *parts)
        dy: Any = ZERO
        dtype = dtype_of(y)
        values = self.safe_values((y, *operands), dtype)
        with np.errstate(all="ignore"):
            for i, t in enumerate(tangents):
                if self.partials[i] is not None and not is_zero(t):
                    if type(example_of(t)) in PYTHON_DTYPES:  # it would take the precision of a float32 partial
                        t = _as_numpy(t, dtype)
                    term = t if isinstance(t, Symbolic) else scale(t, self.partial(i, values, options))
                    dy = term if dy is ZERO else dy + term
        if isinstance(dy, Symbolic) or shape_of(dy) == shape_of(y):
            return dy
        if deferred_kind(y):  # a broadcast would be copied into memory, and can't have an unknown length
            return dy + np.zeros_like(example_of(y), bool)
        return np.broadcast_to(dy, shape_of(y))

    def _for_result(self, n: int, y: tuple[Array, ...]) -> ScalarRule:
        """The rule of one of several results. Each partial gives a tuple, with a part for each."""

        def part_of(partial: Partial) -> Partial:
            def part(_: Array, *args: Value, **options: Value) -> AnyTangent:
                parts = partial(y if self.pure else map_leaves(_c_ordered, y), *args, **options)
                if not isinstance(parts, tuple) or len(parts) != len(y):
                    raise RuleError(f"{self} must give a tuple of {len(y)} partial derivatives, one for each result.")
                return 0 if parts[n] is None else parts[n]

            return part

        rule = copy.copy(self)
        rule.partials = tuple(partial and part_of(partial) for partial in self.partials)
        return rule

    def pull(self, i: int, dy: AnyTangent, y: Value, operands: Sequence[Value], options: Keywords) -> AnyTangent:
        """The cotangent of operand `i`."""
        if isinstance(y, tuple):
            used = [(n, part) for n, part in enumerate(dy) if not is_zero(part)]
            return sum((self._for_result(n, y).pull(i, part, y[n], operands, options) for n, part in used), ZERO)
        with np.errstate(all="ignore"):
            dx = scale(dy, adjoint(self.partial(i, self.safe_values((y, *operands), dtype_of(dy)), options)))
        return dx if isinstance(dx, Symbolic) else sum_to(dx, shape_of(operands[i]))

    def _operands(self, match: Match, args: Arguments, kwargs: Keywords) -> tuple[Any, Keywords]:
        operands, options = match.arrange(args, kwargs)
        if isinstance(self.function, np.ufunc):
            if options.get("where", True) is not True:
                raise match.refusal("doesn't handle `where` without `out`, which leaves entries uninitialised")
            return operands, {}
        if not self.pure:  # the body may overwrite its own
            operands = [x.copy() if isinstance(x, np.ndarray) else x for x in operands]
        return operands, options

    def reverse(
        self, match: Match, config: RuleConfig | None, f: Function, args: Arguments, kwargs: Keywords
    ) -> tuple[Value, Function]:
        operands, options = self._operands(match, args, kwargs)
        y = self.evaluate(f, args, kwargs)

        return y, self.pullback(match, y, operands, options)

    def pullback(self, match: Match, y: Value, operands: Sequence[Value], options: Keywords) -> Function:
        def scalar_pullback(dy: AnyTangent) -> list[AnyTangent]:
            return [
                LeftOut(match, n) if type(i) is not int
                else NO_TANGENT if self.partials[i] is None
                else Thunk(functools.partial(self.pull, i, dy, y, operands, options))
                for n, i in enumerate(match.layout.places)
            ]  # fmt: skip

        return scalar_pullback

    def forward(
        self,
        match: Match,
        config: RuleConfig | None,
        tangents: Arguments,
        f: Function,
        args: Arguments,
        kwargs: Keywords,
    ) -> tuple[Value, AnyTangent]:
        operands, options = self._operands(match, args, kwargs)
        placed = [ZERO] * len(operands)
        for n, (i, t) in enumerate(zip(match.layout.places, tangents)):
            if type(i) is int:
                placed[i] = t
            elif not is_zero(t):
                LeftOut(match, n).fail()
        y = self.evaluate(f, args, kwargs)
        return y, self.push(placed, y, operands, options)


def scalar_rule(f: Function, /, *partials: Partial | None) -> None:
    """Give an elementwise function both directions, from one `lambda y, *args: partial` for each argument.

    `None` marks an argument with no derivative. Broadcasting, conjugation and strong zeros are done for you. A partial
    is the complex derivative; for a real result of a complex argument it is the `p` in `dy = Re(p * dx)`. If the
    function returns a tuple, so does each partial.

    Examples:
        >>> softplus = primitive(lambda x: np.logaddexp(0, x))
        >>> scalar_rule(softplus, lambda y, x: -np.expm1(-y))
    """
    if not all(partial is None or callable(partial) for partial in partials):
        raise RuleError("scalar_rule takes a function of (y, *args), or None, for each argument.")
    rule = ScalarRule(partials)
    if not rule.for_ndarrays and callable(f):
        _require_one_partial_each(f, len(partials))
    register(rule, f, ())


def _require_one_partial_each(f: Function, count: int) -> None:
    try:
        if isinstance(f, np.ufunc):
            if f.nin != count or f.signature:
                raise TypeError
        else:
            signature(f).bind(*[None] * count)
    except ValueError:  # it has no signature to compare with
        return
    except TypeError:
        raise RuleError(
            f"scalar_rule got {count} partial derivatives for {name_of(f)}. It needs an elementwise "
            "function, and one partial (or None) for each of its arguments."
        ) from None
