"""`adapt`, on functions with source and without."""

import cmath
import dataclasses
import functools
import math
import runpy
import traceback
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import chainrules as cr
from tests.engine.agreement import assert_differentiates

X = np.array([0.3, 0.7, 1.2])

LIBRARY = """
import collections.abc, dataclasses, functools, math
import numpy as np
import chainrules as cr
from math import sin
from numpy import asarray, zeros

W = np.arange(9.0).reshape(3, 3)
calls = 0

def fills(x):
    out = np.zeros(3)
    for i in range(3):
        out[i] = math.exp(x[i]) * i
    return out

def makers(x):
    a, b, c, d = np.empty((2, 2)), np.eye(2), np.full((2, 2), 3.0), np.ones((2, 2), dtype=float)
    a[:] = x[:2]
    b[0, 1] = x[2]
    c *= x[0]
    d[1] += x[1:]
    e = np.array([1.0, 2.0])
    e[0] = x[1]
    return a @ b + c * d + e + np.full(2, x[0]) + np.full_like(W[0, :2], x[1])

def from_imports(x):
    out = zeros(2)
    out[1] = sin(asarray(x, dtype=float)[0])
    return out

def local_imports(x):
    import math as m
    from math import cos
    return m.tan(x[0]) * cos(x[1])

def converts(x):
    return float(x[0]) * np.float64(x[1]) * x.astype(float)[2] + np.ascontiguousarray(x, np.float64).sum()

def asks_types(x):
    known = isinstance(x, np.ndarray) and isinstance(x[0], (int, float)) and type(1.0) is float and np.isscalar(x[0])
    return x**2 if known else x

def aliases(x):
    same, copy = np.asarray(x), np.array(x)
    same[0] = x[1] ** 2
    copy[1] = 0
    return x * copy

def lists(x):
    return np.linalg.det([[x[0], 1], [2, x[1]]]) + np.sin([x[2], 1.0]).sum() + np.array([[x[0]], [2]], float).sum()

def _helper(out, t, scale=2.0, *, shift=1.0):
    out[0] = math.sqrt(t * scale + shift)

def calls_helper(x):
    out = np.zeros(2)
    _helper(out[1:], x[0])
    return out

def _make(g):
    def closure(x):
        return g(x[0]) + sum(math.cos(t) for t in x) + sum(map(math.sin, x))
    return closure

closure = _make(math.atan)
partial = functools.partial(lambda p, x: math.pow(x[0], p), 2.5)

def _decorate(f):
    @functools.wraps(f)
    def wrapper(*args):
        return 2 * f(*args)
    return wrapper

@_decorate
def decorated(x):
    return math.log(x[0], 3)

def recursive(x, depth=2):
    return math.tanh(recursive(x, depth - 1)) if depth else x[0]

class Model:
    def __init__(self, a):
        self.a = float(a)

    @property
    def root(self):
        return math.sqrt(self.a)

    def energy(self, t):
        return math.sin(self.a * t)

    def __call__(self, x):
        return self.energy(x[0]) * self.root

model = Model(2.0)
method = model.__call__

def constructs(x):
    return Model(x[1])(x) + model.energy(x[2])

@dataclasses.dataclass
class Circle:
    radius: float

    def __post_init__(self):
        self.angle = math.atan(self.radius)

def dataclass(x):
    return Circle(x[0]).angle

@functools.cache
def _cached(t):
    return math.exp(t)

def cached(x):
    return _cached(x[0]) * _cached(1.0)

def vectorizes(x):
    return np.vectorize(lambda t, n: math.sin(t) * n, otypes=[float])(x, [[1], [2]])

def python_floats(x):
    t = math.exp(x[2])
    try:
        return 1 / (t - t)
    except ZeroDivisionError:
        return ((t > 0) + (t > 1)) * abs((-float(x[0])) ** 0.5) + (type(t) in (int, float)) * t

def duck_types(x):
    t = float(x[0])
    answers = [hasattr(t, "shape"), hasattr(x[0], "__iter__"), isinstance(t, collections.abc.Sized), getattr(t, "T", 3)]
    return x * sum(answers) * issubclass(x.dtype.type, np.float64)

@functools.singledispatch
def _generic(v):
    return v

_generic.register(float, math.sin)
_generic.register(np.ndarray, lambda v: v**2)

def dispatches(x):
    return _generic(x) + _generic(x[0])

def _total(x, how):
    return 2 * np.sum(x) if how is np.sum and np.ndarray is type(x) else how(x)

def compares_functions(x):
    return _total(x, np.sum)

P = np.poly1d([1.0, 2.0, 3.0])

def callable_data(x):
    return np.polyval(np.polyder(P), x) * np.size(P)

def odd_arrays(x):
    mixed, blank = np.array([x[0], None, 2], dtype=object), np.zeros_like([x[0], x[1]])
    blank[0] = x[2]
    circles = np.array([Circle(1.0), dataclasses.make_dataclass("Box", ["side"])(x[1])])
    return np.sin(blank) * mixed[0] * len(range(mixed[2])) * circles[1].side + sum(t for _, t in np.ndenumerate(x))

def _rows(x):
    for t in x:
        row = np.zeros(2)
        row[0] = math.dist((t for t in x), (t, 0, 0)) + math.log(10**30, 1 + t) + abs(complex(real=t, imag=1))
        yield row

def generates(x):
    return sum(_rows(x))

def matches_own_class(x):
    match model:
        case Model(a=a):
            return math.sin(a * x[0])

# What follows needs the source.

def matches(x):
    match x, x[0]:
        case np.ndarray(ndim=2), _:
            return x
        case np.ndarray(), float(t) | complex(real=t) if math.sqrt(t) > 0:
            return x**2 * math.sin(t)
        case undefined.Class():
            pass

def asks_the_value(x):
    t, u = x[0].item(), x.tolist()[1]
    return x**2 if type(t) is type(u) is float and x.__class__ is np.ndarray and not t.is_integer() else x

class Lazy(Model):
    @functools.cached_property
    def angle(self):
        return math.atan(self.a)

class Store:
    @cr.adapt
    def buffer(self):
        self.values = np.zeros(3)
        return self.values

def keeps_aliases(x):
    store = Store()
    store.buffer()[:] = x
    return store.values**2

def defines(x):
    def square(t):
        return t * t

    @cr.primitive
    def cube(v):
        out = np.zeros(3)
        out[:] = v**3
        return out

    cr.rrule.register(cube)(lambda f, v: (f(v), lambda dy: (cr.NoTangent(), 3 * square(v) * dy)))
    return cube(x) * Lazy(x[0]).angle

class Derived(Model):
    def energy(self, t):
        return super().energy(t) + self.__hidden(t)

    def __hidden(self, t):
        return math.cos(t)

    def __add__(self, other):
        return Derived(math.hypot(self.a, other.a))

    def __rmul__(self, k):
        return Derived(math.exp(self.a) * k)

    def __neg__(self):
        return Derived(math.fabs(self.a))

    def __getitem__(self, i):
        return math.sinh(self.a * i)

def operators(x):
    m = Derived(x[0]) + 2 * -Derived(x[1])
    m += m
    return m.energy(x[2]) + m[0.1]

def updates_plain_results(x):
    y = W @ W[0]
    y += x**2
    grid = np.linspace(0, 1, 6).reshape(2, 3)
    grid[0, 1:] = x[:2]
    return y * grid + W.dot(x) + np.r_[x[0], 1, 2]

def lends(x):
    noise, order = np.zeros(3), np.array([1.0, 2.0, 3.0])
    np.random.default_rng(0).standard_normal(out=noise)
    np.random.default_rng(0).shuffle(order)
    noise[0] = x[0]
    return noise * order * x + np.arange(x[0], 3.0) + np.fromiter(x, float)

def writes_out(x):
    a = np.zeros((3, 3))
    np.fill_diagonal(a, x)
    np.multiply(x, 2, out=a[2])
    np.sin(x, a[0])
    b = -W[0]
    b[:] = [math.exp(t) for t in x]
    return a + b

def counts(x):
    global calls
    calls += 1
    return math.sin(x[0]) + len("%.3f" % x[0])

def updates_shared(x):
    y = 2 * W[0]
    other = y
    y += x
    return other
"""
ANYWHERE = """fills makers from_imports local_imports converts asks_types aliases lists calls_helper closure partial
decorated recursive model method dataclass cached python_floats duck_types dispatches compares_functions callable_data
odd_arrays generates matches_own_class""".split()  # noqa: SIM905
WITH_SOURCE = ["constructs", "vectorizes", "operators", "updates_plain_results", "lends", "writes_out", "counts"]
WITH_SOURCE += ["matches", "asks_the_value", "keeps_aliases", "defines"]


