"""A NumPy solver that JAX can't trace, with a one-line rule, trained under `jax.jit`."""

import jax
import jax.numpy as jnp
import numpy as np

import chainrules as cr


@cr.primitive(out=lambda rate: rate)  # the result has the shape and dtype of the argument
def balance(rate):
    """The level at which `level = exp(-rate * level)`, by Newton's method."""
    level = np.ones_like(rate)
    while np.max(np.abs(gap := level - np.exp(-rate * level))) > 1e-6:
        level -= gap / (1 + rate * np.exp(-rate * level))
    return level


cr.scalar_rule(balance, lambda level, rate: -(level**2) / (1 + rate * level))


def main():
    temperature = jnp.linspace(-1, 1, 20)
    measured = balance(jnp.exp(0.5 * temperature + 1.2))

    def loss(p):
        return jnp.mean((balance(jnp.exp(p["slope"] * temperature + p["offset"])) - measured) ** 2)

    @jax.jit
    def step(p):
        return jax.tree.map(lambda x, dx: x - 10 * dx, p, jax.grad(loss)(p))

    p = {"slope": jnp.zeros(()), "offset": jnp.zeros(())}
    for _ in range(100):
        p = step(p)

    print(f"log rate = {p['slope']:.3f} * temperature + {p['offset']:.3f}")
    np.testing.assert_allclose([p["slope"], p["offset"]], [0.5, 1.2], atol=1e-3)


if __name__ == "__main__":
    main()
