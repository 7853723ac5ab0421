"""A run takes a fixed sample of the random programs and of the largest tables. CHAINRULES_ALL_CASES=1 takes all."""

import os
import random

EVERYTHING = bool(os.environ.get("CHAINRULES_ALL_CASES"))


def sample(names, count, seed=0):
    return names if EVERYTHING else sorted(random.Random(seed).sample(names, count))


def seeds(usual, most):
    return range(most if EVERYTHING else usual)