def load(path):
    names = {"__name__": "library"}
    exec(compile(LIBRARY, str(path), "exec"), names)
    return names


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("adapt") / "library.py"
    path.write_text(LIBRARY)
    return load(path)


def assert_adapts(f):
    with cr.unchecked_object_arrays():
        assert_differentiates(cr.adapt(f), X, f)


@pytest.mark.parametrize("name", [*ANYWHERE, *WITH_SOURCE])
def test_with_source(library, name):
    before = {key: x for key, x in library.items() if key != "calls"}
    assert_adapts(library[name])
    assert all(library[key] is x for key, x in before.items())


@pytest.mark.parametrize("name", ANYWHERE)
def test_without_source(name):
    assert_adapts(load("<typed>")[name])


def test_globals_are_the_modules_own(library):
    before = library["calls"]
    cr.grad(cr.adapt(library["counts"]))(X)
    assert library["calls"] == before + 1


def test_a_plain_array_that_others_see_is_never_swapped(library):
    with pytest.raises(cr.TracerError):
        cr.vjp(cr.adapt(library["updates_shared"]), X)


def test_source_that_has_changed_is_not_used(tmp_path):
    path = tmp_path / "edited.py"
    path.write_text("import math\ndef f(x):\n    return 2 * math.sin(x)\n")
    f = runpy.run_path(str(path))["f"]
    path.write_text("import math\ndef f(x):\n    return 3 * math.sin(x)\n")
    assert cr.grad(cr.adapt(f))(0.0) == 2


