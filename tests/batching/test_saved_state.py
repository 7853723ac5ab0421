"""An author's rule under vmap gets what it gets alone: its own example's saved values, and C-contiguous arrays."""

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


def test_forward_mode_through_a_pullback_uses_what_the_body_saved():
    wave, xs = Wave(), np.linspace(0, 1, 4000).reshape(2000, 2)
    with pytest.warns(RuntimeWarning, match="batched=True"):
        np.testing.assert_allclose(cr.vmap(lambda x: cr.jvp(wave, (x,), (x,))[1])(xs), xs * np.cos(xs))
