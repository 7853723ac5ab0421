import pytest

from tests.bridge.engines import ENGINES, engine_named


@pytest.fixture
def engine(request):
    return engine_named(request.param)


def pytest_generate_tests(metafunc):
    """A test that takes `engine` runs in all of them, unless it names some."""
    chosen = any(mark.args[0] == "engine" for mark in metafunc.definition.iter_markers("parametrize"))
    if "engine" in metafunc.fixturenames and not chosen:
        metafunc.parametrize("engine", ENGINES, indirect=True)
