"""The engines behind one interface, which takes and returns NumPy arrays.

`f` takes the engine's arrays. For `grad` and `hessian` it returns a real scalar.
"""

import functools
import types

import numpy as np
import pytest


def arrays(xs):
    return [np.asarray(x) for x in xs]


class Torch:
    conjugates = False

    def __init__(self):
        self.xp = pytest.importorskip("torch")
        self.array_class = self.xp.Tensor

    def tensors(self, xs, **options):
        return [self.xp.tensor(x, **options) for x in arrays(xs)]

    def value(self, f, *xs):
        return f(*self.tensors(xs)).numpy()

    def grad(self, f, *xs):
        xs = self.tensors(xs, requires_grad=True)
        return [dx.numpy(force=True) for dx in self.xp.autograd.grad(f(*xs), xs, materialize_grads=True)]

    def jvp(self, f, xs, dxs):
        ad = self.xp.autograd.forward_ad
        with ad.dual_level():
            return ad.unpack_dual(f(*map(ad.make_dual, self.tensors(xs), self.tensors(dxs)))).tangent.numpy(force=True)

    def hessian(self, f, x):
        return self.xp.autograd.functional.hessian(f, *self.tensors([x])).numpy()


class TorchFunc(Torch):
    def grad(self, f, *xs):
        return [dx.numpy(force=True) for dx in self.xp.func.grad(f, tuple(range(len(xs))))(*self.tensors(xs))]

    def jvp(self, f, xs, dxs):
        return self.xp.func.jvp(f, tuple(self.tensors(xs)), tuple(self.tensors(dxs)))[1].numpy(force=True)

    def hessian(self, f, x):
        return self.xp.func.hessian(f)(*self.tensors([x])).numpy()


class Jax:
    conjugates = True

    def __init__(self):
        self.jax = pytest.importorskip("jax")
        self.jax.config.update("jax_enable_x64", True)
        self.xp, self.array_class = self.jax.numpy, self.jax.Array

    def run(self, f, *xs):
        return self.jax.tree.map(np.asarray, f(*map(self.xp.asarray, arrays(xs))))

    value = run

    def grad(self, f, *xs):
        return list(self.run(self.jax.grad(f, tuple(range(len(xs)))), *xs))

    def jvp(self, f, xs, dxs):
        return self.run(lambda *both: self.jax.jvp(f, both[: len(xs)], both[len(xs) :])[1], *xs, *dxs)

    def hessian(self, f, x):
        return self.run(self.jax.hessian(f), x)


class JaxJit(Jax):
    def run(self, f, *xs):
        return super().run(self.jax.jit(f), *xs)

    value = run


class Autograd:
    conjugates = True

    def __init__(self):
        self.autograd = pytest.importorskip("autograd")
        self.xp = pytest.importorskip("autograd.numpy")

    def value(self, f, *xs):
        return np.asarray(self.autograd.make_vjp(f)(*arrays(xs))[1])

    def grad(self, f, *xs):
        return arrays(self.autograd.grad(f, tuple(range(len(xs))))(*arrays(xs)))

    def jvp(self, f, xs, dxs):
        return self.autograd.make_jvp(f, tuple(range(len(xs))))(*arrays(xs))(tuple(arrays(dxs)))[1]

    def hessian(self, f, x):
        return self.autograd.hessian(f)(x)


class PyTensor:
    """Graphs run in Python, which spares the tests a compiler."""

    def __init__(self):
        self.pytensor = pytest.importorskip("pytensor")
        self.xp = pytest.importorskip("pytensor.tensor")

    def compile(self, build, *xs):
        variables = [self.xp.tensor(dtype=x.dtype.name, shape=x.shape) for x in arrays(xs)]
        return self.pytensor.function(variables, build(*variables), mode="FAST_COMPILE", on_unused_input="ignore")

    def value(self, f, *xs):
        return self.compile(f, *xs)(*xs)

    def grad(self, f, *xs):
        return self.value(lambda *vs: self.pytensor.grad(f(*vs), list(vs)), *xs)

    def jvp(self, f, xs, dxs):
        n = len(xs)
        return self.value(lambda *vs: self.pytensor.gradient.pushforward(f(*vs[:n]), vs[:n], vs[n:]), *xs, *dxs)

    def hessian(self, f, x):
        def rows(v):
            slope = self.pytensor.grad(f(v), v)
            return self.xp.stack([self.pytensor.grad(slope[i], v) for i in range(len(x))])

        return self.value(rows, x)


