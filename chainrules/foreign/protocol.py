"""This module is the `Foreign` that traces call."""

from .creation import make_like
from .namespace import namespace_of
from .object_arrays import note_refusal, unpack
from .rechecking import after_error, after_result

__all__ = ["after_error", "after_result", "make_like", "namespace_of", "note_refusal", "unpack"]
