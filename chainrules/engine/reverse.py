"""Reverse mode, the forward pass: each traced value's link is the number of the step on the tape that made it."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from ..core.arrays import dtype_of, outline, plain, shape_of
from ..core.errors import user_line
from ..core.interception import traced_in
from ..core.linear import LinearRule
from ..core.lookup import find
from ..core.parameters import Arguments, Keywords
from ..core.registry import registry_in_force
from ..core.rule import REVERSE, Match
from ..core.scalar import ScalarRule
from ..core.spelling import Function
from ..core.trees import Path
from . import steps
from .config import CallConfig
from .constants import Guard
from .debugging import describe_call
from .inputs import Inputs, private_copy
from .reporting import explain_rule_failure
from .trace import Trace
from .traced import Traced, TracedScalar
from .traced_array import TracedArray
from .writes import is_basic

ndarray, float64 = np.ndarray, np.float64
_PLAIN = frozenset({ndarray, float64, float, int})
_DOUBLE = np.dtype(float)
_REAL_DTYPES = (_DOUBLE, np.dtype(np.float32))


def _look_up(key: Any, f: Function, args: Arguments, kind: type) -> Any:
    """The rule for a quick way, or False if this call must go the general way."""
    match = find(REVERSE, f, args, {}) if kind is LinearRule or _PLAIN.issuperset(map(type, args)) else None
    usable = match and type(match.rule) is kind and match.rule.shipped and match.layout.unchanged
    return registry_in_force().remember(key, match if usable else False)


class ReverseTrace(Trace):
    direction = REVERSE
    guard: Guard

    def __init__(self) -> None:
        super().__init__()
        self.tape: list[Any] = []
        """Steps `(go_back, link, ...)`, in an order in which each comes after those that it depends on."""
        self.new_link = itertools.count().__next__
        self.guard = Guard()
        self.calls: dict[int, str] = {}
        """When debugging: the call behind each step."""

    def unary(self, f: Function, x: Traced) -> Any:
        a, i = x.held() if self.written else (x.value, x.link)
        key = f, type(a)
        match = registry_in_force().cache.get(key)
        if match is None:
            match = _look_up(key, f, (a,), ScalarRule)
        if not match or i is None or not self.quick or x.trace is not self:
            return None
        rule, y = match.rule, f(a)
        kind = type(y)
        if kind is float64 or kind is float:
            if type(a) is not ndarray:
                n = self.new_link()
                self.tape.append((None, n, rule, y, (a,), i, None))
                return TracedScalar(self, y, n)
        elif kind is ndarray and y.dtype is a.dtype and y.dtype in _REAL_DTYPES:
            n = self.new_link()
            reads_y, reads_a = rule.reads[0]
            kept = (a if reads_a else None,)
            self.tape.append((steps.real_elementwise, n, rule, y if reads_y else None, kept, i, None, y.shape, None))
            return TracedArray(self, y, n)
        return self._elementwise(match, y, (a,), (i,))

    def binary(self, f: Function, left: Any, right: Any) -> Any:
        kind = type(left)
        if kind is TracedScalar or kind is TracedArray:
            a, i = left.held() if self.written else (left.value, left.link)
            if left.trace is not self:
                return None
        else:
            a, i = left, None
        kind = type(right)
        if kind is TracedScalar or kind is TracedArray:
            b, j = right.held() if self.written else (right.value, right.link)
            if right.trace is not self:
                return None
        else:
            b, j = right, None
        kind_a, kind_b = type(a), type(b)
        key = f, kind_a, kind_b
        match = registry_in_force().cache.get(key)
        if match is None:
            match = _look_up(key, f, (a, b), ScalarRule)
        if not match or not self.quick or (i is None and j is None):
            return None
        if kind_a is not ndarray and kind_b is not ndarray:
            y = f(a, b)
            kind = type(y)
            if kind is float64 or kind is float:
                n = self.new_link()
                self.tape.append((None, n, match.rule, y, (a, b), i, j))
                return TracedScalar(self, y, n)
            return self._elementwise(match, y, (a, b), (i, j))

        # The step for arrays converts nothing, so all that has a derivative must be of one real dtype.
        dtype = a.dtype if kind_a is ndarray else b.dtype
        if dtype not in _REAL_DTYPES or (kind_a is kind_b and b.dtype is not dtype):
            return None
        rule, y = match.rule, f(a, b)
        if type(y) is not ndarray or y.dtype is not dtype:
            return self._elementwise(match, y, (a, b), (i, j))
        if dtype is not _DOUBLE and (
            (i is not None and kind_a is not ndarray) or (j is not None and kind_b is not ndarray)
        ):
            return self._elementwise(match, y, (a, b), (i, j))
        reads_y, reads_a, reads_b = rule.reads[1] if i is None else rule.reads[0] if j is None else rule.all_reads
        shape_a = a.shape if kind_a is ndarray else ()
        shape_b = b.shape if kind_b is ndarray else ()
        if not reads_a:
            a = None
        elif a is left and kind_a is ndarray:
            a = self._keep(a)
        if not reads_b:
            b = None
        elif b is right and kind_b is ndarray:
            b = self._keep(b)
        n = self.new_link()
        self.tape.append((steps.real_elementwise, n, rule, y if reads_y else None, (a, b), i, j, shape_a, shape_b))
        return TracedArray(self, y, n)

    def _keep(self, constant: Any) -> Any:
        return self.guard.keep(constant) if isinstance(constant, ndarray) else private_copy(constant)

    def linear(self, f: Function, x: TracedArray, option: Any) -> Any:
        if self.written:
            x.refresh()
        a, i = x.value, x.link
        key = f, type(a), type(option), LinearRule
        match = registry_in_force().cache.get(key)
        if match is None:
            match = _look_up(key, f, (a, option), LinearRule)
        if not match or i is None or type(a) is not ndarray or not self.quick or x.trace is not self:
            return None
        y = f(a, option)
        n = self.new_link()
        self.tape.append((steps.linear, n, match.rule.transpose, outline(a), option, i))
        if type(y) is float64:
            return TracedScalar(self, y, n)
        result = self.wrap(y, n)
        return self.note_view(result, x, f, (option,), {}) if type(result) is TracedArray else result

    def _elementwise(self, match: Match, y: Any, operands: Arguments, links: Any) -> Any:
        """Record an elementwise call of any dtypes, keeping only the values that the wanted partials read."""
        rule: Any = match.rule
        wanted = [
            (k, link, outline(operands[k])) for k, link in enumerate(links) if link is not None and rule.partials[k]
        ]
        reads_y, *reads = (any(rule.reads[k][at] for k, _, _ in wanted) for at in range(len(operands) + 1))
        kept = [
            None if not read else x if link is not None else self._keep(x)
            for x, link, read in zip(operands, links, reads)
        ]

        def link_for(path: Path, leaf: Any) -> Any:
            if path:
                raise match.malformed("an elementwise function must return one number or array.")
            if not wanted:
                return None
            n = self.new_link()
            self.tape.append((steps.elementwise, n, match, y if reads_y else None, kept, wanted))
            return n

        return self.attach(match, y, link_for)

    def derive(self, match: Match, f: Function, args: Arguments, kwargs: Keywords, inputs: Inputs) -> Any:
        start = len(self.tape)
        sources = inputs.sources
        if type(match.rule) is ScalarRule and match.layout.unchanged and not any(source.path for source in sources):
            links = [None] * len(args)
            for source in sources:
                links[source.input] = source.link
            given = args if match.rule.shipped else tuple(map(private_copy, args))
            result = self._elementwise(match, f(*given), args, links)
        else:
            result = self._call(match, f, args, kwargs, inputs)
        if self.debugging:
            self.calls.update((step[1], describe_call(f)) for step in self.tape[start:])
        return result

    def _call(self, match: Match, f: Function, args: Arguments, kwargs: Keywords, inputs: Inputs) -> Any:
        rule = match.rule
        if type(rule) is ScalarRule and not kwargs:  # its constants came unguarded, for the way above
            args = tuple(self._keep(x) for x in args)
        try:
            y, pullback = rule.reverse(match, CallConfig(inputs), f, args, kwargs)
        except Exception as error:
            explain_rule_failure(match, error)
            raise
        if type(rule) is not LinearRule:
            self.nested = self.nested or bool(traced_in(inputs.values))
        wanted = [(s.input, s.path, s.link, outline(s.value)) for s in inputs.sources]
        # A struct's own projection needs the struct. Lists for a linear function need no values at all.
        structs = (
            {} if type(rule) is LinearRule else {s.input: inputs.values[s.input] for s in inputs.sources if s.path}
        )
        n, parts = self.new_link(), []

        def link_for(path: Path, leaf: Any) -> int:
            parts.append((steps.part, self.new_link(), n, path) if path else None)
            return parts[-1][1] if path else n  # type: ignore[index]

        result = self.attach(match, y, link_for)
        if parts:
            self.tape.append((steps.call, n, match, pullback, wanted, structs, y if parts[0] else None))
            self.tape += filter(None, parts)
        return result

    def write(self, root: TracedArray, index: Any, value: Any, link: Any) -> Any:
        if link is None and root.link is None:
            return None
        last = None
        if not is_basic(index):
            kept = Inputs(self, True, False, self.guard)
            kept.add(index)
            (index,) = kept.values
            last = None if link is None else _last_writes(root, index)
        n = self.new_link()
        self.tape.append((steps.write, n, root.link, index, link, shape_of(value), dtype_of(value), last))
        if self.debugging:
            self.calls[n] = f"the write at {user_line()}"
        return n


def _last_writes(root: TracedArray, index: Any) -> Any:
    """Which of the values written through a repeated index stay, or None if all do. NumPy itself is asked."""
    memory: Any = root.memory
    if memory.scratch is None:
        memory.scratch = np.empty(root.shape, np.intp)
    index = tuple(map(plain, index)) if type(index) is tuple else plain(index)
    selected = memory.scratch[index]
    order = np.arange(np.size(selected)).reshape(np.shape(selected))
    memory.scratch[index] = order
    last = memory.scratch[index] == order
    return None if np.all(last) else last
