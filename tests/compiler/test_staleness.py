"""Whatever a compiled function reads, a change to it shows in the next call."""

import collections
import dataclasses
import enum
import functools
import itertools
import math
import os
import pickle
import random
import sys
import time
import types
from operator import attrgetter

import numpy as np
import pytest

import chainrules as cr
from tests.compiler.agreement import assert_agree, check, replayed

X = np.array([0.5, -1.0, 2.0])
SCALE = 2.0
TABLE = np.array([1.0, 2.0, 3.0])
settings = types.ModuleType("settings")
settings.rate = 2.0

uncompiled = pytest.mark.filterwarnings("ignore:.*runs uncompiled")


def scaled(x):
    return SCALE * x


class Model:
    shared = 2.0

    def __init__(self):
        self.weights = np.ones(3)
        self.inner = types.SimpleNamespace(rate=1.5)

    @property
    def doubled(self):
        return 2 * self.weights

    def __call__(self, x):
        return np.sum(self.doubled * x * x) * self.inner.rate * self.shared


class Slotted:
    __slots__ = ("rate",)


@dataclasses.dataclass
class Options:
    rate: float


SITUATIONS = {}


def situation(make):
    """`make(monkeypatch)` gives a function of an array, and another that changes something that the first reads."""
    SITUATIONS[make.__name__] = make


@situation
def factory_of_a_defaultdict(patch):
    rates = collections.defaultdict(lambda: SCALE)
    return lambda x: np.sum(rates.copy()["a"] * x), lambda: patch.setitem(globals(), "SCALE", 3.0)


@situation
def method_of_a_made_dataclass(patch):
    model = dataclasses.make_dataclass("Made", ["a"], namespace={"go": lambda self, x: SCALE * x})(1)
    return lambda x: np.sum(model.go(x)), lambda: patch.setitem(globals(), "SCALE", 3.0)


@situation
def class_of_an_instance(patch):
    options, other = type("Slow", (), {"rate": 1.0})(), type("Fast", (), {"rate": 3.0})
    return lambda x: np.sum(options.rate * x), lambda: setattr(options, "__class__", other)


@situation
def closure_variable(patch):
    rate = 2.0

    def change():
        nonlocal rate
        rate = 3.0

    return lambda x: np.sum(rate * x * x), change


@situation
def global_of_a_callee(patch):
    return lambda x: np.sum(scaled(x) * x), lambda: patch.setitem(globals(), "SCALE", 3.0)


@situation
def replaced_callee(patch):
    return lambda x: np.sum(scaled(x) * x), lambda: patch.setitem(globals(), "scaled", np.sin)


@situation
def global_array_replaced(patch):
    return lambda x: TABLE @ x, lambda: patch.setitem(globals(), "TABLE", TABLE[::-1])


@situation
def array_changed_in_place(patch):
    data = np.ones(3)
    return lambda x: np.sum(data.mean() * x), lambda: data.__setitem__(0, 7.0)


@situation
def one_small_entry_of_a_large_array(patch):
    data = np.full((100_000, 3), 1e20)
    data[777] = 1.0
    return lambda x: (data @ x)[777], lambda: data.__setitem__((777, 1), 2.0)


@situation
def array_changed_through_its_base(patch):
    base = np.ones((3, 2))
    column = base[:, 0]
    return lambda x: column @ x, lambda: base.fill(2.0)


@situation
def array_reshaped_in_place(patch):
    data = np.arange(3.0)
    return lambda x: np.sum(data * x), lambda: data.resize((3, 1), refcheck=False)


@situation
def nested_container(patch):
    config = {"layers": [{"rate": 1.0}]}
    return lambda x: np.sum(config["layers"][0]["rate"] * x), lambda: config["layers"][0].update(rate=4.0)


@situation
def longer_list(patch):
    terms = [1.0]
    return lambda x: sum(np.sum(x * t) for t in terms), lambda: terms.append(2.0)


@situation
def set_and_deque(patch):
    flags, queue = set(), collections.deque([1.0])
    return lambda x: np.sum(x) * (len(flags) + queue[0]), lambda: flags.add(1)


@situation
def attribute_behind_a_property(patch):
    model = Model()
    return model, lambda: model.weights.fill(3.0)


@situation
def attribute_of_an_attribute(patch):
    model = Model()
    return model.__call__, lambda: setattr(model.inner, "rate", 5.0)


@situation
def class_attribute(patch):
    return Model(), lambda: patch.setattr(Model, "shared", 3.0)


