"""This module is the `Foreign` that traces call."""

from .adapting.calls import adapt
from .creation import make_like
from .failures import after_error
from .labelled_aux import labelled_constants
from .namespace import namespace_of
from .object_arrays import call_without_labels, note_pandas, note_refusal, unpack
from .rechecking import after_result
from .unseen import check_aliases, run_watched

__all__ = [
    "adapt",
    "after_error",
    "after_result",
    "call_without_labels",
    "check_aliases",
    "labelled_constants",
    "make_like",
    "namespace_of",
    "note_pandas",
    "note_refusal",
    "run_watched",
    "unpack",
]
