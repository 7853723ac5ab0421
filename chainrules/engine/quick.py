"""Reverse mode's short ways through the commonest calls: shipped rules on plain real arrays and scalars.

They record what the general way would, with less deciding. Each returns None to send a call the general way.
"""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from ..core.arrays import Spec
from ..core.interception import ATOMS
from ..core.linear import LinearRule
from ..core.lookup import find
from ..core.parameters import Arguments, Keywords, by_position, parameters_of
from ..core.registry import registry_in_force
from ..core.rule import REVERSE, Match
from ..core.spelling import Function, numpy_name
from ..core.written import WrittenRule
from . import steps
from .real_steps import real_elementwise, real_entry, real_formula
from .reverse import ReverseTrace
from .short_ways import NUMBERS, elementwise_match
from .traced import Traced, TracedScalar
from .traced_array import TracedArray, View

ndarray, float64, new = np.ndarray, np.float64, object.__new__
_DOUBLE, _SINGLE = np.dtype(float), np.dtype(np.float32)


def _call_match(key: Any, f: Function, args: Arguments, kwargs: Keywords) -> Any:
    """The match for a call just as it is spelt, if its rule is a shipped formula or transpose; else False."""
    found, parameters = find(REVERSE, f, *by_position(f, args, kwargs)), parameters_of(numpy_name(f))
    rule = found and found.rule
    formula = type(rule) is WrittenRule and rule.directions == (REVERSE,) and not rule.ability
    usable = (formula or type(rule) is LinearRule) and "out" not in (*parameters.positional[: len(args)], *kwargs)
    match = Match(rule, parameters, len(args), tuple(kwargs)) if rule and usable and rule.shipped and args else False
    return registry_in_force().remember(key, match)