class TensorFlow:
    conjugates = False

    def __init__(self):
        tf = self.tf = pytest.importorskip("tensorflow")
        self.xp = types.SimpleNamespace(sum=tf.reduce_sum)
        self.array_class = tf.Tensor

    def run(self, f, *xs):
        return self.tf.nest.map_structure(np.asarray, f(*map(self.tf.constant, arrays(xs))))

    def value(self, f, *xs):
        return self.run(f, *xs)

    def gradients(self, f, *xs):
        with self.tf.GradientTape() as tape:
            tape.watch(xs)
            y = f(*xs)
        return [self.tf.convert_to_tensor(dx) for dx in tape.gradient(y, xs, unconnected_gradients="zero")]

    def grad(self, f, *xs):
        return self.run(functools.partial(self.gradients, f), *xs)

    def jvp(self, f, xs, dxs):
        def pushed(*both):
            with self.tf.autodiff.ForwardAccumulator(both[: len(xs)], both[len(xs) :]) as accumulator:
                y = f(*both[: len(xs)])
            return accumulator.jvp(y)

        return self.run(pushed, *xs, *dxs)

    def hessian(self, f, x):
        def rows(x):
            return [self.gradients(lambda x, i=i: self.gradients(f, x)[0][i], x)[0] for i in range(x.shape[0])]

        return np.array(self.run(rows, x))


class TensorFlowGraph(TensorFlow):
    def run(self, f, *xs):
        return super().run(self.tf.function(f, autograph=False), *xs)


class Mlx:
    conjugates = False

    def __init__(self):
        self.xp = pytest.importorskip("mlx.core")
        self.array_class = self.xp.array
        self.xp.set_default_device(self.xp.cpu)  # only it has float64

    def inputs(self, xs):
        return [self.xp.array(x, self.xp.float64 if x.dtype == float else None) for x in arrays(xs)]

    def value(self, f, *xs):
        return np.array(f(*self.inputs(xs)))

    def grad(self, f, *xs):
        return [np.array(dx) for dx in self.xp.grad(lambda xs: f(*xs))(self.inputs(xs))]

    def jvp(self, f, xs, dxs):
        return np.array(self.xp.jvp(f, self.inputs(xs), self.inputs(dxs))[1][0])

    def hessian(self, f, x):
        return np.array([self.grad(lambda x, i=i: self.xp.grad(f)(x)[i], x)[0] for i in range(len(x))])


class CasADi:
    def __init__(self):
        self.xp = pytest.importorskip("casadi")

    def run(self, build, *xs):
        variables = [self.xp.MX.sym("x", np.size(x)) for x in xs]
        return [y.full() for y in self.xp.Function("f", variables, build(*variables)).call(arrays(xs))]

    def value(self, f, *xs):
        return self.run(lambda *vs: [f(*vs)], *xs)[0].squeeze()

    def grad(self, f, *xs):
        def gradients(*vs):
            y = f(*vs)
            return [self.xp.gradient(y, v) for v in vs]

        return [dx.reshape(np.shape(x)) for dx, x in zip(self.run(gradients, *xs), xs)]

    def jvp(self, f, xs, dxs):
        n, join = len(xs), self.xp.vcat
        return self.value(lambda *vs: self.xp.jtimes(f(*vs[:n]), join(vs[:n]), join(vs[n:])), *xs, *dxs)

    def hessian(self, f, x):
        return self.value(lambda v: self.xp.hessian(f(v), v)[0], x)


ENGINES = {
    "torch": Torch,
    "torch.func": TorchFunc,
    "jax": Jax,
    "jax.jit": JaxJit,
    "autograd": Autograd,
    "pytensor": PyTensor,
}


# These have no `.sum()`, or no complex128, so they meet the conformance test and those that name them.
OTHERS = {"tensorflow": TensorFlow, "tf.function": TensorFlowGraph, "mlx": Mlx, "casadi": CasADi}


def among(*names):
    """Parametrise a test's `engine`."""
    return pytest.mark.parametrize("engine", names, indirect=True)


but_pytensor = among(*(name for name in ENGINES if name != "pytensor"))
everywhere = among(*ENGINES, *OTHERS)
natively = among("torch", "torch.func", "jax", "jax.jit")


@functools.cache
def engine_named(name):
    return (ENGINES | OTHERS)[name]()
