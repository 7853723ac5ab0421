"""Reverse mode's short ways through the commonest calls: shipped rules on plain real arrays and scalars.

They give the derivative that `Trace.apply` would, with less deciding. Each returns None to send a call that way.
A module here holds both the recording of its calls and their backward steps.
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