@situation
def class_attribute_hidden_later(patch):
    model = Model()
    return model, lambda: setattr(model, "shared", 3.0)


@situation
def attribute_by_computed_name(patch):
    model, name = Model(), "wei" + "ghts"
    return lambda x: getattr(model, name) @ x, lambda: model.weights.fill(3.0)


@situation
def attribute_by_an_imported_attrgetter(patch):
    model = Model()
    return lambda x: attrgetter("weights")(model) @ x, lambda: model.weights.fill(3.0)


@situation
def attribute_by_a_stored_attrgetter(patch):
    model, get = Model(), attrgetter("weights")
    return lambda x: get(model) @ x, lambda: model.weights.fill(3.0)


@situation
def attribute_that_was_missing(patch):
    model = Model()

    def f(x):
        try:
            return np.sum(x) * model.extra
        except AttributeError:
            return np.sum(x)

    return f, lambda: setattr(model, "extra", 3.0)


@situation
def class_attribute_overridden_later(patch):
    child = type("Child", (Model,), {})
    return child(), lambda: setattr(child, "shared", 3.0)


@situation
def special_method_overridden_later(patch):
    child = type("Child", (Model,), {})
    return child(), lambda: setattr(child, "__call__", lambda self, x: x[0])


@situation
def method_of_an_enum(patch):
    class Activation(enum.Enum):
        LINEAR = 1

        def apply(self, x):
            return scaled(x)

    chosen = Activation.LINEAR
    return lambda x: np.sum(chosen.apply(x)), lambda: patch.setitem(globals(), "SCALE", 3.0)


@situation
def property_of_a_metaclass(patch):
    config = type("Meta", (type,), {"rate": property(lambda cls: SCALE)})("Config", (), {})
    return lambda x: np.sum(config.rate * x), lambda: patch.setitem(globals(), "SCALE", 3.0)


@situation
def getattr_of_a_module(patch):
    lazy = types.ModuleType("lazy")
    lazy.__getattr__ = lambda name: SCALE
    return lambda x: np.sum(lazy.rate * x), lambda: patch.setitem(globals(), "SCALE", 3.0)


@situation
def module_imported_from_a_parent_package(patch):
    patch.setitem(sys.modules, "tests.some_settings", settings)

    def f(x):
        from ..some_settings import rate

        return np.sum(rate * x)

    f = types.FunctionType(f.__code__, {"np": np, "__package__": "tests.compiler"})
    return f, lambda: patch.setattr(settings, "rate", 3.0)


@situation
def attribute_that_appears(patch):
    model = Model()
    return lambda x: np.sum(x) * getattr(model, "extra", 1.0), lambda: setattr(model, "extra", 3.0)


@situation
def slot(patch):
    options = Slotted()
    options.rate = 1.0
    return lambda x: np.sum(options.rate * x), lambda: setattr(options, "rate", 2.0)


@situation
def dataclass_read_by_a_library(patch):
    options = Options(1.0)
    return lambda x: np.sum(dataclasses.astuple(options)[0] * x), lambda: setattr(options, "rate", 2.0)


@situation
def module_attribute(patch):
    return lambda x: np.sum(settings.rate * x), lambda: patch.setattr(settings, "rate", 3.0)


@situation
def module_imported_inside(patch):
    patch.setitem(sys.modules, "some_settings", settings)

    def f(x):
        from some_settings import rate

        return np.sum(rate * x)

    return f, lambda: patch.setattr(settings, "rate", 3.0)


@situation
def default_argument(patch):
    data = np.ones(3)
    return lambda x, data=data: data @ x, lambda: data.fill(2.0)


@situation
def partial_and_checkpoint(patch):
    data = np.ones(3)
    return cr.checkpoint(functools.partial(np.dot, data)), lambda: data.fill(2.0)


@situation
def inner_compiled_function(patch):
    inner = cr.compile(scaled)
    return lambda x: np.sum(inner(x) * inner(TABLE)), lambda: patch.setitem(globals(), "SCALE", 3.0)


@situation
def constructor_called_by_a_library(patch):
    @dataclasses.dataclass
    class Scaled:
        rate: float

        def __post_init__(self):
            self.rate = scaled(self.rate)

    options = Scaled(1.0)
    return lambda x: np.sum(x) * dataclasses.replace(options).rate, lambda: patch.setitem(globals(), "SCALE", 3.0)


