import signal
from unittest import mock

import pytest

import playground as pg
from playground.bench.sweep import Sweep
from playground.display import progress
from playground.notebook import lab


@pytest.mark.parametrize(("sizes", "interrupted"), [([1, 2, 3], True), ([1], False)])
def test_interrupt_lets_a_drawing_end_and_keeps_the_result(monkeypatch, sizes, interrupted):
    drawn, handler = [], signal.getsignal(signal.SIGINT)

    def draw(result):
        signal.raise_signal(signal.SIGINT)
        drawn.append(result)

    monkeypatch.setattr(Sweep, "_repr_png_", draw)
    monkeypatch.setattr(lab, "DisplayHandle", mock.Mock)
    monkeypatch.setattr(progress, "start", lambda *_: lab._LivePlot(mock.Mock(), "", len(sizes)))
    try:
        result = pg.sweep(lambda n: n, {"n": sizes}, seconds=0)
    except KeyboardInterrupt:
        pytest.fail("the result was lost")
    assert (len(result.timings), result.interrupted) == (1, interrupted)
    assert len(drawn) == 1 + interrupted and drawn[-1] is result
    assert signal.getsignal(signal.SIGINT) is handler
