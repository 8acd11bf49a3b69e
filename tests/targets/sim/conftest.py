import pytest

import playground as pg


@pytest.fixture(autouse=True)
def on_sim(monkeypatch):
    monkeypatch.delenv("PLAYGROUND_MAX_STEPS", raising=False)
    with pg.use("sim"):
        yield
