from collections import deque

import pytest

import playground as pg
from playground.bench import history as history_module
from tests.bench.kernels import arrays, scale

pytestmark = pytest.mark.usefixtures("on_cpu")


def test_versions_are_kept_in_order_for_one_problem(monkeypatch):
    monkeypatch.setattr(history_module, "_entries", deque())
    with pytest.raises(pg.LaunchError, match="scale has no history"):
        pg.history(scale)
    runs = [(1, 50), (1, 100), (2, 100), (2, 100)]
    medians = [pg.bench(scale[4, 32], *arrays(n), step, seconds=0).median for step, n in runs]
    history = pg.history("scale")
    assert [each.median for each in history.timings] == [medians[1], medians[3]]
    assert [each.parameters["launch"] for each in history.timings] == [
        f"scale[4, 32] with STEP={step}" for step in (1, 2)
    ]
    assert "Left out: 1 " in repr(history)
    assert list(history.plot().axes[0].lines[0].get_ydata()) == [1, medians[1] / medians[3]]
    html = history.text_html()
    assert html.count("<details>") == html.count("if i &lt; len(x)") == 2
