import pytest

import playground as pg
from playground.bench import candidates


class Clock:
    """Stands still unless a test moves it, so that times are exact."""

    now = 0.0

    def __call__(self):
        return self.now

    def taking(self, *seconds):
        """A function whose calls take these times, over and over."""

        def function(*args, **kwargs):
            self.now += seconds[function.calls % len(seconds)]
            function.calls += 1

        function.calls = 0
        return function


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(candidates, "clock", Clock())
    return candidates.clock


@pytest.fixture
def on_cpu():
    with pg.use("cpu"):
        yield
