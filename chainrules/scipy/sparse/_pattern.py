"""A sparse array as a fixed pattern and a dense vector of values. All other sparse rules are built on this view.

A tangent of a sparse array is a sparse array within the same pattern. Patterns never depend on values: an entry that
happens to be 0 stays stored, as its derivative need not be 0.
"""

from __future__ import annotations

import functools
import warnings
import weakref
from typing import Any

import numpy as np
from scipy import sparse

from ... import ProjectTo, Tracer, as_array, linear_rule, primitive
from .._mirrors import Array, Function, unsupported
from .._tracers import underlying

SPARSE = (sparse.sparray, sparse.spmatrix)
FORMATS = ("csr", "csc", "coo")

_in_use: weakref.WeakValueDictionary[Any, Pattern] = weakref.WeakValueDictionary()


def is_sparse(x: Any) -> bool:
    """Whether `x` is a SciPy sparse array or matrix, traced or not."""
    return sparse.issparse(underlying(x))


def _indices(a: Any) -> tuple[Array, ...]:
    return a.coords if a.format == "coo" else (a.indices, a.indptr)


def _shallow(a: Any) -> Any:
    """`copy.copy(a)`, at a tenth of its cost."""
    twin = object.__new__(type(a))
    twin.__dict__.update(a.__dict__)
    return twin


def _with_own_indices(a: Any) -> Any:
    a = _shallow(a)
    if a.format == "coo":
        a.coords = tuple(axis.copy() for axis in a.coords)
    else:
        a.indices, a.indptr = a.indices.copy(), a.indptr.copy()
    return a


class Pattern:
    """The class and shape of a CSR, CSC or COO array, and the places of its values in their order. It never changes."""

    def __init__(self, a: Any) -> None:
        """The pattern keeps the index arrays of `a`, so nothing may change them afterwards."""
        self._blank = _shallow(a)
        self._blank.data = np.broadcast_to(True, a.data.shape)
        self.shape, self.format, self.count = a.shape, a.format, a.data.size

    def matches(self, a: Any) -> bool:
        """Whether the plain array `a` stores the same places in the same order."""
        return (a.format, a.shape) == (self.format, self.shape) and all(
            map(np.array_equal, _indices(a), _indices(self._blank))
        )

    def view_with(self, values: Array) -> Any:
        """A sparse array that shares memory with `values` and the pattern. It must only be read."""
        a = _shallow(self._blank)
        a.data = values
        return a

    def copy_with(self, values: Array) -> Any:
        """A sparse array of `values`, with index arrays of its own."""
        return _with_own_indices(self.view_with(values))

    def mask(self) -> Any:
        """True at each place. SciPy's sums and products of masks never cancel, so they give a result's pattern."""
        return self.copy_with(np.ones(self.count, bool))

    @property
    def coords(self) -> tuple[Array, ...]:
        return self._blank.tocoo(copy=False).coords

    @functools.cached_property
    def T(self) -> Pattern:
        """The transposed pattern, whose values are in the same order."""
        return Pattern(self.view_with(np.ones(self.count, bool)).transpose(copy=False))

    @functools.cached_property
    def _merged(self) -> Pattern | None:
        if self._blank.has_canonical_format:
            return None
        merged = self.mask().tocsr()
        merged.sum_duplicates()
        return None if merged.nnz == self.count else Pattern(merged.asformat(self.format))

    @property
    def unique(self) -> Pattern:
        """The same pattern without repeated places."""
        return self._merged or self


