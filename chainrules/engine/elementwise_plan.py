"""Knowing cheaply that one pure rule serves an elementwise call, and what its partial derivatives need."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from ..core.authoring.scalar import ScalarRule
from ..core.dispatch.lookup import find, rule_name
from ..core.dispatch.registry import registry_in_force
from ..core.dispatch.rule import REVERSE, Match
from ..core.values.aliases import Function
from .singular.ties import TESTS

NUMBERS = frozenset({np.float64, float, int})
_SAMPLES = (np.zeros(1), np.float64(0), np.float32(0), np.int64(0), 0.0, 0)


class Elementwise:
    """What the fast paths need to know of a scalar rule with one or two operands, laid out for quick reading."""

    __slots__ = (
        "adds",
        "all_reads",
        "first",
        "first_reads",
        "kinked",
        "match",
        "multiplies",
        "roots",
        "rule",
        "second",
        "second_reads",
    )

    def __init__(self, match: Match, rule: ScalarRule) -> None:
        self.match, self.rule = match, rule
        formulas = [None if _is_one(partial, reads) else partial for partial, reads in zip(rule.partials, rule.reads)]
        self.first: Any = formulas[0]
        """The partial derivative by the first operand, or None if it is always 1."""
        self.second: Any = formulas[-1]
        self.kinked = rule.function in TESTS
        self.roots = rule.function in (np.sqrt, np.cbrt, np.power, np.float_power)
        self.adds, self.multiplies = formulas == [None, None], rule.shipped and rule.function is np.multiply
        self.first_reads, self.second_reads, self.all_reads = rule.reads[0], rule.reads[-1], rule.all_reads


def _is_one(partial: Any, reads: tuple[bool, ...]) -> bool:
    return not any(reads) and partial(*[None] * len(reads)) == 1


def elementwise_plan(f: Function, count: int) -> Any:
    """The `Elementwise` for `f`, if one pure scalar rule serves ndarrays and the usual numbers; else False.

    It is remembered under the key `f`, where the fast paths look first.
    """
    registry = registry_in_force()
    if (known := registry.cache.get(f)) is not None:
        return known
    overridden = any((rule_name(f), REVERSE) in layer.rules for layer in registry.layers[:-1])
    samples = itertools.product(_SAMPLES[: None if overridden else 1], repeat=count)
    first, *others = (find(REVERSE, f, args, {}) for args in samples)
    rule: Any = first and first.rule
    if not first or type(rule) is not ScalarRule or not rule.pure or None in rule.partials:
        return registry.remember(f, False)
    usable = first.layout.unchanged and all(m and m.rule is rule for m in others)
    return registry.remember(f, usable and Elementwise(first, rule))
