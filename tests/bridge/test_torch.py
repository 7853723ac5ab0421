import gc
import types
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose

import chainrules as cr
from chainrules import NoTangent
from tests.bridge.functions import CURVE, SLOPE, V, X, counted, growth

torch = pytest.importorskip("torch")
func = torch.func

native_growth = cr.primitive(lambda x: 2 * x.detach().exp(), native=True)
cr.rrule.register(native_growth)(lambda f, x: (y := f(x), lambda dy: (NoTangent(), dy * y.conj())))
both_kinds = pytest.mark.parametrize("f", [growth, native_growth], ids=["numpy", "native"])


def leaf(x):
    return torch.tensor(np.asarray(x), requires_grad=True)


@pytest.mark.parametrize(
    ("f", "args"),
    [
        (growth, (X, 2.0)),
        (native_growth, (X + 1j * V,)),
        (cr.primitive(lambda z, r: (np.abs(z) * r, z**2, np.argmax(r))), (X + 1j * V, V)),
    ],
)
def test_pytorchs_own_checks(f, args):
    args = tuple(map(leaf, args))
    assert torch.autograd.gradcheck(f, args, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(f, args, check_fwd_over_rev=True)


@both_kinds
@pytest.mark.parametrize("order", ["ff", "fr", "rf", "rr", "fff", "rfr"])
def test_every_mix_of_modes(f, order):
    def derivative(x):
        return f(x).sum()

    for mode in order:
        derivative = (func.jacfwd if mode == "f" else func.jacrev)(derivative)
    expected = np.zeros((2,) * len(order))
    np.fill_diagonal(expected, SLOPE[:2])
    assert_allclose(derivative(torch.tensor(X[:2])), expected)


@both_kinds
def test_vmap(f):
    rows = torch.tensor(np.stack([X, V]))
    expected = 2 * rows.exp()
    assert_allclose(func.vmap(f, 1, 1)(rows.T), expected.T)
    assert_allclose(func.vmap(func.vmap(f))(rows[None]), expected[None])
    assert_allclose(func.vmap(func.grad(lambda x: f(x).sum()))(rows), expected)
    assert_allclose(func.grad(lambda rows: func.vmap(f)(rows).sum())(rows), expected)
    assert_allclose(func.jvp(func.vmap(f), (rows,), (rows,))[1], expected * rows)
    assert func.vmap(f)(rows[:0]).shape == (0, 3)


def test_an_argument_that_is_not_mapped_sums_over_the_rows():
    rows, gain = torch.tensor(np.stack([X, V])), leaf(2.0)
    func.vmap(growth, (0, None))(rows, gain).sum().backward()
    assert_allclose(gain.grad, rows.exp().sum())
    assert_allclose(
        func.hessian(lambda g: func.vmap(growth, (0, None))(rows, g * g).sum())(gain.detach()), 2 * gain.grad
    )


def test_rows_whose_results_differ_in_shape():
    with pytest.raises(cr.DifferentiationError, match="can't be mapped"):
        func.vmap(cr.primitive(lambda x: x[x > 0]))(torch.tensor([[1.0, 1.0], [1.0, -1.0]]))


def test_the_body_runs_once_however_often_the_pullback_does():
    solver, log = counted()
    x = torch.tensor(X)
    assert_allclose(torch.autograd.functional.jacobian(lambda x: solver(x, 2.0), x), CURVE)
    assert_allclose(func.jacrev(solver)(x, 2.0), CURVE)
    assert log.count("body") == 2
    func.vmap(func.grad(lambda x: solver(x, 2.0).sum()))(torch.stack([x, x]))
    assert log.count("body") == 4


def test_no_grad_runs_no_rule():
    f = cr.primitive(lambda x: x * 2)
    cr.rrule.register(f)(lambda f, x: pytest.fail("the rule ran"))
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert not f(leaf(X)).requires_grad
    assert_allclose(f(torch.tensor(X)), 2 * X)


def test_grad_mode_is_as_it_was_after_an_error():
    x = leaf(X)
    with pytest.raises(RuntimeError, match="diverged"):
        cr.primitive(lambda x: (_ for _ in ()).throw(RuntimeError("diverged")))(x)
    assert torch.is_grad_enabled()
    with torch.no_grad():
        growth(x)
        assert not torch.is_grad_enabled()


@pytest.mark.parametrize(("f", "written"), [(growth, "input"), (native_growth, "input"), (native_growth, "result")])
def test_a_write_after_the_call_is_an_error(f, written):
    x = leaf(X) * 1
    y = f(x)
    (x if written == "input" else y).mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_the_result_of_numpy_code_may_be_written_to():
    x = leaf(X)
    (slope,) = torch.autograd.grad(growth(x).mul_(3).sum(), x, create_graph=True)
    slope.sum().backward()
    assert_allclose([slope.detach(), x.grad], [3 * SLOPE] * 2)


def test_a_write_to_a_large_constant_is_an_error():
    data = np.ones(40_000)
    y = cr.primitive(np.multiply)(leaf(1.0), data)
    data[7] = 2
    with pytest.raises(cr.DifferentiationError, match="changed in place"):
        y.sum().backward()


@pytest.mark.parametrize("written", ["input", "result"])
def test_a_write_to_a_large_tensor_that_pytorch_does_not_see(written):
    x = leaf(np.ones(40_000))
    y = cr.primitive(np.exp)(x)
    (x if written == "input" else y).data[7] = 2
    y.sum().backward()
    assert_allclose(x.grad, np.e)


@pytest.mark.parametrize("written", ["state", "input"])
def test_a_change_before_a_second_order(written):
    x, state = leaf(X), types.SimpleNamespace(gain=2.0)
    total = cr.primitive(lambda x: np.sum(np.exp(state.gain * x)))(x)
    if written == "state":
        state.gain = 3.0
    else:
        x.data += 1
    (slope,) = torch.autograd.grad(total, x, create_graph=True)
    assert_allclose(slope.detach(), 2 * np.exp(2 * X))
    with pytest.raises(cr.DifferentiationError, match="another result"):
        slope.sum().backward()


@pytest.mark.parametrize("size", [3, 40_000])
def test_results_share_no_memory(size):
    workspace = np.zeros(size)
    reusing = cr.primitive(lambda x: np.multiply(x, 2, out=workspace))
    ys = [reusing(torch.full((size,), float(i), dtype=torch.float64)) for i in range(4)]
    assert [y[0] for y in ys] == [0, 2, 4, 6]
    aliasing = cr.primitive(lambda x: (x, x[::-1], *[x + 1] * 2))
    for _ in range(3):
        x = torch.zeros(size, dtype=torch.float64)
        assert len({y.data_ptr() for y in (x, *aliasing(x))}) == 5


def test_a_body_that_starts_to_overwrite_large_inputs_later():
    @cr.primitive
    def double(x, in_place):
        return np.multiply(x, 2, out=x if in_place else None)

    x = torch.ones(80_000)
    assert [double(x, in_place)[0] for in_place in (False, False, True, True)] == [2] * 4
    assert x[0] == 1


@both_kinds
def test_the_backward_pass_frees_the_pullback_though_the_graph_lives(f):
    pullbacks = []
    noting = cr.primitive(f.body, native=f.native)

    @cr.rrule.register(noting)
    def noting_rrule(f, x):
        y = f(x)

        def pullback(dy):
            return NoTangent(), dy * y

        pullbacks.append(weakref.ref(pullback))
        return y, pullback

    gc.disable()
    try:
        total = noting(leaf(X)).sum()
        assert pullbacks[0]()
        total.backward()
        noting(leaf(X))
        assert [pullback() for pullback in pullbacks] == [None, None]
    finally:
        gc.enable()


@both_kinds
def test_checkpoint_and_hooks_on_saved_tensors(f):
    x = leaf(X)
    torch.utils.checkpoint.checkpoint(f, x, use_reentrant=False).sum().backward()
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda saved: saved):
        f(x).sum().backward()
    assert_allclose(x.grad, 2 * SLOPE)


