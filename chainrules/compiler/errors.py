"""The ways in which a recording, or a replay, can fail."""

from __future__ import annotations

from ..core.errors import DifferentiationError

FAILED = object()
"""In place of a result, from an attempt that has a slower way to fall back on."""


class Unrecordable(Exception):
    """The function does something that no replay could repeat. The message completes "...because", with the fix."""


class Mismatch(Exception):
    """A replay has met a value or a shape other than the one that its recording relied on."""


class NoNativeCode(Exception):
    """The process may not run native code, or the graph doesn't fit it. Generated NumPy calls serve instead."""


class TooLongError(DifferentiationError):
    """The recording has more than `MAX_OPERATIONS` operations."""
