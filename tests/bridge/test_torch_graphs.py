"""PyTorch's ways to capture a graph. The rule's slope is not the body's, so a gradient shows which was used."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import chainrules as cr
from tests.bridge.functions import SLOPE, V, X, growth, loss

torch = pytest.importorskip("torch")
make_fx = pytest.importorskip("torch.fx.experimental.proxy_tensor").make_fx
func = torch.func
pytestmark = pytest.mark.filterwarnings("ignore:Attempted to insert a get_attr", "ignore::DeprecationWarning")
both_kinds = pytest.mark.parametrize("native", [False, True], ids=["numpy", "native"])


@pytest.fixture(autouse=True)
def fresh():
    torch.compiler.reset()


def square(native=False, log=None):
    """x * x, with the slope x ** 3."""
    f = cr.primitive(lambda x: (log is None or log.append(1), x * x)[1], native=native, out=lambda x: x)
    cr.scalar_rule(f, lambda y, x: x * y)
    return f


def slope_of(f):
    x = torch.tensor(V, requires_grad=True)
    f(x).sum().backward()
    return x.grad


def whole(f):
    return torch.compile(f, backend="aot_eager", fullgraph=True)


class Model(torch.nn.Module):
    def __init__(self, f):
        super().__init__()
        self.f, self.gain = f, torch.nn.Parameter(torch.tensor(1.0))

    def forward(self, x):
        return self.f(self.gain * x) + x


CAPTURES = {
    "make_fx": lambda model, x: make_fx(model)(x),
    "export": lambda model, x: torch.export.export(model, (x,)).module(),
    "strict export": lambda model, x: torch.export.export(model, (x,), strict=True).module(),
    "decomposed": lambda model, x: torch.export.export(model, (x,)).run_decompositions().module(),
    "jit.trace": torch.jit.trace,
}


@both_kinds
@pytest.mark.parametrize("how", CAPTURES)
def test_a_captured_graph_keeps_the_rule_in_both_modes(native, how):
    captured, v = CAPTURES[how](Model(square(native)), torch.tensor(X)), torch.tensor(V)
    assert_allclose(captured(v).detach(), V**2 + V)
    assert_allclose(slope_of(captured), V**3 + 1)
    if how != "jit.trace":
        ad = torch.autograd.forward_ad
        with ad.dual_level(), torch.no_grad():
            assert_allclose(ad.unpack_dual(captured(ad.make_dual(v, v))).tangent, V**4 + V)
        assert_allclose(torch.autograd.functional.hessian(lambda x: captured(x).sum(), v), np.diag(V**2 + V**4))


def test_an_exported_graph_under_torch_func():
    captured, v = CAPTURES["export"](Model(square()), torch.tensor(X)), torch.tensor(V)
    for derivative in (func.jacrev, func.jacfwd):
        assert_allclose(derivative(captured)(v).detach(), np.diag(V**3 + 1))


@both_kinds
def test_linearize(native):
    assert_allclose(func.linearize(square(native), torch.tensor(X))[1](torch.tensor(V)), X**3 * V)


@both_kinds
def test_a_whole_graph(native):
    f = square(native)
    assert_allclose(slope_of(whole(lambda x: f(x + 0) * 2)), 2 * V**3)
    assert_allclose(whole(func.grad(lambda x: f(x).sum()))(torch.tensor(V)), V**3)


def test_a_whole_graph_runs_the_body_once_for_a_gradient():
    log = []
    f = square(log=log)
    compiled = whole(lambda x: f(x) * 2)
    slope_of(compiled)
    assert log == [1]
    assert_allclose(compiled(torch.ones(2, 2)), 2)


def test_a_whole_graph_with_structs_and_constants():
    f = cr.primitive(
        lambda p, data, n: {"y": p["x"] ** n * data, "top": np.argmax(data)},
        out=lambda p, data, n: {"y": p["x"], "top": ((), int)},
    )
    assert_allclose(slope_of(whole(lambda x: f({"x": x}, X, n=2)["y"])), 2 * V * X)


@both_kinds
def test_a_whole_graph_follows_scopes_and_new_rules(native):
    f = square(native)
    compiled = whole(lambda x: f(x))
    assert_allclose(slope_of(compiled), V**3)
    with cr.rule_scope():
        cr.scalar_rule(f, lambda y, x: 7.0)
        assert_allclose(slope_of(compiled), 7)
    assert_allclose(slope_of(compiled), V**3)
    cr.scalar_rule(f, lambda y, x: 5.0)
    assert_allclose(slope_of(compiled), 5)


def test_a_whole_graph_follows_the_function_and_its_closure():
    gain = 2.0
    f = cr.primitive(lambda x: gain * x, out=lambda x: x)
    compiled = whole(lambda f, x: f(x))
    assert compiled(f, torch.ones(1)) == 2
    gain = 3.0
    assert compiled(f, torch.ones(1)) == 3
    assert compiled(square(), torch.ones(1)) == 1


@pytest.mark.filterwarnings("error:Dynamo")
def test_with_no_declared_result_the_graph_breaks():
    assert_allclose(slope_of(torch.compile(lambda x: loss(x * 1) * 2, backend="aot_eager")), 4 * np.exp(V))
    x = torch.tensor(X, requires_grad=True)
    torch.compile(lambda x: loss(x).backward(), backend="eager")(x)
    assert_allclose(x.grad, SLOPE)
    assert_allclose(torch.compile(func.grad(loss), backend="aot_eager")(x.detach()), SLOPE)
    with pytest.raises(Exception, match="declares `out`"):
        whole(lambda x: growth(x))(x)


def test_graphs_that_are_refused():
    with pytest.raises(cr.DifferentiationError, match=r"torch\.fx\.wrap"):
        torch.fx.symbolic_trace(loss)
    with pytest.raises(cr.DifferentiationError, match="Capture the graph again"):
        torch.ops.chainrules.call("f #0", [torch.ones(1)])