def test_a_native_body_may_differentiate_and_read_constants():
    scale = torch.tensor(V)
    f = cr.primitive(lambda x: scale * func.grad(lambda z: z.sin().sum())(x), native=True)
    cr.scalar_rule(f, lambda y, x: y)
    assert_allclose(func.vmap(func.jacfwd(f))(torch.tensor(X)[None])[0], np.diag(V * np.cos(X)))


def test_a_method_of_a_module():
    class Scale(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.gain = torch.nn.Parameter(torch.tensor(2.0))

        @cr.primitive
        def forward(self, x):
            return np.asarray(self.gain) * x if isinstance(self.gain, torch.Tensor) else self.gain * x

    with pytest.raises(cr.TracerError, match="register_struct"):
        Scale()(torch.ones(3))
    cr.register_struct(Scale, ["gain"])
    model = Scale()
    model(torch.ones(3)).sum().backward()
    assert model.gain.grad == 3


def test_native_values_stay_on_their_device():
    x = torch.ones(3, device="meta", dtype=torch.bfloat16, requires_grad=True)
    (dx,) = torch.autograd.grad(native_growth(x).sum(), x, create_graph=True)
    dx.sum().backward()
    assert (x.grad.device.type, x.grad.dtype) == ("meta", torch.bfloat16)
    assert func.vmap(func.grad(lambda x: native_growth(x).sum()))(x[None]).device.type == "meta"


def test_tensors_that_numpy_cannot_read():
    with pytest.raises(cr.DifferentiationError, match="bfloat16, which NumPy lacks"):
        growth(torch.ones(3, dtype=torch.bfloat16))
    for x in (torch.ones(3, device="meta"), torch.ones(3).to_sparse()):
        with pytest.raises(cr.DifferentiationError, match="native=True"):
            growth(x)
    with pytest.raises(cr.DifferentiationError, match=r"use torch\.func"):
        torch.autograd.functional.jacobian(growth, torch.tensor(X), vectorize=True)


def test_values_of_pytorch_and_jax():
    jnp = pytest.importorskip("jax.numpy")
    with pytest.raises(cr.DifferentiationError, match="two engines"):
        growth(leaf(X), jnp.asarray(2.0))


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_random_body_under_a_checkpoint(reentrant):
    random = np.random.default_rng(0)
    noisy = cr.primitive(lambda x: random.uniform(1, 2) * x)
    y = torch.utils.checkpoint.checkpoint(noisy, leaf(X), use_reentrant=reentrant)
    with pytest.raises(cr.DifferentiationError, match="by a checkpoint"):
        y.sum().backward()


def test_a_random_body_whose_residuals_a_hook_has_lost():
    random = np.random.default_rng(0)
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda saved: saved):
        y = cr.primitive(lambda x: random.uniform(1, 2) * x)(leaf(X))
    with pytest.raises(cr.DifferentiationError, match="another result"):
        y.sum().backward()


