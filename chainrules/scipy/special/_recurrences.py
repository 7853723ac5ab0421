"""Series and continued fractions whose terms lie along the first axis. Only their plain values need a Python loop."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ... import AbstractZero, frule
from .._mirrors import Array, Function, opaque


def term_numbers(start: int, depth: int) -> Array:
    """A column of `depth` term numbers."""
    return np.arange(start, start + depth, dtype=float)[:, None]


@opaque
def nested_sums(terms: Array, ratios: Array) -> Array:
    """t[k] = terms[k] + ratios[k] t[k + 1], from a last t of 0."""
    t = np.zeros((len(ratios) + 1, *ratios.shape[1:]), ratios.dtype)
    t[:-1] = terms
    for k in reversed(range(len(ratios))):
        t[k] += ratios[k] * t[k + 1]
    return t


@frule.register(nested_sums)
def nested_sums_frule(tangents: Any, f: Function, terms: Array, ratios: Array) -> tuple[Array, Array]:
    _, dterms, dratios = tangents
    t = f(terms, ratios)
    return t, f(dterms if isinstance(dratios, AbstractZero) else dterms + dratios * t[1:], ratios)


@opaque
def fraction_tails(numerators: Array) -> Array:
    """t[k] = 1 + numerators[k] / t[k + 1], from a last t of 1."""
    t = np.ones((len(numerators) + 1, *numerators.shape[1:]))
    for k in reversed(range(len(numerators))):
        t[k] += numerators[k] / t[k + 1]
    return t


@frule.register(fraction_tails)
def fraction_tails_frule(tangents: Any, f: Function, numerators: Array) -> tuple[Array, Array]:
    t = f(numerators)
    inverse = 1 / t[1:]
    return t, nested_sums(tangents[1] * inverse, (1 - t[:-1]) * inverse)


def hypergeometric_series(depth: int, upper: Sequence[Array], lower: Sequence[Array], x: Array) -> Array:
    k = term_numbers(0, depth)
    ratios = x / (k + 1)
    for a in upper:
        ratios = ratios * (a + k)
    for b in lower:
        ratios = ratios / (b + k)
    return nested_sums(1.0, ratios)[0]
