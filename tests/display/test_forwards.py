"""Nothing here runs `%load_ext playground`: importing the package must be enough."""

import sys

import playground as pg
from playground.display.progress import Progress
from playground.notebook import lab
from tests.bench.kernels import arrays, scale


def test_a_compiled_kernel_shows_as_the_explorer():
    data, _ = scale.compile(*arrays(), target="sim")._repr_mimebundle_()
    assert "application/vnd.jupyter.widget-view+json" in data and "scale" in data["text/html"]


def test_a_sweep_shows_live_and_again_when_it_is_displayed(monkeypatch):
    shown, bar = [], Progress()
    bar.finish = shown.append
    monkeypatch.setitem(sys.modules, "ipykernel", sys.modules.get("ipykernel"))
    monkeypatch.setattr(lab, "live", lambda title, total: bar)
    monkeypatch.setattr(lab, "show", shown.append)
    result = pg.sweep(lambda n: n, {"n": [1]}, seconds=0)
    result._ipython_display_()
    assert shown == [result, result]
