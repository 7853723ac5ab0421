"""An author's rule under vmap gets what it gets alone: its own example's saved values, and C-contiguous arrays."""

import dataclasses

import numpy as np
import pytest

import chainrules as cr

XS = np.arange(18.0).reshape(3, 2, 3) / 7


class Wave:
    @cr.primitive
    def __call__(self, x):
        self.slope = np.cos(x)
        return np.sin(x)


@cr.rrule.register(Wave.__call__)
def wave_rrule(wave, x):
    y, slope = wave(x), wave.slope
    return y, lambda dy: (cr.NoTangent(), dy * slope)


def test_a_pullback_uses_what_the_body_saved():
    wave = Wave()
    np.testing.assert_allclose(cr.vmap(cr.grad(lambda x: wave(x).sum()))(XS), np.cos(XS))


def test_a_pushforward_uses_what_the_body_saved():
    wave = Wave()
    f = cr.primitive(lambda x: wave(x))
    cr.frule.register(f)(lambda tangents, f, x: (f(x), tangents[1] * wave.slope))
    np.testing.assert_allclose(cr.vmap(lambda x: cr.jvp(f, (x,), (x,))[1])(XS), XS * np.cos(XS))


@pytest.mark.parametrize("batched", [False, True])
def test_a_looped_pullback_holds_contiguous_arguments(batched):
    def raw(x):
        return np.frombuffer(x.data.tobytes("A")).reshape(x.shape)

    f = cr.primitive(lambda x: np.sin(x), batched=batched)
    cr.rrule.register(f)(lambda f, x: (f(x), lambda dy: (cr.NoTangent(), raw(dy) * np.cos(raw(x)))))
    np.testing.assert_allclose(cr.vmap(cr.grad(lambda x: f(x.T).sum()))(XS), np.cos(XS))


XS_MANY = np.linspace(-1, 1, 2002).reshape(1001, 2)
WORKSPACE = np.zeros(2)
FORWARD = {
    "jvp": lambda f: lambda x: cr.jvp(f, (x,), (np.ones(2),))[1],
    "jacobian": lambda f: lambda x: np.diagonal(cr.jacobian(lambda x: np.tile(f(x), 3))(x)),
}


def sine_with(make_pullback):
    """The pullback is made from the argument, and from an object in which the body has saved its slope."""
    wave = Wave()
    f = cr.primitive(lambda x: wave(x))
    cr.rrule.register(f)(lambda f, x: (f(x), make_pullback(x, wave)))
    return f


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("how", FORWARD)
def test_forward_mode_through_a_pullback_uses_what_the_body_saved(how):
    np.testing.assert_allclose(cr.vmap(FORWARD[how](Wave()))(XS_MANY), np.cos(XS_MANY))


@pytest.mark.filterwarnings("error")
def test_a_hessian_through_a_pullback_stays_in_the_batch():
    f, runs = sine_with(lambda x, wave: lambda dy: (cr.NoTangent(), cr.Thunk(lambda: dy * np.cos(x)))), []
    hessians = cr.vmap(cr.hessian(lambda x: runs.append(1) or np.sum(f(x) ** 2)))(XS)
    np.testing.assert_allclose(np.einsum("nijij->nij", hessians), 2 * np.cos(2 * XS))
    assert len(runs) == 1


def of_two_codes(x, wave):
    slope = abs(wave.slope)
    return (
        (lambda dy: (cr.NoTangent(), dy * slope)) if wave.slope[0] > 0 else (lambda dy: (cr.NoTangent(), -dy * slope))
    )


def branching(x, wave):
    return lambda dy: (cr.NoTangent(), cr.Thunk(lambda: dy * np.cos(x) if x[0] > 2 else dy * np.cos(-x)))


def reading_late(x, wave):
    return lambda dy: (cr.NoTangent(), dy * wave.slope)


@dataclasses.dataclass
class Pullback:
    scale: float = 1.0

    def __call__(self, dy):
        return cr.NoTangent(), self.scale * dy * self.slope


def with_state_outside_its_fields(x, wave):
    pullback = Pullback()
    pullback.slope = wave.slope
    return pullback


@pytest.mark.parametrize("make", [of_two_codes, branching, reading_late, with_state_outside_its_fields])
def test_pullbacks_that_make_no_one_function_are_looped(make):
    xs = np.array([[0.1, 0.2], [3.0, 3.1], [0.5, 0.4]])
    np.testing.assert_allclose(cr.vmap(FORWARD["jvp"](sine_with(make)))(xs), np.cos(xs))


def test_a_pullback_that_runs_a_body_again_is_looped():
    saving = cr.primitive(lambda x: np.cos(x, out=WORKSPACE).sum())
    cr.non_differentiable(saving)
    f = sine_with(lambda x, wave: lambda dy: (cr.NoTangent(), (saving(x), dy * WORKSPACE)[1]))
    np.testing.assert_allclose(cr.vmap(FORWARD["jvp"](f))(XS[:, 0, :2]), np.cos(XS[:, 0, :2]))


def test_a_looped_result_never_keeps_the_first_examples_attribute():
    def f(x):
        result = Pullback(float(x))
        result.slope = 2 * float(x)
        return result

    with pytest.raises(cr.DifferentiationError, match="differs between examples in more than its fields"):
        cr.vmap(f)(np.arange(3.0))
