import re
from collections import deque

import numpy as np
import pytest

import playground as pg
from playground.bench import history as history_module
from tests.bench.kernels import arrays, scale
from tests.bench.plot_cases import caption_of

pytestmark = pytest.mark.usefixtures("on_cpu")


@pytest.fixture(autouse=True)
def no_history(monkeypatch):
    monkeypatch.setattr(history_module, "_entries", deque())


def test_versions_are_kept_in_order_for_one_problem():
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
    assert html.count("<pre") == html.count("if i &lt; len(x)") == 2


@pg.kernel
def first(x, n, factor=2.0, LIMIT: pg.Const[int] = 1024):
    i = pg.global_id()
    if i < min(n, LIMIT):
        x[i] *= factor


def headings(*calls):
    for call in calls:
        pg.bench(*call, seconds=0)
    return repr(pg.history(first))


X = np.ones(128, np.float32)


@pytest.mark.parametrize(
    "other",
    [(X, 32), (X, 128, 3.0), (np.tile(X, 2), 128), (X.astype(np.float64), 128)],
    ids=["size", "float", "shape", "dtype"],
)
def test_another_problem_is_not_another_version(other):
    text = headings((first[4, 32], X, 128), (first[2, 64], *other))
    assert "Version 2" not in text and "Left out: 1 " in text


@pytest.mark.parametrize(
    "quarter",
    [(first[1, 32], X, 128), (first[4, 32], X, 128, 2.0, 32)],
    ids=["grid", "constant"],
)
def test_less_work_is_not_a_speed_up(quarter):
    text = headings((first[4, 32], X, 128), quarter, (first[2, 64], X, 128, 2.0, 32))
    assert re.search(
        r"Version 2: [^,]*, for 0.25x the flops and 0.25x the bytes of version 1;", text
    )
    assert re.search(r"Version 3: .*x the speed of version 2;", text)
    assert pg.history(first).plot().axes[0].get_ylabel() == "time per call"


def test_a_callables_scalars_and_slices_count_too():
    def run(n):
        first[4, 32](X, n)

    assert "Version 2" not in headings((run, 128), (run, 32))
    text = headings((lambda: first[4, 32](X, 128),), (lambda: first[1, 32](X[:32], 32),))
    assert "for 0.25x the flops" in text


def test_a_version_is_named_by_its_constants_of_any_type():
    @pg.kernel
    def times(x, FACTOR: pg.Const[float]):
        x[pg.global_id()] *= FACTOR

    for factor in (2.5, 3.5):
        pg.bench(times[4, 32], X, factor, seconds=0)
    assert [each.parameters["launch"] for each in pg.history(times).timings] == [
        "times[4, 32] with FACTOR=2.5",
        "times[4, 32] with FACTOR=3.5",
    ]


def test_a_plot_of_times_says_what_it_leaves_out():
    headings((first[4, 32], X, 64), (first[4, 32], X, 128), (first[1, 32], X, 128))
    assert "Left out: 1 timing " in caption_of(pg.history(first).plot())
