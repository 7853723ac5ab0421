"""A bridge to MyGrad, written outside chainrules with its public kit. It needs `pip install mygrad`."""

import math

import mygrad
import numpy as np
from mygrad.operation_base import Operation

import chainrules as cr
from chainrules.bridge import Bridge


class Joined(Operation):
    """An operation of MyGrad has one result, so this one lays the floating results end to end."""

    def __call__(self, *tensors, op, ys, floats, wanted):
        self.variables, self.op, self.ys, self.floats, self.wanted = tensors, op, ys, floats, wanted
        return np.concatenate([ys[k].ravel() for k in floats])

    def backward(self, grad, **kwargs):
        parts = split(grad, self.ys, self.floats)
        cotangents = {k: part.astype(self.ys[k].dtype) for k, part in parts.items()}
        xs = [x.data for x in self.variables]
        # MyGrad has no higher orders, so the pullback is only evaluated. Another engine would bind it.
        self.dxs = self.op.pull_back(lambda op, xs: op.evaluate(xs), xs, self.ys, cotangents, self.wanted)
        super().backward(grad, **kwargs)

    def backward_var(self, grad, index, **kwargs):
        return self.dxs[index]


def split(joined, ys, floats):
    ends = np.cumsum([ys[k].size for k in floats]).tolist()
    return {k: joined[end - ys[k].size : end].reshape(ys[k].shape) for k, end in zip(floats, ends)}


class MyGrad(Bridge):
    arrays = (mygrad.Tensor,)

    def bind(self, op, xs):
        wanted = tuple(i for i, x in enumerate(xs) if not x.constant)
        op = op.recording(wanted)
        ys = op.evaluate([x.data for x in xs])
        floats, parts = [k for k, y in enumerate(ys) if y.dtype.kind == "f"], {}
        if floats:
            joined = mygrad.execute_op(Joined, *xs, op_kwargs={"op": op, "ys": ys, "floats": floats, "wanted": wanted})
            parts = split(joined, ys, floats)
        return [mygrad.positive(parts[k], dtype=y.dtype) if k in parts else mygrad.tensor(y) for k, y in enumerate(ys)]

    def detach(self, x):
        return mygrad.tensor(x.data, constant=True)


def grad(f, x):
    x = mygrad.tensor(x)
    f(x).backward()
    return x.grad


if __name__ == "__main__":
    MyGrad().register()
    cr.testing.test_bridge(grad)

    erf = cr.primitive(np.vectorize(math.erf))
    cr.scalar_rule(erf, lambda y, x: 2 / np.sqrt(np.pi) * np.exp(-x * x))
    print("The bridge passes, and the slope of erf in MyGrad is", grad(lambda x: erf(x).sum(), np.array([0.0, 1.0])))
