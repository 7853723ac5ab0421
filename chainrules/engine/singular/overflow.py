"""A root of a number that has overflowed, as in `sqrt(1 + x * x)`. Its slope of 0 would hide one of any size.

That matters where the function's value is infinite too. Elsewhere the function that NumPy computes is flat there.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ...core.authoring.overrides import ignore_derivatives
from ...core.dispatch.rule import Rule
from ...core.values.aliases import Arguments, Array, Value
from ...core.values.arrays import deferred_kind, dtype_of
from ...tracing.traced import Traced
from ..elementwise_steps import elementwise_parts
from ..steps import Step
from .masks import is_steep, is_visible, looking

if TYPE_CHECKING:
    from ..backward import BackwardPass
    from .doubting import Doubting


def takes_root(rule: Rule, exponent: Value) -> bool:
    half = rule.function in (np.power, np.float_power) and isinstance(exponent, float) and exponent == 0.5
    return rule.shipped and (rule.function is np.sqrt or half or is_steep(rule, exponent))


def rooted(step: Step) -> list[Array]:
    """If the step is a root: its result and its argument, as far as it has kept them."""
    rule, values, _ = elementwise_parts(step) or (None, (), ())
    return [x for x in values[:2] if is_visible(x)] if rule and takes_root(rule, values[-1]) else []


def watched_for_overflow(trace: Doubting, args: Arguments) -> Arguments:
    """The arguments of a root, in a form in which a deferred one reports an infinity when it is computed."""
    x = args[0]
    if not (isinstance(x, Traced) and x.owner is trace and (kind := deferred_kind(x))) or looking.get():
        return args
    value, node = x.held()
    return trace.wrap(kind.watched(np.equal, (value, np.inf), False, None)[0], node), *args[1:]


def spoil_infinite_roots(tape: list[Step]) -> None:
    """Have a cotangent become NaN where it meets one. A strong zero still drops it if the infinity was selected."""
    for k in reversed(range(len(tape))):
        for x in rooted(tape[k])[:1]:
            tape.insert(k + 1, (_spoil, tape[k][1], np.isinf(ignore_derivatives(x))))


def _spoil(back: BackwardPass, step: Step, dy: Array) -> None:
    _, node, infinite = step
    back.cotangents[node] = np.where(infinite & (dy != 0), dtype_of(dy).type(np.nan), dy)[()]