def test_a_native_pullback_runs_in_the_modes_of_its_call():
    seen = []
    f = cr.primitive(lambda a: a @ a, native=True)

    def pullback(dy):
        seen.append((torch.is_autocast_enabled("cpu"), torch.get_default_device().type))
        return NoTangent(), dy

    cr.rrule.register(f)(lambda f, a: (f(a), pullback))
    a = torch.ones(2, 2, requires_grad=True)
    with torch.autocast("cpu"):
        narrow = f(a)
    with torch.device("meta"):
        elsewhere = f(torch.ones(2, 2, requires_grad=True))
    wide = f(a)
    narrow.sum().backward()
    elsewhere.sum().backward()
    with torch.autocast("cpu"):
        wide.sum().backward()
    assert narrow.dtype == torch.bfloat16
    assert seen == [(True, "cpu"), (False, "meta"), (False, "cpu")]


def test_a_native_body_with_sparse_constants():
    matrix = torch.eye(3).double().to_sparse()
    f = cr.primitive(lambda x, other: matrix @ (other @ x), native=True)
    cr.rrule.register(f)(lambda f, x, other: (f(x, other), lambda dy: (NoTangent(), 7 * dy, NoTangent())))
    assert_allclose(func.grad(lambda x: f(x, matrix).sum())(torch.tensor(X[:, None])), 7)


def test_a_random_body_has_no_second_derivative_at_zeros_either():
    rng = np.random.default_rng(0)
    noisy = cr.primitive(lambda w: np.sum((rng.random(2) * w - 1) ** 2))
    w = torch.zeros(2, dtype=torch.float64, requires_grad=True)
    (gradient,) = torch.autograd.grad(noisy(w), w, create_graph=True)
    with pytest.raises(cr.DifferentiationError, match="another result"):
        torch.autograd.grad(gradient[0], w)
