"""The graph, the colouring and the rules for products, on random input, against brute force."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import chainrules as cr
from chainrules.core.dispatch.expansion import CompositeRule
from chainrules.engine.compression import Compression
from chainrules.patterns.colouring import colour
from chainrules.patterns.graph import INDEX, Graph
from chainrules.patterns.reachability import pattern_of
from chainrules.patterns.table import TABLE
from chainrules.tracing.naming import table_name

scipy = pytest.importorskip("scipy")
from chainrules.scipy import fft, linalg, ndimage, signal, sparse  # noqa: E402, F401  (for their rules)


@pytest.mark.parametrize("seed", range(40))
def test_a_graph_gives_the_inputs_that_its_paths_reach(seed):
    rng, n = np.random.default_rng(seed), 30
    graph, sets = Graph(n), [set(), *({i} for i in range(n))]

    def pick(*shape):
        return rng.integers(max(len(sets) - 45, 0), len(sets), shape, INDEX)

    for kind in rng.integers(5, size=rng.integers(1, 25)):
        x, places = pick(2, 4), rng.integers(5, size=(2, 4))
        make, groups = [
            (lambda x=x: graph.union(list(x), (4,)), x.T),
            (lambda x=x: graph.union(list(x[:, 0]), ()), x.T[:1]),
            (lambda x=x: graph.reduce(x, [1]), x),
            (lambda x=x: graph.accumulate(x[0], 0), [x[0, : i + 1] for i in range(4)]),
            (lambda x=x, places=places: graph.scatter(x, places, (5,)), [x[places == i] for i in range(5)]),
        ][kind]
        assert np.ravel(make()).tolist() == list(range(len(sets), len(sets) + len(groups)))
        sets += [set().union(*(sets[i] for i in group)) for group in groups]
    results = pick(8)
    pattern = pattern_of(graph, results)
    assert [row.tolist() for row in np.split(pattern.indices, pattern.indptr[1:-1])] == [
        sorted(sets[i]) for i in results
    ]


def products_with(matrix, counts):
    def passes(count, seeds):
        counts.append(count)
        for start in range(0, count, 5):
            stop = min(start + 5, count)
            yield start, stop, seeds(start, stop) @ matrix.T

    return passes


def recovered(matrix, symmetric):
    """The matrix, from its products with the seeds; and the number of those."""
    pattern, counts = scipy.sparse.csr_array(matrix != 0), []
    compression = Compression(pattern, colour(pattern, symmetric=symmetric))
    push = products_with(matrix, counts)
    entries = compression.entries(push, push if symmetric else products_with(matrix.T, counts))
    return scipy.sparse.csr_array((entries, pattern.indices, pattern.indptr), matrix.shape).toarray(), sum(counts)


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize("seed", range(40))
def test_a_colouring_recovers_every_entry(seed, symmetric):
    rng = np.random.default_rng(seed)
    height, width = (40, 40) if symmetric else rng.integers(1, 60, 2)
    density = np.maximum.outer(*(rng.choice([0, 0.04, 0.9], n, p=[0.2, 0.75, 0.05]) for n in (height, width)))
    matrix = rng.normal(size=(height, width)) * (rng.random((height, width)) < density)
    matrix = matrix + matrix.T if symmetric else matrix
    assert np.array_equal(recovered(matrix, symmetric)[0], matrix)


@pytest.mark.parametrize("seed", range(20))
def test_a_colouring_of_a_few_diagonals_recovers_every_entry(seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(1, 40, 2)
    matrix = rng.normal(size=shape) * sum(np.eye(*shape, k) for k in rng.integers(-8, 9, rng.integers(1, 6)))
    assert np.array_equal(recovered(matrix, False)[0], matrix)


def test_the_numbers_of_passes():
    arrow = np.eye(50)
    arrow[0] = arrow[:, 0] = 1
    band = sum(np.eye(50, k=k) for k in range(-2, 3))
    for matrix, symmetric, passes in [
        (np.eye(50), False, 1),
        (band, True, 5),
        (arrow, False, 3),
        (arrow, True, 2),
        (np.ones((2, 50)), False, 2),
        (np.ones((50, 2)), False, 2),
    ]:
        assert recovered(matrix, symmetric)[1] == passes


@pytest.mark.parametrize("seed", range(80))
def test_a_contraction_with_constants_that_have_zeros(seed):
    rng = np.random.default_rng(seed)
    sizes = dict(zip("abcd", rng.integers(1, 4, 4)))
    inputs = ["".join(rng.permutation(list(sizes))[: rng.integers(4)]) for _ in range(rng.integers(2, 4))]
    out = "".join(label for label in rng.permutation(sorted({*"".join(inputs)})) if rng.random() < 0.6)
    shapes = [tuple(sizes[label] for label in labels) for labels in inputs]
    constants = [rng.uniform(1, 2, shape) * (rng.random(shape) < 0.5) for shape in shapes]
    moving = [i == 0 or rng.random() < 0.3 for i in range(len(inputs))]

    def f(u):
        operands = [u[i, : c.size].reshape(c.shape) if moving[i] else c for i, c in enumerate(constants)]
        return np.einsum(",".join(inputs) + "->" + out, *operands)

    x = rng.uniform(1, 2, (3, 27))
    got, dense = cr.jacobian(f, sparse=True)(x), cr.jacobian(f)(x).reshape(-1, x.size)
    assert_allclose(got.toarray(), dense)
    if moving == [True, False] and constants[1].any():
        assert got.nnz == np.count_nonzero(dense)


def test_each_name_in_the_table_is_that_of_one_primitive():
    rules = (*cr.rrule.signatures(), *cr.frule.signatures())
    functions = {rule.function for rule in rules if rule.shipped and not isinstance(rule, CompositeRule)}
    names = [table_name(f) for f in functions]
    assert {name: names.count(name) for name in TABLE if names.count(name) != 1} == {}


def test_newtons_method_finds_the_minimal_surface(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples/minimal_surface.py"))["main"](31)
    assert "step 6" not in capsys.readouterr().out  # only the exact Jacobian converges so fast