@situation
def array_in_a_cache(patch):
    table = functools.lru_cache(lambda n: np.ones(n))
    table(3)
    return lambda x: table(3) @ x, lambda: table(3).fill(2.0)


@situation
def function_inside_a_ufunc(patch):
    each = np.frompyfunc(scaled, 1, 1)
    return lambda x: each(TABLE).astype(float) @ x, lambda: patch.setitem(globals(), "SCALE", 3.0)


@situation
def special_method_replaced(patch):
    return Model(), lambda: patch.setattr(Model, "__call__", lambda self, x: x[0])


@situation
def variable_of_an_implicit_rule(patch):
    root = cr.primitive(lambda a: a / 2)
    cr.implicit_rule(
        root, lambda y, a: scaled(y) - a if SCALE == 2 else 2 * y - a + 0.5 * (a - cr.ignore_derivatives(a))
    )
    return lambda x: np.sum(root(x)), lambda: patch.setitem(globals(), "SCALE", 3.0)


@situation
def environment_variable(patch):
    patch.setenv("SOME_RATE", "2")
    return lambda x: np.sum(x) * float(os.environ["SOME_RATE"]), lambda: patch.setenv("SOME_RATE", "3")


@situation
def state_of_an_extension_type(patch):
    data = bytearray([1])
    return lambda x: np.sum(x) * data[0], lambda: data.__setitem__(0, 5)


@situation
def masked_array(patch):
    data = np.ma.masked_array([1.0, 2.0, 3.0], [False, False, False])
    return lambda x: np.sum(x) * float(data.sum()), lambda: data.mask.fill(True) or data.mask.__setitem__(0, False)


@situation
def variable_of_a_rule(patch):
    slope, step = [1.0], cr.primitive(np.floor)
    cr.scalar_rule(step, lambda y, x: slope[0])
    return lambda x: np.sum(step(x)), lambda: slope.__setitem__(0, 2.0)


@situation
def rule_registered_since(patch):
    double = cr.primitive(lambda x: 2 * x)
    return lambda x: np.sum(double(x)), lambda: cr.scalar_rule(double, lambda y, x: 7.0)


@pytest.mark.parametrize("name", SITUATIONS)
def test_a_change_shows_in_the_next_call(name, monkeypatch):
    f, change = SITUATIONS[name](monkeypatch)
    eager = cr.value_and_grad(f)
    compiled = check(eager, (X,), (X + 1,))
    before = eager(X)
    change()
    after = eager(X)
    assert not np.array_equal(before[1], after[1])
    assert_agree(compiled(X), after)
    assert_agree(replayed(compiled, X + 1), eager(X + 1))


def test_pandas_and_sparse_data():
    pandas, sparse = pytest.importorskip("pandas"), pytest.importorskip("scipy.sparse")
    frame, matrix = pandas.DataFrame({"a": [1.0, 2.0, 3.0]}), sparse.csr_array(np.eye(3))
    eager = cr.grad(lambda x: x @ frame["a"].to_numpy() + x @ matrix.toarray() @ x)
    compiled = cr.compile(eager)
    for change in (lambda: None, lambda: frame.__setitem__("a", [4.0, 5.0, 6.0]), lambda: matrix.data.fill(2.0)):
        change()
        assert_agree(compiled(X), eager(X))
        assert_agree(compiled(X + 1), eager(X + 1))


def test_rules_of_a_scope_hold_inside_it_only():
    compiled = check(cr.grad(lambda x: np.sum(np.sin(x))), (X,))
    with cr.rule_scope():
        assert_agree(compiled(X), np.cos(X))
        cr.scalar_rule(np.sin, lambda y, x: 5.0)
        assert_agree(compiled(X), np.full(3, 5.0))
    assert_agree(compiled(X), np.cos(X))


def test_state_of_an_object_among_the_arguments():
    model = Model()
    eager = cr.grad(lambda x, model: model(x))
    compiled = cr.compile(eager)
    compiled(X, model)
    model.weights[0] = 9.0
    assert_agree(compiled(X, model), eager(X, model))
    assert_agree(replayed(compiled, X + 1, model), eager(X + 1, model))


def test_scratch_array_that_ends_as_it_began():
    scratch = np.zeros(2000)

    def f(x):
        scratch[:] = 3.0
        y = scratch * x
        scratch[:] = 0.0
        return y

    check(f, (1.0,), (2.0,))


