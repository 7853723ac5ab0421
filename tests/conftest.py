"""The engines and the collected tests are millions of lasting objects. Keep the garbage collector from walking them."""

import gc

import pytest


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    gc.disable()
    try:
        return (yield)
    finally:
        gc.enable()


@pytest.fixture(scope="module", autouse=True)
def frozen_heap():
    gc.collect()
    gc.freeze()