def test_a_reloaded_file_is_read_again(tmp_path):
    path = tmp_path / "reloaded.py"
    for factor in (2, 30):
        path.write_text(
            f"import numpy as np\ndef f(x):\n    y = -np.arange(2.0)\n    y += {factor} * x\n    return y[0]"
        )
        assert cr.grad(cr.adapt(runpy.run_path(str(path))["f"]))(0.0) == factor


def test_a_class_pattern_needs_the_source():
    with pytest.raises(cr.TracerError, match=r"(?s)case ndarray.*in a file"):
        cr.vjp(cr.adapt(load("<typed>")["matches"]), X)


def test_catching_an_error_that_only_tracers_cause_is_noticed():
    def f(t):
        try:
            return {t: t**2}[t]
        except TypeError:
            return t

    with pytest.raises(cr.TracerError, match="another result"):
        cr.grad(cr.adapt(f))(3.0)


def test_the_state_of_a_closure_stays_plain():
    counts = np.zeros(2)

    def f(t):
        nonlocal counts
        counts += 1
        return t

    cr.grad(cr.adapt(f))(1.0)
    assert type(counts) is np.ndarray
    assert_array_equal(counts, [1, 1])


def test_threads_adapt_at_once(tmp_path):
    (tmp_path / "fresh.py").write_text(LIBRARY)
    fills = load(tmp_path / "fresh.py")["fills"]
    with ThreadPoolExecutor(4) as pool:
        for k, got in enumerate(pool.map(cr.grad(cr.adapt(lambda x: np.sum(fills(x)))), [X + k for k in range(8)])):
            assert_allclose(got, np.exp(X + k) * np.arange(3))


