import pytest

import playground as pg
from playground.runtime import builds


@pytest.fixture(autouse=True)
def on_the_cpu(request):
    """A test runs on every target only if it asks for `target`."""
    if "target" in request.fixturenames:
        yield
    else:
        with pg.use("cpu"):
            yield


@pytest.fixture
def compiles(monkeypatch):
    """Each different program that is sent to be compiled, whether or not a cache then has it."""
    seen = set()
    cached = builds._cached
    monkeypatch.setattr(builds, "_cached", lambda request: seen.add(request) or cached(request))
    return seen
