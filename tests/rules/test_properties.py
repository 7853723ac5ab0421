"""Over random shapes, axes and dtypes: the value is NumPy's, and the pullback is the adjoint of the pushforward."""

import functools
import operator
import warnings
import zlib

import numpy as np
import pytest

import chainrules as cr
from chainrules.core.values.trees import leaves, map_leaves
from tests.rules.case import assert_same

ROUNDS = 8
REAL, COMPLEX = (np.float64, np.float32), (np.complex128, np.complex64)


class Draw:
    """The random parts of one call."""

    def __init__(self, rng):
        self.rng = rng

    def choice(self, *options):
        return options[self.rng.integers(len(options))]

    def size(self, least=1):
        return int(self.rng.integers(least, 5))

    def shape(self, rank=0, least=1, most=3):
        return tuple(self.size(least) for _ in range(self.rng.integers(rank, most + 1)))

    def array(self, shape, dtypes=REAL + COMPLEX):
        return self.like(np.empty(shape, self.choice(*dtypes), order=self.choice("C", "F")))

    def like(self, x):
        values = np.empty_like(x)
        parts = self.rng.uniform(0.2, 0.9, (2, *values.shape)) * self.rng.choice([-1, 1], (2, *values.shape))
        values[...] = parts[0] + 1j * parts[1] if np.iscomplexobj(x) else parts[0]
        return values

    def broadcastable(self, shape):
        return tuple(self.choice(1, n, n) for n in shape[self.rng.integers(len(shape) + 1) :])

    def axis(self, x):
        return int(self.rng.integers(-x.ndim, x.ndim))

    def axes(self, x, count=None):
        order = self.rng.permutation(x.ndim)[: count or self.rng.integers(x.ndim + 1)]
        return tuple(int(axis) - self.choice(0, x.ndim) for axis in order)

    def indices(self, length, shape):
        return self.rng.integers(-length, length, shape)


CALLS = {}


def calls(names, **options):
    """Decorate `(f, draw) -> (function, *arrays)`, which makes a random call of each of these NumPy functions."""

    def register(make):
        for name in names.split():
            CALLS[name] = functools.partial(make, operator.attrgetter(name)(np), **options)
        return make

    return register


def given(f, *args, **kwargs):
    return lambda *arrays: f(*arrays, *args, **kwargs)


@calls("cbrt fabs deg2rad i0 modf frexp floor rint", dtypes=REAL)
@calls("negative reciprocal square exp expm1 log1p sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arctanh")
@calls("conj real imag abs sign angle sinc nan_to_num emath.sqrt emath.log transpose copy atleast_2d atleast_3d")
def of_one(f, draw, dtypes=REAL + COMPLEX):
    return f, draw.array(draw.shape(least=0), dtypes)


@calls("hypot arctan2 logaddexp logaddexp2 copysign remainder fmod divmod", dtypes=REAL)
@calls("add subtract multiply divide maximum fmin emath.power broadcast_arrays kron multiply.outer append")
def of_two(f, draw, dtypes=REAL + COMPLEX):
    shape = draw.shape(least=0)
    return f, draw.array(draw.broadcastable(shape), dtypes), draw.array(draw.broadcastable(shape), dtypes)


@calls("where clip")
def of_three(f, draw):
    shape = draw.shape(least=0)
    first, *rest = (draw.array(draw.broadcastable(shape), REAL) for _ in range(3))
    return (lambda a, b, c: f(a > 0 if f is np.where else a, b, c)), first, *rest


@calls("max min ptp median nanmax nanmedian", dtypes=REAL)
@calls("sum prod mean var std average nansum nanprod nanmean nanvar add.reduce multiply.reduce linalg.vector_norm")
def reduction(f, draw, dtypes=REAL + COMPLEX):
    x = draw.array(draw.shape(rank=1), dtypes)
    axis = draw.choice(None, draw.axis(x), draw.axes(x, draw.size()))
    return given(f, axis=axis, keepdims=draw.choice(False, True)), x