def pattern_of(a: Any) -> Pattern:
    """The pattern of a sparse array. A loop that uses one matrix many times gets the same object each time."""
    a = underlying(a)
    if a.ndim > 2:
        raise unsupported("sparse arrays of more than two dimensions", "Reshape it to two.")
    if a.format == "dia":  # its conversions drop stored zeros
        a = type(a)((np.ones(a.data.shape, bool), a.offsets), shape=a.shape)
    if a.format not in FORMATS:
        a = a.tocsr()
    count = a.nnz
    if a.data.size != count:
        a = a.copy()
        a.prune()
    key = (type(a), a.shape, count, _indices(a)[0][:: count // 16 + 1].tobytes())
    pattern = _in_use.get(key)
    if pattern is None or not pattern.matches(a):
        pattern = _in_use[key] = Pattern(_with_own_indices(a))
    return pattern


def tidy(a: Any, method: str = "sum_duplicates") -> None:
    """Sort or merge the entries of `a` in place. That is the same matrix, so a traced one keeps its derivative."""
    a = underlying(a)
    twin = a.copy()  # a pattern or a tape may share the old arrays
    getattr(twin, method)()
    a.__dict__.update(twin.__dict__)


def tidy_like(call: Function, a: Any) -> None:
    """Sort and merge the entries of `a` if SciPy's `call(a)` would. That varies with the format and the release."""
    plain = underlying(a)
    if sparse.issparse(plain) and plain.format in FORMATS and not plain.has_canonical_format:
        places = [([1, 0, 1, 0], [0, 0, 1, 1])] if plain.format == "coo" else [[1, 0, 1, 0], [0, 2, 4]]
        trial = type(plain)((np.array([0.1, 0.4, 0.3, 0.2]), *places))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            call(trial)
        if trial.has_canonical_format:
            tidy(a)


@primitive
def assemble(values: Array, pattern: Pattern) -> Any:
    """The sparse array that has `values` at the places of `pattern`. Values at one place add up."""
    return pattern.copy_with(np.array(values))


@primitive
def entries(a: Any, pattern: Pattern) -> Array:
    """The entries of the sparse array `a` at the places of `pattern`."""
    if pattern.matches(a) and pattern.unique is pattern:
        return a.data[: pattern.count].copy()
    if not pattern.count:
        return np.zeros(0, a.dtype)
    coords = pattern.coords
    if a.ndim == 1:
        a, coords = a.reshape((1, -1)), (np.zeros_like(coords[0]), *coords)
    a = a.tocsr()
    if not a.has_canonical_format:
        a = a.copy()
        a.sum_duplicates()
    return a.data.copy() if pattern.matches(a) else np.asarray(a[coords]).ravel()


@primitive
def densified(a: Any) -> Array:
    return a.toarray()


def _gathered(a: Any, pattern: Pattern) -> Array:
    return entries(a, pattern) if is_sparse(a) else a[pattern.coords]


linear_rule(assemble, lambda da, values, pattern: _gathered(da, pattern))
linear_rule(entries, lambda dvalues, a, pattern: assemble(dvalues, pattern), SPARSE)
linear_rule(densified, lambda dy, a: project_sparse(a, dy), SPARSE)


def stored(a: Any) -> tuple[Array, Pattern]:
    """The values of a sparse array and their pattern, with each place once."""
    pattern = pattern_of(a)
    if not isinstance(a, Tracer) and a.format in FORMATS and pattern.unique is pattern and a.data.size == pattern.count:
        return a.data, pattern
    return entries(a, pattern.unique), pattern.unique


def project_sparse(a: Any, da: Any) -> Any:
    """The part of `da`, which may be dense, that lies within the pattern of `a`."""
    pattern, dtype = pattern_of(a).unique, a.dtype if a.dtype.kind in "fc" else np.dtype(float)
    if not is_sparse(da):
        da = np.asarray(da) if isinstance(da, np.matrix) else as_array(da)
    if np.shape(da) != pattern.shape:
        raise ValueError(f"a tangent of shape {np.shape(da)} doesn't fit a value of shape {pattern.shape}.")
    values = _gathered(da, pattern)
    if values.dtype != dtype:
        values = (values if dtype.kind == "c" else values.real).astype(dtype)
    return assemble(values, pattern)


for _cls in SPARSE:
    ProjectTo.register(_cls)(project_sparse)
