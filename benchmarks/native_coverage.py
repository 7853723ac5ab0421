"""What each shipped NumPy rule costs in a compiled loop, and which of its calls leave native code.

    python benchmarks/native_coverage.py [-k NAME] [--time]

Each function is taken with the real arguments of its checker cases, in the step of a scan, with its pullback. The list
has the functions of which no case stays in native code. `--time` gives the microseconds of a step, for every function.
"""

import argparse
import sys
import time
import warnings
from pathlib import Path

import numpy as np

import chainrules as cr
from chainrules.core.values.arrays import is_inexact
from chainrules.core.values.trees import leaves
from chainrules.testing.tree import Tree

sys.path.insert(0, str(Path(__file__).parent.parent))
from tests.rules.case import all_cases

STEPS = 200


def looped(case):
    """The compiled value and gradient of a loop over the case, and its argument."""
    tree = Tree(case.args, str)
    floats = tree.parts_of_value(tree.value)

    def step(total, xs):
        results = [y for _, y in leaves(case.call(*tree.assemble(xs))) if is_inexact(y)]
        return total + sum(np.sum(np.real(y) ** 2) for y in results), None

    rows = tuple(np.stack([x] * STEPS) for x in floats)
    return cr.compile(cr.value_and_grad(lambda rows: cr.scan(step, np.float64(0), rows)[0])), rows


def microseconds(f, rows):
    f(rows), f(rows)
    start = time.process_time()
    f(rows)
    return (time.process_time() - start) / STEPS * 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("-k", default="", metavar="NAME")
    parser.add_argument("--time", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    best = {}
    for name, case in all_cases().items():
        real = all(np.result_type(x).char == "d" and np.size(x) for _, x in leaves(case.args) if is_inexact(x))
        if options.k in name and case.order and real and best.get(case.name, [True])[0]:
            try:
                f, rows = looped(case)
                calls = sorted({call.partition("(")[0] for call, n in f.python_calls(rows).items() if n > STEPS / 2})
            except (cr.DifferentiationError, ValueError):  # it has no float to loop over, or it can't be recorded
                continue
            if case.name not in best or len(calls) < len(best[case.name][0]):
                best[case.name] = calls, f, rows
    for name, (calls, f, rows) in sorted(best.items()):
        if options.time or calls:
            print(f"{name:<24}{f'{microseconds(f, rows):8.2f}' if options.time else ''}  {', '.join(calls)}")
    print(f"{sum(not calls for calls, _, _ in best.values())} of {len(best)} functions stay in native code")


if __name__ == "__main__":
    main()