def test_an_error_says_why_adapt_did_not_help():
    @dataclasses.dataclass
    class Points:
        angles: list

        def __iter__(self):
            yield from map(math.sin, self.angles)

    with pytest.raises(cr.TracerError, match=r"didn't follow the call of __iter__"):
        cr.grad(cr.adapt(lambda t: sum(Points([t]))))(0.0)
    with pytest.raises(cr.TracerError, match="no matching Python source for counts"):
        cr.grad(cr.adapt(load("<typed>")["counts"]))(X)
    Points.__iter__ = cr.adapt(Points.__iter__)
    assert cr.grad(cr.adapt(lambda t: sum(Points([t]))))(0.0) == 1


def test_on_plain_values_it_is_the_function(library):
    adapted = cr.adapt(library["fills"])
    assert adapted.__name__ == "fills"
    assert type(adapted(X)) is np.ndarray
    assert_array_equal(adapted(X), library["fills"](X))
    seen = []
    cr.grad(lambda t: seen.append(adapted(X)) or t)(1.0)
    assert type(seen[0]) is np.ndarray


ONE = "exp expm1 log log1p log2 log10 sqrt sin cos tan asin acos atan sinh cosh tanh asinh atanh fabs degrees radians"


@pytest.mark.parametrize(
    "f",
    [
        *(getattr(math, name) for name in [*ONE.split(), "erf", "erfc", "gamma", "lgamma"]),
        *(getattr(cmath, name) for name in ("exp", "sqrt", "log", "acosh", "sin")),
        lambda t: math.acosh(1 + t) + math.atan2(t, 2) + math.hypot(t, 1, t) + math.copysign(t, -1) + math.ldexp(t, 2),
        lambda t: math.fmod(9 * t, 2) + math.remainder(5, t + 1) + math.modf(t)[0] + math.frexp(9 * t)[0],
        lambda t: math.fsum(t**k for k in range(3)) + math.prod([t, t]) + math.dist((t, 1), (0, t)) + math.floor(t),
        lambda t: t if math.isnan(t) or math.isinf(t) or math.isclose(t, 1.0) else t**2,
        lambda t: cmath.phase(complex(t, 1)) + cmath.rect(t, t) + cmath.polar(t + 1j)[0] + cmath.sqrt(-t),
    ],
)
def test_math(f):
    assert_differentiates(cr.adapt(f), 0.4, f)


def test_math_keeps_its_errors_and_its_precision():
    with pytest.raises(ValueError, match=r"math domain|expected a"):
        cr.grad(cr.adapt(math.sqrt))(-1.0)
    assert cr.vjp(cr.adapt(math.sin), np.float32(0.1))[0] == pytest.approx(math.sin(np.float32(0.1)), rel=1e-15)


def test_a_rule_is_kept_and_a_body_without_one_is_adapted():
    @cr.primitive
    def f(t):
        return math.sin(t)

    assert cr.grad(cr.adapt(lambda t: f(t)))(0.0) == 1
    with cr.rule_scope():
        cr.scalar_rule(f, lambda y, t: 5.0)
        cr.scalar_rule(np.cos, lambda y, t: 7.0)
        assert cr.grad(cr.adapt(lambda t: f(t) + math.cos(t)))(0.0) == 12


def test_transforms_inside_adapted_code(library):
    fills = library["fills"]

    def f(x):
        return cr.grad(lambda x: np.sum(fills(x) ** 2))(x) + cr.jvp(fills, (x,), (x,))[1] + cr.checkpoint(fills)(x)

    e = np.exp(X) * np.arange(3)
    assert_allclose(cr.grad(lambda x: np.sum(cr.adapt(f)(x)))(X), 4 * e**2 + e * X + 2 * e)


def test_captured_values_stay_visible_to_the_engine():
    def make(a):
        return cr.adapt(lambda t: math.sin(a * t))

    assert cr.grad(lambda a: cr.checkpoint(make(a))(2.0))(0.0) == 2