def draws():
    """Pairs of a function that makes a source of random numbers, and one that draws from it."""
    yield lambda: np.random.default_rng(0), lambda rng: rng.normal()
    yield lambda: np.random.default_rng(0), lambda rng: rng.spawn(1)[0].normal()
    yield lambda: np.random.RandomState(0), lambda rng: rng.normal()
    yield lambda: random.Random(0), lambda rng: rng.random()
    yield lambda: np.random.seed(0), lambda _: np.random.normal()
    yield lambda: random.seed(0), lambda _: random.gauss(0, 1)
    yield lambda: iter(range(100)), lambda numbers: next(numbers)
    yield lambda: itertools.count(), lambda numbers: next(numbers)
    yield lambda: (i for i in range(100)), lambda numbers: next(numbers)
    yield lambda: list(range(100)), lambda numbers: numbers.pop()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("make, draw", list(draws()))
def test_draws_give_the_eager_sequence_and_one_warning(make, draw):
    def sequence(wrap):
        source = make()
        f = wrap(cr.grad(lambda x: np.sum(x * x) * draw(source)))
        return [f(X) for _ in range(12)]

    with pytest.warns(UserWarning, match="runs uncompiled") as caught:
        found = sequence(cr.compile)
    assert sum(w.category is UserWarning for w in caught) == 1
    assert_agree(found, sequence(lambda f: f))


@uncompiled
@pytest.mark.parametrize(
    "draw",
    [
        lambda: np.random.default_rng().random(),
        lambda: np.random.RandomState().rand(),
        lambda: random.Random().random(),
        lambda: random.SystemRandom().random(),
        lambda: float(int.from_bytes(os.urandom(6), "big")),
        lambda: float(time.sleep(1e-3) or time.perf_counter()),
    ],
)
def test_fresh_entropy_and_clocks(draw):
    compiled = cr.compile(lambda x: x * draw())
    assert len({compiled(1.0) for _ in range(4)}) == 4


def test_a_generator_seeded_inside_is_a_constant():
    check(lambda x: x * np.random.default_rng(3).normal(size=3), (X,), (X + 1,))


@uncompiled
def test_a_draw_from_torch():
    torch = pytest.importorskip("torch")
    compiled = cr.compile(lambda x: x * torch.normal(0.0, 1.0, ()).item())
    assert len({compiled(1.0) for _ in range(4)}) == 4


@pytest.mark.parametrize(
    "write, read",
    [
        (np.save, np.load),
        (lambda name, rate: np.array(rate).tofile(name), lambda name: np.fromfile(name)[0]),
    ],
)
def test_a_file_is_read_again(write, read, tmp_path):
    name = str(tmp_path / "rate.npy")
    compiled = cr.compile(lambda x: x * read(name))
    for rate in (1.0, 2.0, 3.0):
        write(name, rate)
        assert compiled(1.0) == rate


def test_a_path_is_read_again(tmp_path):
    path = tmp_path / "rate.txt"
    compiled = cr.compile(lambda x: x * float(path.read_text()))
    for rate in (1.0, 2.0, 3.0):
        path.write_text(str(rate))
        assert compiled(1.0) == rate


def test_working_on_the_text_of_a_path_reads_no_file(tmp_path):
    check(lambda x: x * len((tmp_path / "a" / "b").parts) * len(os.path.normpath("a/../b")), (X,), (X + 1,))


def test_reseeding_before_each_call_still_advances_the_generator():
    compiled = cr.compile(lambda x: x * np.random.normal())
    results = []
    for _ in range(3):
        np.random.seed(1)
        results.append((compiled(1.0), np.random.normal()))
    assert results[0] == results[1] == results[2]


@uncompiled
def test_draws_of_an_abandoned_recording_are_undone():
    rng = np.random.default_rng(0)
    compiled = cr.compile(lambda x: rng.normal() + len(x.tobytes()))
    assert compiled(X) == np.random.default_rng(0).normal() + 24


def test_an_abandoned_recording_does_not_repeat_a_change_of_state():
    optimiser = types.SimpleNamespace(steps=0)

    def step(x):
        optimiser.steps += 1
        x -= x / optimiser.steps

    with pytest.raises(cr.DifferentiationError, match=r"writes to an argument(.|\n)*not run again"):
        cr.compile(step)(X.copy())
    with pytest.raises(TypeError, match="unsupported operand"):
        cr.compile(lambda: step(None))()
    assert optimiser.steps == 2


