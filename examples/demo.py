"""Write a rule once, check it, and differentiate with it: a layer that fills in missing data."""

import importlib.util
from dataclasses import dataclass

import numpy as np

import chainrules as cr
from chainrules import NoTangent, Tangent, Thunk, rrule


def fill_in(b, B):
    return np.where(np.isnan(B), b[:, None], B)


@dataclass
class Imputing:
    """The matrix W. Before it multiplies B, each missing (NaN) entry in row i of B is replaced by b[i]."""

    W: np.ndarray
    b: np.ndarray

    @cr.primitive
    def __matmul__(self, B):
        return self.W @ fill_in(self.b, B)


@rrule.register(np.matmul, Imputing, np.ndarray)
def imputing_rrule(f, A, B):
    missing, full = np.isnan(B), fill_in(A.b, B)

    def pullback(dy):
        dfull = A.W.T @ dy
        dA = Tangent(Imputing, W=Thunk(lambda: dy @ full.T), b=Thunk(lambda: np.sum(dfull * missing, axis=1)))
        return NoTangent(), dA, Thunk(lambda: dfull * ~missing)

    return A.W @ full, pullback


def broken_rrule(f, A, B):
    missing, full = np.isnan(B), fill_in(A.b, B)

    def pullback(dy):
        dfull = A.W.T @ dy
        dA = Tangent(Imputing, W=full @ dy.T, b=np.sum(dfull * missing, axis=1))  # W's is transposed
        return NoTangent(), dA, dfull * ~missing

    return A.W @ full, pullback


def main():
    rng = np.random.default_rng(0)
    truth = Imputing(rng.normal(size=(3, 3)), np.array([1.0, -2.0, 0.5]))
    data = rng.normal(size=(3, 200))
    data[rng.random(data.shape) < 0.25] = np.nan
    target = truth @ data

    print("1. Check the rule against finite differences, in both directions and to second order.")
    cr.testing.test_rrule(Imputing.__matmul__, truth, data[:, :8], order=2)
    cr.testing.test_frule(Imputing.__matmul__, truth, data[:, :8], order=2)
    print("   It is right.\n\n2. Check a broken copy of it.")
    with cr.rule_scope():
        rrule.register(np.matmul, Imputing, np.ndarray)(broken_rrule)
        try:
            cr.testing.test_rrule(Imputing.__matmul__, truth, data[:, :8])
        except AssertionError as diagnosis:
            print("   " + str(diagnosis).replace("\n", "\n   "))
        else:
            raise SystemExit("The checker missed the fault.")

    def loss(model):
        return np.mean((model @ data - target) ** 2)

    print("\n3. Fit the model with the built-in engine.")
    model, losses = Imputing(np.eye(3), np.zeros(3)), []
    for step in range(301):
        value, gradient = cr.value_and_grad(loss)(model)
        model = model - 0.5 * gradient
        losses.append(value)
        if step % 50 == 0:
            print(f"   step {step:4}  loss {value:.2e}")
    print(f"   learnt b = {model.b.round(2)}; the data was made with {truth.b}")
    assert losses[-1] < 1e-3 * losses[0]

    if importlib.util.find_spec("torch") is None:
        print("\n4. PyTorch is not installed. With it, this step runs the same rule there.")
        return
    import torch

    print("\n4. The same rule in PyTorch.")
    W, b = (
        torch.eye(3, dtype=torch.float64, requires_grad=True),
        torch.zeros(3, dtype=torch.float64, requires_grad=True),
    )
    torch.mean((Imputing(W, b) @ data - torch.tensor(target)) ** 2).backward()
    ours = cr.grad(loss)(Imputing(np.eye(3), np.zeros(3)))
    print(f"   PyTorch:   d loss / d b = {b.grad.numpy()}\n   built-in:  d loss / d b = {ours.b}")
    assert np.allclose(b.grad, ours.b) and np.allclose(W.grad, ours.W)


if __name__ == "__main__":
    main()
