"""Arrays other than NumPy's, such as sparse ones. All that the machinery must know of such a class is its kind."""

from __future__ import annotations

import abc
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any

from ..errors import ArrayKindError
from ..hooks import sight
from .aliases import Arguments, Array, Function, NDArray
from .caching import cached_by_class

Attributes = Mapping[str, Callable[[Any], Any]]


class ArrayKind:
    """`like_ndarray` and `attributes` are as in `register_array`."""

    def __init__(self, like_ndarray: bool, attributes: Attributes) -> None:
        self.like_ndarray, self.attributes = like_ndarray, dict(attributes)

    def own_copy(self, x: Array) -> Array:
        """`x`, in a form that a later write to it doesn't change."""
        return x.copy() if hasattr(x, "copy") else x

    def conform(self, dx: Array, x: Array) -> Array:
        """`dx`, which has the shape and dtype of `x`, in the form that the tangents of `x` have."""
        return dx


class DeferredKind(ArrayKind, abc.ABC):
    """Arrays whose entries are computed later. Nothing may read them, and a length that is not yet known is NaN."""

    @abc.abstractmethod
    def guard(self, f: Function, args: Arguments | None, *, ours: bool = True) -> AbstractContextManager[None]:
        """A context for a call of `f`, or for its pullback, that reports what can't be deferred."""

    @abc.abstractmethod
    def unread(self, f: Function, args: Arguments) -> Arguments:
        """`args` as the rule of `f` should get them, so that it can't read the deferred arrays unasked."""

    @abc.abstractmethod
    def refusal(self, what: str, why: str, fix: str = "") -> ArrayKindError:
        """The error for a step that would have to read such an array."""

    @abc.abstractmethod
    def backward_pass(self, debugging: bool) -> type:
        """The class of the backward pass through a tape that has met such arrays."""

    # A singular step shows only when the entries are computed. The computation that meets one has to settle it.

    @abc.abstractmethod
    def mended(self, product: Array, a: Array, b: Array) -> Array:
        """The `product` of `a` and `b` with strong zeros, watched for an infinite factor."""

    @abc.abstractmethod
    def watched(self, test: Function, operands: Arguments, both_move: bool, side: object) -> Arguments:
        """The `operands` of a comparison, watched for a tie. One with a `side` counts only beside another side."""

    @abc.abstractmethod
    def read(self, x: Array) -> NDArray:
        """`x`, computed."""

    @abc.abstractmethod
    def pooled(self, x: Array) -> NDArray:
        """The entries of `x` in a vector that fits in memory. If they are too many, it has the sums of groups."""

    @abc.abstractmethod
    def spread(self, entries: Callable[[int], NDArray], like: Array) -> Array:
        """The transpose of `pooled`. `entries(n)` gives the vector, of length n."""


KINDS: dict[type, ArrayKind] = {}


@cached_by_class
def kind_of(cls: type) -> ArrayKind | None:
    sight(cls)
    return next((KINDS[base] for base in cls.__mro__ if base in KINDS), None)
