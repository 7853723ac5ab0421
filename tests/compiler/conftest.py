import pytest

from chainrules.compiler import backends


@pytest.fixture(params=["native", "numpy"])
def backend(request, monkeypatch):
    """Runs a test with native code, and as it would run without llvmlite."""
    if request.param == "native":
        pytest.importorskip("llvmlite")
    monkeypatch.setattr(backends, "has_native_code", lambda: request.param == "native")
    return request.param
