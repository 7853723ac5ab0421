"""Reverse mode, the forward pass: each traced value's link is the number of the step on the tape that made it.

Values with the same derivative, such as `x` and `x + 1`, may share a link.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.arrays import dtype_of, outline, shape_of
from ..core.constant import non_differentiable
from ..core.errors import user_line
from ..core.interception import ATOMS, traced_in
from ..core.lazy import is_lazy
from ..core.linear import LinearRule
from ..core.parameters import Arguments, Keywords
from ..core.primitive import primitive
from ..core.rule import REVERSE, Match
from ..core.scalar import ScalarRule
from ..core.spelling import Function
from ..core.terms import MACHINERY, declare_terms
from ..core.trees import Path, search
from . import steps
from .config import CallConfig
from .constants import Guard
from .debugging import describe_call
from .differentiation import Differentiation
from .inputs import Inputs, private_copy
from .reporting import explain_rule_failure
from .traced import Traced
from .traced_array import TracedArray, is_basic


class ReverseTrace(Differentiation):
    direction = REVERSE
    guard: Guard
    lazy_links: Any = frozenset()
    """The steps whose arguments or results were Dask arrays."""

    def __init__(self) -> None:
        super().__init__()
        self.tape: list[Any] = []
        """Steps `(go_back, link, ...)`, in an order in which each comes after those that it depends on."""
        self.new_link = itertools.count().__next__
        self.guard = Guard()
        self.calls: dict[int, str] = {}
        """When debugging: the call behind each step."""

    def _keep(self, constant: Any) -> Any:
        return self.guard.keep(constant) if isinstance(constant, np.ndarray) else private_copy(constant)

    def elementwise(self, match: Match, f: Function, operands: list[Any], links: Any) -> Any:
        return self.record_elementwise(match, f(*operands), operands, links)

    def record_elementwise(self, match: Match, y: Any, operands: Sequence[Any], links: Any) -> Any:
        """Record an elementwise call of any dtypes, keeping only the values that the wanted partials read."""
        rule: Any = match.rule
        wanted = [
            (k, link, outline(operands[k])) for k, link in enumerate(links) if link is not None and rule.partials[k]
        ]
        reads_y, *reads = rule.reads[wanted[0][0]] if len(wanted) == 1 else rule.all_reads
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
            kept = args if match.rule.pure else tuple(map(private_copy, args))  # the body may overwrite its own
            result = self.record_elementwise(match, match.rule.evaluate(f, args, {}), kept, links)
        else:
            result = self._call(match, f, args, kwargs, inputs)
        if self.lazy and any(map(is_lazy, search((inputs.values, result), ATOMS))):
            self.lazy_links = self.lazy_links or set()
            self.lazy_links.update(step[1] for step in self.tape[start:])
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
        lists = type(rule) is LinearRule and isinstance(args[0], (list, tuple))
        structs = {} if lists else {s.input: inputs.values[s.input] for s in inputs.sources if s.path}
        return self.record(match, y, pullback, wanted, structs)

    def record(self, match: Match, y: Any, pullback: Any, wanted: list[Any], structs: dict[int, Any]) -> Any:
        """Put a pullback on the tape. Each of `wanted` is an input's index, a path in it, its link and its outline."""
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
    last = _stays(root.shape, index)
    return None if not isinstance(last, Traced) and np.all(last) else last


@primitive
def _stays(shape: tuple[int, ...], index: Any) -> Any:
    """It is a primitive so that `compile`, which traces indices, makes the call again."""
    scratch = np.empty(shape, np.intp)  # only the selected entries are touched, so its size costs nothing
    selected = scratch[index]
    order = np.arange(np.size(selected)).reshape(np.shape(selected))
    scratch[index] = order
    return scratch[index] == order


declare_terms(__name__, MACHINERY)
non_differentiable(_stays)