def test_an_array_that_adapted_code_caches_stays_usable():
    tables = {}

    def f(t):
        return np.sum(tables.setdefault("ones", np.ones(3)) * 2 * t)

    assert [cr.grad(cr.adapt(f))(1.0), cr.grad(cr.adapt(f))(1.0), cr.grad(f)(1.0), f(1.0)] == [6] * 4


def test_under_compile(library):
    makers, constructs = library["makers"], library["constructs"]
    gradient = cr.grad(cr.adapt(lambda x: np.sum(makers(x)) + constructs(x)))
    compiled = cr.compile(gradient)
    for x in (X, 2 * X, X + 1):
        assert_allclose(compiled(x), gradient(x))


def root_or_else(x):
    try:
        return math.sqrt(x[0] - 0.5)
    except ValueError:
        return x[1]


@pytest.mark.parametrize(
    "f",
    [
        root_or_else,
        lambda x: x[0] ** 2 if math.isclose(x[0], 0.3) else x[0],
        lambda x: np.sum(np.arange(x[0], 3.0) ** 2),
        lambda x: math.frexp(x[2])[0] * math.remainder(x[2], 1.0),
        lambda x: ((float(x[0]) > 0) + (float(x[0]) > 1)) * x[1],
    ],
)
def test_compile_sees_what_a_stand_in_decides_by(f):
    gradient = cr.grad(cr.adapt(f))
    for points in ((X, X + 1.5), (X + 1.5, X)):
        compiled = cr.compile(gradient)
        for x in points:
            assert_allclose(compiled(x), gradient(x))


def test_as_a_method_decorator():
    @dataclasses.dataclass
    class Spring:
        k: float

        @cr.adapt
        def period(self):
            return 1 / math.sqrt(self.k)

    assert cr.grad(Spring.period)(Spring(4.0)).k == -1 / 16


def test_a_traceback_shows_the_original_line():
    def f(t):
        return math.nextafter(t, 1.0)

    with pytest.raises(cr.TracerError, match=f"test_adapt.py:{f.__code__.co_firstlineno + 1}") as caught:
        cr.grad(cr.adapt(functools.partial(f)))(0.5)
    assert "return math.nextafter(t, 1.0)" in [frame.line for frame in traceback.extract_tb(caught.tb)]


def test_scipys_functions_get_their_mirrors():
    pytest.importorskip("scipy")
    import scipy.linalg
    from scipy import stats
    from scipy.special import gammaln, logsumexp

    def f(x):
        frozen = stats.norm(x[0], x[1])
        return scipy.linalg.expm(np.outer(x, x))[0] + logsumexp(x) + gammaln(x) + frozen.cdf(x) + stats.t.logpdf(x, 3)

    assert_differentiates(cr.adapt(f), X, f)


def test_it_takes_a_function():
    with pytest.raises(TypeError, match="takes a function"):
        cr.adapt(X)


ONES = np.ones(3)


def add_into(total, x):
    total += x


def test_a_helpers_write_to_its_callers_array_is_not_lost():
    def f(x):
        total = ONES * 2
        add_into(total, x)
        return np.sum(total * x)

    with pytest.raises(cr.TracerError, match="other code can see"):
        cr.grad(cr.adapt(f))(ONES)


def test_a_sole_local_takes_a_write_however_python_loads_it():
    def in_a_branch(x):
        if len(x):
            total = ONES * 2
        total += x
        return np.sum(total * x)

    def in_a_cell(x):
        total = ONES * 2
        total += x
        return (lambda: np.sum(total * x))()

    for f in (in_a_branch, in_a_cell):
        np.testing.assert_allclose(cr.grad(cr.adapt(f))(ONES), 4)


def test_a_package_whose_name_starts_like_scipys_is_not_taken_for_it():
    class Double:
        __module__, size = "scipyx", 2

        def __call__(self, x):
            return self.size * x

        def __len__(self):
            return self.size

    names = {"double": Double()}
    exec("def f(x): return len(double) * double(x)", names)
    assert cr.grad(cr.adapt(names["f"]))(1.0) == 4
