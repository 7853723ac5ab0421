"""A whole reverse-mode engine for NumPy code. It holds no derivative formula: it only calls `rrule`."""

import numpy as np

import chainrules as cr


def is_float(x):
    is_array = isinstance(x, (np.ndarray, np.generic, cr.Tracer))
    return x.dtype.kind in "fc" if is_array else isinstance(x, (float, complex))


class Tape:
    """The calls of one differentiation, in order."""

    def __init__(self):
        self.level = cr.Tracer.new_level()
        self.steps = []

    def wrap(self, x):
        """`x` with a new node for each float in it, and those nodes by their paths."""
        nodes = {}

        def visit(path, leaf):
            return nodes.setdefault(path, Node(leaf, self)) if is_float(leaf) else leaf

        return cr.map_leaves(visit, x), nodes

    def unwrap(self, x):
        """The reverse of `wrap`. The nodes of outer tapes stay: to this one they are constants."""
        nodes = {}

        def visit(path, leaf):
            return nodes.setdefault(path, leaf).value if isinstance(leaf, Node) and leaf.tape is self else leaf

        return cr.map_leaves(visit, x), nodes


class Node(cr.Tracer):
    def __init__(self, value, tape):
        self.value, self.tape, self.level = value, tape, tape.level

    def process(self, f, args, kwargs):
        values, inputs = self.tape.unwrap(args)
        if f is cr.ignore_derivatives:
            return f(*values)
        found = cr.rrule(Config(), f, *values, **kwargs)
        if found is None and hasattr(f, "body"):
            return f.body(*args, **kwargs)
        if found is None or self.tape.unwrap(kwargs)[1]:
            raise cr.NoRuleError(f"no derivative for this call of {f}. It needs a rule, and no traced keyword.")
        y, pullback = found
        traced, outputs = self.tape.wrap(y)
        self.tape.steps.append((values, inputs, y, outputs, pullback))
        return traced


def vjp(f, *args):
    """`(y, pullback)`, where `pullback(dy)` has a cotangent for each argument."""
    tape = Tape()
    traced, sources = tape.wrap(args)
    result, sinks = tape.unwrap(f(*traced))

    def pullback(dy):
        cotangents = {}

        def send(x, dx, nodes):
            # part_at forces only the thunks on its way, so nobody computes the cotangent of a constant.
            dx = cr.ProjectTo(x)(dx)
            for path, node in nodes.items():
                cotangents[id(node)] = cr.accumulate(cotangents.get(id(node), cr.ZeroTangent()), cr.part_at(dx, path))

        def gather(x, nodes):
            return cr.tangent_from_parts(
                x, {path: cotangents.pop(id(n)) for path, n in nodes.items() if id(n) in cotangents}
            )

        send(result, dy, sinks)
        for values, inputs, y, outputs, step_pullback in reversed(tape.steps):
            send(values, step_pullback(gather(y, outputs))[1:], inputs)
        return tuple(gather(args, sources))

    return result, pullback


class Config(cr.HasReverseMode):
    """Lets a rule differentiate a function with this engine. The function's own fields count as arguments."""

    def rrule_via_ad(self, f, /, *args, **kwargs):
        return vjp(lambda g, *xs: g(*xs, **kwargs), f, *args)


def grad(f):
    return lambda x: cr.materialize(vjp(f, x)[1](1.0)[0], x)


if __name__ == "__main__":
    cr.testing.test_engine(grad, order=2)
    print(grad(lambda a: np.linalg.norm(np.tanh(a @ a)))(np.array([[0.5, -0.2], [0.1, 0.3]])))