@calls("quantile nanpercentile")
def order_statistic(f, draw):
    x = draw.array(draw.shape(rank=1), REAL)
    q = draw.choice(0.3, [0.0, 0.45, 1.0])
    return given(f, q, draw.choice(None, draw.axis(x)), method=draw.choice("linear", "nearest", "hazen")), x


@calls("maximum.accumulate logaddexp.accumulate logaddexp.reduce unwrap", dtypes=REAL)
@calls("cumsum cumprod nancumsum sort flip diff gradient trapezoid expand_dims linalg.norm")
def along_an_axis(f, draw, dtypes=REAL + COMPLEX):
    x = draw.array(draw.shape(rank=1, least=2), dtypes)
    return given(f, axis=draw.axis(x)), x


@calls("roll repeat array_split")
def with_a_count(f, draw):
    x = draw.array(draw.shape(rank=1))
    return given(f, draw.size(), draw.axis(x)), x


@calls("take delete")
def with_indices(f, draw):
    x = draw.array(draw.shape(rank=1))
    axis = draw.axis(x)
    return given(f, draw.indices(x.shape[axis], draw.size(0)), axis), x


@calls("ndarray.__getitem__")
def indexing(f, draw):
    x = draw.array(draw.shape(rank=1))
    parts = [draw.choice(slice(None, None, -2), slice(1, None), -1, draw.indices(n, 3)) for n in x.shape]
    index = draw.choice(tuple(parts), (..., None, parts[-1]), draw.rng.random(x.shape[: draw.size()]) < 0.5)
    return (lambda x: x[index]), x


@calls("reshape")
def reshaping(f, draw):
    x = draw.array(draw.shape(least=0))
    return given(f, tuple(draw.rng.permutation(x.shape).astype(int)), order=draw.choice("C", "F", "A")), x


@calls("tile resize")
def repeating(f, draw):
    return given(f, draw.shape(rank=1)), draw.array(draw.shape())


@calls("pad")
def padding(f, draw):
    mode = draw.choice("constant", "edge", "reflect", "symmetric", "wrap", "mean", "linear_ramp")
    return given(f, (draw.size(0), draw.size(0)), mode), draw.array(draw.shape(rank=1))


@calls("diagonal trace", leading=(-1,))
@calls("swapaxes moveaxis")
def with_two_axes(f, draw, leading=()):
    x = draw.array(draw.shape(rank=2))
    return given(f, *leading, *draw.axes(x, 2)), x


@calls("concatenate stack")
def joining(f, draw):
    shape = draw.shape(rank=1, least=0)
    parts = [draw.array(shape) for _ in range(draw.size())]
    axis = draw.axis(parts[0])
    return (lambda *parts: f(parts, axis)), *parts


@calls("matmul dot")
def product(f, draw):
    stack, inner = draw.shape(most=2), draw.size(0)
    left = draw.choice((inner,), (*draw.broadcastable(stack), draw.size(), inner))
    right = draw.choice((inner,), (*draw.broadcastable(stack), inner, draw.size()))
    return f, draw.array(left), draw.array(right)


@calls("inner vecdot")
def product_of_rows(f, draw):
    shape = draw.shape(rank=1)
    return f, draw.array(shape), draw.array((*draw.broadcastable(shape[:-1]), shape[-1]))


@calls("einsum")
def contraction(f, draw):
    sizes = {letter: draw.size() for letter in "ijkl"}
    terms = ["".join(draw.rng.choice(list(sizes), draw.size(0))) for _ in range(draw.choice(1, 2, 3))]
    kept = "".join(letter for letter in sizes if letter in "".join(terms) and draw.choice(True, False))
    operands = [draw.array([sizes[letter] for letter in term]) for term in terms]
    return functools.partial(f, f"{','.join(terms)}->{kept}"), *operands