class QuickTrace(ReverseTrace):
    def unary(self, f: Function, x: Traced) -> Any:
        match = registry_in_force().cache.get(f)
        if match is None:
            match = elementwise_match(f, 1)
        if not match:
            return None
        a, i = x.held() if self.written else (x.value, x.link)
        if i is None or x.owner is not self or not self.quick:
            return None
        rule, kind = match.rule, type(a)
        if kind is not float64 and kind is not float and kind is not ndarray:
            return self.on_operands(f, (x,))
        y = f(a)
        if kind is not ndarray:
            if type(y) is float64 or type(y) is float:
                n = self.new_link()
                self.tape.append((None, n, rule, y, i, a))
                return TracedScalar(self, y, n)
        elif type(y) is ndarray and y.dtype is a.dtype and y.dtype.kind == "f":
            n = self.new_link()
            reads_y, reads_a = rule.reads[0]
            kept = (a if reads_a else None,)
            self.tape.append((real_elementwise, n, rule, y if reads_y else None, kept, i, None, y.shape, None))
            return TracedArray(self, y, n)
        return self.record_elementwise(match, y, (a,), (i,))

    def binary(self, f: Function, left: Any, right: Any) -> Any:
        match = registry_in_force().cache.get(f)
        if match is None:
            match = elementwise_match(f, 2)
        if not match:
            return self.call(f, (left, right), {})
        kind = type(left)
        if kind is TracedScalar and left.owner is self:
            a, i = left.value, left.link
        elif kind is TracedArray:
            a, i = left.held() if self.written else (left.value, left.link)
            if left.owner is not self:
                return None
        else:
            a, i = left, None
        kind = type(right)
        if kind is TracedScalar and right.owner is self:
            b, j = right.value, right.link
        elif kind is TracedArray:
            b, j = right.held() if self.written else (right.value, right.link)
            if right.owner is not self:
                return None
        else:
            b, j = right, None
        if not self.quick:
            return None
        if type(a) not in NUMBERS or type(b) not in NUMBERS:
            result = self._binary_on_arrays(match, f, a, b, i, j)
            return self.on_operands(f, (left, right)) if result is None else result
        y = f(a, b)
        if type(y) not in NUMBERS:  # Python's power of a negative number is complex
            return self.record_elementwise(match, y, (a, b), (i, j))
        n = self.new_link()
        self.tape.append((None, n, match.rule, y, i, a, j, b))
        result = new(TracedScalar)
        result.owner, result.value, result.link = self, y, n
        return result

    def _binary_on_arrays(self, match: Match, f: Function, a: Any, b: Any, i: Any, j: Any) -> Any:
        """This step converts nothing, so the arrays, and the scalars that have a derivative, must share one dtype."""
        if type(a) is ndarray:
            dtype, shape_a = a.dtype, a.shape
            if type(b) is ndarray and b.dtype is dtype:
                shape_b = b.shape
            elif type(b) in NUMBERS and (dtype is _DOUBLE or (j is None and type(b) is not float64)):
                shape_b = ()
            else:
                return None
        elif type(b) is ndarray and type(a) in NUMBERS:
            dtype, shape_a, shape_b = b.dtype, (), b.shape
            if dtype is not _DOUBLE and (i is not None or type(a) is float64):
                return None
        else:
            return None
        if (dtype is not _DOUBLE and dtype is not _SINGLE) or not (shape_a or shape_b) or (i is None and j is None):
            return None
        rule: Any = match.rule
        y = f(a, b)
        if y.dtype is not dtype:
            return self.record_elementwise(match, y, (a, b), (i, j))
        reads_y, reads_a, reads_b = rule.reads[1] if i is None else rule.reads[0] if j is None else rule.all_reads
        if not reads_a:
            a = None
        elif i is None and type(a) is ndarray:
            a = self.guard.keep(a)
        if not reads_b:
            b = None
        elif j is None and type(b) is ndarray:
            b = self.guard.keep(b)
        n = self.new_link()
        self.tape.append((real_elementwise, n, rule, y if reads_y else None, (a, b), i, j, shape_a, shape_b))
        return TracedArray(self, y, n)

    def linear(self, f: Function, x: TracedArray, option: Any) -> Any:
        if self.written:
            x.refresh()
        a, i = x.value, x.link
        if i is None or type(a) is not ndarray or not self.quick or x.owner is not self:
            return None
        key = f, type(option)
        match = registry_in_force().cache.get(key)
        if match is None:
            match = _call_match(key, f, (a, option), {})
        if not match or type(match.rule) is not LinearRule:
            return None
        y, n = f(a, option), self.new_link()
        like = x.spec
        if like is None:
            like = x.spec = Spec(a.shape, a.dtype)
        if type(y) is float64:
            self.tape.append((real_entry, n, match.rule.transpose, like, option, i))
            result = new(TracedScalar)
            result.owner, result.value, result.link = self, y, n
            return result
        self.tape.append((steps.linear, n, match.rule.transpose, like, option, i))
        if type(option) is slice:
            view = TracedArray(self, y, n)
            view.view_of = View(x, f, (option,), {}, True)
            return view
        other = self.wrap(y, n)
        return self.note_view(other, x, f, (option,), {}) if type(other) is TracedArray else other

    def call(self, f: Function, args: Arguments, kwargs: Keywords) -> Any:
        if not self.quick or (kwargs and not all(map(_is_option, kwargs.values()))):
            return None
        key = (
            f,
            None,
            *[type(x.value) if isinstance(x, Traced) else type(x) for x in args],
            *kwargs,
            *map(type, kwargs.values()),
        )
        match = registry_in_force().cache.get(key)
        if match is None:
            match = _call_match(key, f, args, kwargs)
        if not match:
            return None
        linear = type(match.rule) is LinearRule
        values: list[Any] = []
        wanted: list[Any] = []
        for k, x in enumerate(args):
            kind = type(x)
            if kind is TracedArray or kind is TracedScalar:
                if self.written and (not linear or k):
                    return None
                x = self._source(x, k, (), wanted)
            elif kind is ndarray and not x.dtype.hasobject:
                x = self.guard.keep(x)
            elif linear and not k and (kind is list or kind is tuple):
                x = [self._source(part, 0, (at,), wanted) for at, part in enumerate(x)]
                if any(part is _UNUSUAL for part in x):
                    return None
            elif not _is_option(x):
                return None
            if x is _UNUSUAL:
                return None
            values.append(x)
        if not wanted:
            return None
        rule = match.rule
        if linear:
            y, pullback = rule.reverse(match, None, _select if f is operator.getitem else f, tuple(values), kwargs)
        else:
            arranged, options = match.arrange(values, kwargs)
            y, pullback = rule.implementation(f, *arranged, **options)
        kind = type(y)
        if kind is not float64 and (kind is not ndarray or y.dtype.kind != "f"):
            result = self.record(match, y, pullback if linear else rule.for_callers(match, pullback), wanted, {})
        else:
            n = self.new_link()
            self.tape.append(
                (steps.call, n, match, pullback, wanted, {}, None)
                if linear
                else (real_formula, n, match, pullback, wanted)
            )
            result = (TracedScalar if kind is float64 else TracedArray)(self, y, n)
        if linear and type(result) is TracedArray and type(args[0]) is TracedArray:
            return self.note_view(result, args[0], f, tuple(values[1:]), kwargs)
        return result

    def _source(self, x: Any, index: int, path: Any, wanted: list[Any]) -> Any:
        """The plain value of an array or scalar input, noted in `wanted` if it has a derivative."""
        kind = type(x)
        if kind is TracedArray:
            if self.written:
                x.refresh()
        elif kind is not TracedScalar:
            return x if kind in NUMBERS or (kind is ndarray and not x.dtype.hasobject) else _UNUSUAL
        value = x.value
        if x.owner is not self or (type(value) is not ndarray and type(value) not in NUMBERS):
            return _UNUSUAL
        if x.link is not None:
            like = Spec(value.shape, value.dtype) if kind is TracedArray else steps.SCALAR
            wanted.append((index, path, x.link, like))
        return value


_UNUSUAL = object()


def _select(x: Any, index: Any) -> Any:
    """`x[index]`. NumPy takes rows several times faster than it indexes them."""
    rows = type(index) is ndarray and index.dtype.kind == "i" and index.ndim == 1
    return x.take(index, 0) if rows and type(x) is ndarray and x.ndim > 1 and x.flags.c_contiguous else x[index]


def _is_option(x: Any) -> bool:
    return type(x) in ATOMS or (type(x) is tuple and ATOMS.issuperset(map(type, x)))