def test_an_abandoned_recording_may_fill_caches():
    cache, holder, ones = {}, types.SimpleNamespace(table=None), functools.cache(np.ones)

    def f(x):
        holder.table = TABLE if holder.table is None else holder.table
        return x.strides[0] * cache.setdefault("rate", 2.0) * holder.table * ones(3)

    with pytest.warns(UserWarning, match="reads .strides"):
        assert_agree(cr.compile(f)(X), 16 * TABLE)


def test_a_counter_that_is_read():
    step = 0

    def f(x):
        nonlocal step
        step += 1
        return x * step

    compiled = cr.compile(f)
    with pytest.warns(UserWarning, match="changes variables or objects outside itself"):
        assert [compiled(1.0) for _ in range(12)] == list(range(1, 13))


def test_counts_and_logs_that_nothing_reads_happen_while_recording_only():
    count, log, table, holder = 0, [], {"calls": 0}, types.SimpleNamespace()
    model = Model()
    model.calls = holder.calls = 0

    def f(x):
        nonlocal count
        count += 1
        log.append(x.shape)
        table["calls"] += 1
        model.calls += 1
        holder.calls += 1
        return 2 * x

    compiled = cr.compile(f)
    for i in range(3):
        assert_agree(compiled(X + i), 2 * (X + i))
    assert (count, len(log), table["calls"], model.calls, holder.calls) == (1, 1, 1, 1, 1)


def test_values_that_it_stores_are_stored_in_every_call():
    model, losses = Model(), []

    def remember(x):
        model.last = 2 * x
        return x

    def log(x):
        losses.append(cr.ignore_derivatives(np.sum(x)))
        return np.sum(x)

    remember, log = cr.compile(remember), cr.compile(cr.grad(log))
    for i in range(3):
        remember(X + i), log(X + i)
        assert np.array_equal(model.last, 2 * (X + i))
    assert_agree(losses, [np.sum(X + i) for i in range(3)])
    assert_agree(pickle.loads(pickle.dumps(model.last)), 2 * (X + 2))


def test_a_cache_filled_by_the_first_call_costs_one_more_recording():
    cache = {}
    compiled = cr.compile(lambda x: x * cache.setdefault("rate", 2.0))
    compiled(X), compiled(X)
    assert_agree(replayed(compiled, X + 1), 2 * (X + 1))


def global_changed_and_restored(x):
    settings.rate = 3.0
    y = cr.primitive(lambda x: settings.rate * x)(x)
    settings.rate = 2.0
    return y


def variable_changed_after_the_call(x):
    rate = 2.0
    y = cr.primitive(lambda x: rate * x)(x)
    rate = 3.0
    return y


def object_changed_between_calls(x):
    model, call = Model(), cr.primitive(Model.__call__)
    y = call(model, x)
    model.weights *= 2
    y = y + call(model, x)
    model.weights /= 2
    return y


def generator_given_to_the_call(x):
    return cr.primitive(lambda rng, x: rng.normal() * x)(np.random.default_rng(0), x)


def dict_filled_by_the_call(x):
    info = {}
    cr.primitive(lambda x, info: info.update(total=x.sum()))(x, info)
    return info.get("total", 0.0)


def local_log_filled_by_the_call(x):
    log = []
    cr.primitive(lambda x: log.append(x.sum()))(x)
    return log[0]


def buffer_that_the_first_call_leaves_as_it_is(x):
    out = np.zeros(3)
    cr.primitive(lambda x, out: np.maximum(x - 2, 0, out=out))(x, out)
    return out * x


@uncompiled
@pytest.mark.parametrize(
    "f",
    [
        global_changed_and_restored,
        variable_changed_after_the_call,
        object_changed_between_calls,
        generator_given_to_the_call,
        dict_filled_by_the_call,
        local_log_filled_by_the_call,
        buffer_that_the_first_call_leaves_as_it_is,
    ],
)
def test_state_that_a_primitive_shares_with_its_caller(f):
    compiled = cr.compile(f)
    for x in (X, X + 1, X + 2):
        assert_agree(compiled(x), f(x))


def test_a_log_kept_by_a_rule_that_stays_a_call():
    log, cube = [], cr.primitive(lambda x: x**3)
    cr.scalar_rule(cube, lambda y, x: log.append("slope") or 3 * float(x) ** 2)
    compiled = check(cr.grad(cube), (1.0,))
    log.clear()
    assert (replayed(compiled, 2.0), log) == (12.0, ["slope"])


def branch(x):
    return np.sum(x**2) if x[0] > 0 else np.sum(np.sin(x))


