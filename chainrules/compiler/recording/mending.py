"""Strong products in a loop. One that needs its zero at some step must be recorded as strong for all of them."""

from __future__ import annotations

import numpy as np

from ...core.authoring.strong_zero import mend_product


class Mended:
    """The `places` of such products in the order of a step, and the `count` of those that its recording has passed."""

    def __init__(self) -> None:
        self.count, self.places = 0, set[int]()


def was_mended(steps: list[Mended], now: bool) -> bool:
    """Whether the next product needs its zero `now`, or has at another step. The engine then sees it mended too."""
    for step in steps:
        step.count += 1
        if now:
            step.places.add(step.count)
    before = not now and any(step.count in step.places for step in steps)
    if before:
        mend_product(np.nan, 0.0, np.inf)
    return now or before
