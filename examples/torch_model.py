"""A simulator that knows only NumPy, trained as a layer of a PyTorch model."""

import numpy as np
import torch

import chainrules as cr


@cr.primitive
def decay(rate, steps):
    """What is left of a unit of substance, by Euler's method. It needs no rule: its loop is differentiated."""
    left = np.ones_like(rate)
    for _ in range(steps):
        left = left - rate * left / steps
    return left


class Reactor(torch.nn.Module):
    """The rate is an affine function of the temperature."""

    def __init__(self):
        super().__init__()
        self.rate = torch.nn.Linear(1, 1)

    def forward(self, temperature):
        return decay(self.rate(temperature), steps=10)


def main():
    torch.manual_seed(0)
    temperature = torch.linspace(-1, 1, 20)[:, None]
    measured = decay(0.5 * temperature + 1.2, steps=10)

    model = Reactor()
    optimiser = torch.optim.SGD(model.parameters(), lr=1.0, momentum=0.8)
    for _ in range(150):
        optimiser.zero_grad()
        torch.nn.functional.mse_loss(model(temperature), measured).backward()
        optimiser.step()

    slope, offset = model.rate.weight.item(), model.rate.bias.item()
    print(f"rate = {slope:.3f} * temperature + {offset:.3f}")
    np.testing.assert_allclose([slope, offset], [0.5, 1.2], atol=1e-3)


if __name__ == "__main__":
    main()