def loop(x):
    while np.sum(x * x) > 1:
        x = x / 2
    return np.sum(x)


def caught_error(x):
    try:
        np.linalg.cholesky(np.diag(x))
    except np.linalg.LinAlgError:
        return np.sum(x)
    return np.sum(x * x)


def masked_write(x):
    y = x.copy()
    y[y < 0] = 0.0
    y[np.argsort(x)[[0, 0, 1]]] = x * x
    return np.sum(y * y)


@uncompiled
@pytest.mark.parametrize(
    "f",
    [
        branch,
        loop,
        caught_error,
        masked_write,
        lambda x: np.sum(x[x > 0] ** 2),
        lambda x: np.mean(x[np.nonzero(x > 0.2)] ** 2) if np.any(x > 0.2) else x[0],
        lambda x: x[np.argmax(x)] ** 2,
        lambda x: TABLE[np.argmax(x)] * x[0],
        lambda x: np.sum(TABLE[x > 0]) * x[0],
        lambda x: [1.0, 2.0, 3.0][np.argmin(x)] * x[1],
        lambda x: np.sum(x[: np.count_nonzero(x > 0)]),
        lambda x: max(x[0], x[1]) * min(x),
        lambda x: int(x[0] * 2) * math.floor(x[1]) * round(x[2]) * x[0],
        lambda x: math.exp(cr.ignore_derivatives(x[0])) * x[1],
        lambda x: np.asarray(cr.ignore_derivatives(x)) @ x,
        lambda x: np.sum(np.unique(np.round(x)) * x[0]),
        lambda x: sum(x[i] for i in range(np.sum(x > 0))) + x[0],
    ],
)
def test_branches_and_masks_on_values(f, backend):
    eager = cr.value_and_grad(f)
    compiled = cr.compile(eager)
    for x in np.random.default_rng(0).normal(0.5, 1.5, size=(14, 3)):
        assert_agree(compiled(x), eager(x))


@pytest.mark.parametrize("f", [masked_write, lambda x: x[np.argmax(x)] ** 2, lambda x: np.sort(x) @ TABLE])
def test_indices_and_masks_of_fixed_shape_need_no_new_recording(f, backend):
    check(cr.value_and_grad(f), *[(x,) for x in np.random.default_rng(0).normal(size=(6, 3))])


def test_each_side_of_a_branch_is_recorded_once(backend):
    eager = cr.grad(branch)
    compiled = cr.compile(eager)
    compiled(X), compiled(-X)
    for x in (2 * X, -2 * X, 3 * X):
        assert_agree(replayed(compiled, x), eager(x))


def test_shapes_dtypes_layouts_and_static_arguments(backend):
    def f(x, n=2, how="sum"):
        return getattr(np, how)(np.ravel(x, "K")[:n] ** n)

    eager = cr.value_and_grad(f)
    compiled, square = cr.compile(eager), np.arange(1.0, 10.0).reshape(3, 3)
    arguments = [square, square.T, square[::-1], square[:2], square.astype(np.float32), square.astype(int), 2.0, 3]
    for _ in range(2):
        for x in (*arguments, np.float32(2), np.array(2.0)):
            assert_agree(compiled(x), eager(x))
        for options in ({"n": 3}, {"n": True}, {"how": "max"}):
            assert_agree(compiled(square, **options), eager(square, **options))


def test_python_floats_keep_their_own_arithmetic(backend):
    divide, root = check(lambda a, b: a / b, (1.0, 2.0), (3.0, 4.0)), check(lambda a: a**0.5, (4.0,), (9.0,))
    with pytest.raises(ZeroDivisionError):
        divide(1.0, 0.0)
    assert root(-4.0) == (-4.0) ** 0.5


def test_isinstance_and_hasattr_see_the_plain_types(backend):
    def f(x, rate):
        x = x + hasattr(rate, "shape") + 2 * hasattr(rate, "__len__") + 4 * np.isscalar(rate)
        return x * (2 if isinstance(x, np.ndarray) else 3) * (5 if isinstance(rate, float) else 7)

    check(f, (X, 1.0), (X + 1, 2.0))


def test_singledispatch_sees_the_plain_types():
    f = functools.singledispatch(lambda x: x)
    f.register(np.ndarray, lambda x: 2 * x)
    compiled = cr.compile(f)
    for x in (X, X + 1, X + 2):
        assert_agree(compiled(x), 2 * x)