@calls("convolve correlate outer vdot polyval polymul polyadd")
def of_two_vectors(f, draw):
    first = draw.size()
    options = {"mode": draw.choice("full", "same", "valid")} if f in (np.convolve, np.correlate) else {}
    return given(f, **options), draw.array(first), draw.array(first if f is np.vdot else draw.size())


def dominant(draw, columns=None):
    """A stack of well-conditioned matrices, with distinct eigenvalues and singular values."""
    rows = draw.size()
    x = draw.array((*draw.shape(most=2), rows, columns or rows))
    x += np.eye(*x.shape[-2:]) * 4 * np.arange(1, rows + 1)[:, None]
    return x


@calls("linalg.inv linalg.det linalg.slogdet linalg.cholesky linalg.eigvalsh linalg.eigvals linalg.cond")
def of_square_matrices(f, draw):
    return f, dominant(draw)


@calls("linalg.pinv linalg.qr linalg.svdvals linalg.matrix_norm tril")
def of_matrices(f, draw):
    return f, dominant(draw, draw.size())


@calls("linalg.solve")
def solving(f, draw):
    a = dominant(draw)
    n = a.shape[-1]
    return f, a, draw.array(draw.choice((n,), (*draw.broadcastable(a.shape[:-2]), n, draw.size())))


@calls("fft.rfft fft.ihfft", dtypes=REAL)
@calls("fft.fft fft.ifft fft.irfft fft.hfft")
def transform(f, draw, dtypes=REAL + COMPLEX):
    x = draw.array(draw.shape(rank=1, least=2), dtypes)
    return given(f, draw.choice(None, draw.size(), 7), draw.axis(x), draw.choice(None, "ortho", "forward")), x


@calls("fft.rfftn", dtypes=REAL)
@calls("fft.fftn fft.irfftn")
def transform_over_axes(f, draw, dtypes=REAL + COMPLEX):
    x = draw.array(draw.shape(rank=1, least=2), dtypes)
    axes = draw.axes(x, draw.size())
    return given(f, draw.choice(None, [draw.size() for _ in axes]), axes, draw.choice(None, "ortho")), x


def floats_in(x):
    arrays = [np.asarray(leaf) for _, leaf in leaves(x) if not isinstance(leaf, cr.NoTangent)]
    return [array for array in arrays if array.dtype.kind in "fc"]


def inner_product(a, b):
    """Re <a, b>, and the size against which to judge its rounding."""
    pairs = [(x.astype(complex), y) for x, y in zip(floats_in(a), floats_in(b), strict=True)]
    return sum(np.vdot(x, y).real for x, y in pairs), sum(np.sum(np.abs(x * y)) for x, y in pairs)


@pytest.mark.parametrize("name", CALLS)
def test_value_and_adjoint(name, rounds=ROUNDS):
    for seed in range(rounds):
        draw = Draw(np.random.default_rng([zlib.crc32(name.encode()), seed]))
        f, *xs = CALLS[name](draw)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)
            expected = f(*xs)
        dxs = tuple(map(draw.like, xs))
        dy = map_leaves(lambda path, y, draw=draw: draw.like(y) if floats_in(y) else cr.NoTangent(), expected)

        y, pushed = cr.jvp(f, tuple(xs), dxs)
        same_y, pullback = cr.vjp(f, *xs)
        pulled = pullback(dy)

        # A result of mixed precision is only as accurate as its narrowest part.
        eps = max(np.finfo(x.dtype).eps for x in floats_in((xs, expected)))
        assert_same(y, expected, eps)
        assert_same(same_y, expected, eps)
        assert [(g.shape, g.dtype) for g in pulled] == [(x.shape, x.dtype) for x in xs], seed
        assert [(t.shape, t.dtype) for t in floats_in(pushed)] == [(v.shape, v.dtype) for v in floats_in(y)], seed
        (left, left_size), (right, right_size) = inner_product(dy, pushed), inner_product(pulled, dxs)
        assert abs(left - right) <= 100 * eps * (1 + left_size + right_size), seed
