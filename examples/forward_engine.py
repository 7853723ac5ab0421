"""A whole forward-mode engine for NumPy code. It holds no derivative formula: it only calls `frule`."""

import numpy as np

import chainrules as cr


class Dual(cr.Tracer):
    """A number or an array, with its tangent."""

    def __init__(self, value, tangent, level):
        self.value, self.tangent, self.level = value, tangent, level

    def process(self, f, args, kwargs):
        values, tangents = split(args, self.level)
        found = cr.frule(Config(), (cr.NoTangent(), *tangents), f, *values, **kwargs)
        if found is None and hasattr(f, "body"):
            return f.body(*args, **kwargs)
        if found is None or split(kwargs, self.level)[0] is not kwargs:
            raise cr.NoRuleError(f"no derivative for this call of {f}. It needs a rule, and no traced keyword.")
        return join(*found, self.level)


def join(x, dx, level):
    """`x` with a dual for each leaf that has a tangent. The other leaves stay plain, and cost nothing further."""
    dx = cr.ProjectTo(x)(dx)

    def visit(path, leaf):
        tangent = cr.part_at(dx, path)
        return leaf if isinstance(tangent, cr.AbstractZero) else Dual(leaf, tangent, level)

    return cr.map_leaves(visit, x)


def split(x, level):
    """The reverse of `join`. Duals of outer levels stay: to this one they are constants."""
    tangents = {}

    def visit(path, leaf):
        if not (isinstance(leaf, Dual) and leaf.level == level):
            return leaf
        tangents[path] = leaf.tangent
        return leaf.value

    value = cr.map_leaves(visit, x)
    return value, cr.tangent_from_parts(value, tangents)


def push(f, xs, dxs):
    level = cr.Tracer.new_level()
    return split(f(*join(tuple(xs), tuple(dxs), level)), level)


class Config(cr.HasForwardMode):
    """Lets a rule differentiate a function with this engine. The function's own fields count as arguments."""

    def frule_via_ad(self, tangents, f, /, *args, **kwargs):
        return push(lambda g, *xs: g(*xs, **kwargs), (f, *args), tangents)


def jvp(f, xs, dxs):
    """`(y, dy)`: `f(*xs)`, and its derivative along `dxs`."""
    y, dy = push(f, xs, dxs)
    return y, cr.materialize(dy, y)


if __name__ == "__main__":
    cr.testing.test_engine(jvp=jvp, order=2)
    a = np.array([[0.5, -0.2], [0.1, 0.3]])
    print(jvp(lambda a: np.linalg.norm(np.tanh(a @ a)), (a,), (np.eye(2),)))
