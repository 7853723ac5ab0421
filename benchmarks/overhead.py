"""What chainrules costs a program that differentiates nothing: its import, and a primitive's call on plain values."""

import compileall
import subprocess
import sys
import timeit
from pathlib import Path

import numpy as np

import chainrules as cr

IMPORT = "import time, numpy; start = time.process_time(); import chainrules; print(time.process_time() - start)"


def microseconds(f, *args):
    return min(timeit.repeat(lambda: f(*args), number=20_000, repeat=25)) / 20_000 * 1e6


def main():
    compileall.compile_dir(Path(cr.__file__).parent, quiet=1)  # as an installer does
    seconds = min(float(subprocess.check_output([sys.executable, "-c", IMPORT])) for _ in range(7))
    print(f"import chainrules, after NumPy: {seconds * 1e3:.0f} ms")

    def first(x, gain):
        return x

    added = microseconds(cr.primitive(first), np.ones(3), 2.0) - microseconds(first, np.ones(3), 2.0)
    print(f"a primitive, on an array and a float: {added:.2f} microseconds more than its body")


if __name__ == "__main__":
    main()
