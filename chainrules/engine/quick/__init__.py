"""Reverse mode's fast paths through the commonest calls: shipped rules on plain real arrays and scalars.

They give what `Differentiation.apply` would, with less deciding. Each returns NotImplemented to send a call that way.

    elementwise   records ufuncs and operators; `array_steps` has their backward steps
    operators     the commonest of those, recorded by the operators themselves
    indexing      `x[i]` and slices
    calls         other functions; `linear` has those among them that are linear
    values        quicker ways to some of NumPy's results
"""

from __future__ import annotations

from ..reverse import ReverseTrace
from . import calls, elementwise, indexing, operators


class QuickTrace(ReverseTrace):
    unary = elementwise.unary
    binary = elementwise.binary
    compare = calls.compare
    read = indexing.read
    call = calls.call


operators.install(QuickTrace)
