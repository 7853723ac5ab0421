import gc

import pytest


@pytest.fixture(scope="module", autouse=True)
def frozen_heap():
    """The engines and the collected tests are millions of objects, which each full collection would walk again."""
    gc.collect()
    gc.freeze()
