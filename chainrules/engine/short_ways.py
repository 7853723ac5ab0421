"""What both modes' short ways share: knowing cheaply that one shipped rule serves an elementwise call."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from ..core.constant import ConstantRule
from ..core.lookup import find, rule_name
from ..core.parameters import Arguments
from ..core.registry import registry_in_force
from ..core.rule import REVERSE, Match
from ..core.scalar import ScalarRule
from ..core.spelling import Function
from .trace import Trace
from .traced import Traced

NUMBERS = frozenset({np.float64, float, int})
_SAMPLES = (np.zeros(1), np.float64(0), 0.0, 0)


def elementwise_match(f: Function, count: int) -> Any:
    """The match for `f`, if one shipped scalar rule serves ndarrays and all of `NUMBERS`; else False.

    It is remembered under the key `f`.
    """
    registry = registry_in_force()
    overridden = any((rule_name(f), REVERSE) in layer.rules for layer in registry.layers[:-1])
    matches = [
        find(REVERSE, f, args, {}) for args in itertools.product(_SAMPLES[: 4 if overridden else 1], repeat=count)
    ]
    first = matches[0]
    usable = first and type(first.rule) is ScalarRule and first.rule.shipped and first.layout.unchanged
    same = first and all(match and match.rule is first.rule for match in matches)
    return registry.remember(f, first if usable and same else False)


class Differentiation(Trace):
    """A trace that applies rules. Elementwise calls and comparisons of ordinary values skip the general dispatch."""

    def elementwise(self, match: Match, f: Function, operands: Arguments, links: Any) -> Any:
        """Apply a scalar rule. At least one of the links is not None."""
        raise NotImplementedError

    def unary(self, f: Function, x: Traced) -> Any:
        return self.on_operands(f, (x,))

    def binary(self, f: Function, left: Any, right: Any) -> Any:
        return self.on_operands(f, (left, right))

    def on_operands(self, f: Function, args: Arguments) -> Any:
        match = registry_in_force().cache.get(f)
        if match is None:
            match = elementwise_match(f, len(args))
        opened = match and len(match.layout.places) == len(args) and self._open(args)
        if not opened or all(link is None for link in opened[1]):
            return None
        return self.elementwise(match, f, *opened)

    def compare(self, f: Function, left: Any, right: Any) -> Any:
        opened = self._open((left, right))
        match = opened and find(REVERSE, f, opened[0], {})
        return f(*opened[0]) if match and type(match.rule) is ConstantRule else None

    def _open(self, args: Arguments) -> Any:
        """The values and links of operands that are, or stand for, ndarrays of numbers or `NUMBERS`."""
        values, links = [], []
        for x in args:
            link = None
            if isinstance(x, Traced):
                if x.level == self.level:
                    x, link = x.held()
                elif x.level > self.level:
                    return None
            value = x
            while isinstance(value, Traced):
                value = value.value
            if type(value) not in NUMBERS and (type(value) is not np.ndarray or value.dtype.kind not in "fciub"):
                return None
            values.append(x)
            links.append(link)
        return (tuple(values), links) if self.quick else None
