import gc


def pytest_collection_finish():
    """The engines and the collected tests are millions of objects, which each full collection would walk again."""
    gc.collect()
    gc.freeze()
