import dataclasses
import re

import numpy as np
import pytest

import playground as pg
from playground.bench.sweep import Sweep
from tests.bench.kernels import arrays, doubled, scale
from tests.bench.plot_cases import caption_of, failed

pytestmark = pytest.mark.usefixtures("on_cpu")


def test_right_ones_are_timed_and_the_rest_are_listed():
    implementations = {
        "ours": lambda n: scale[pg.cdiv(n, 32), 32],
        "fixed grid": scale[2, 32],
        "NumPy": doubled,
        "broken": lambda x, out: 1 / 0,
    }
    result = pg.sweep(
        implementations, {"n": np.array([64, 100])}, arrays, reference=doubled, seconds=0
    )
    failures = [(t.name, t.parameters["n"], t.error.partition(":")[0]) for t in result.failures]
    assert failures == [
        ("broken", 64, "ZeroDivisionError"),
        ("fixed grid", 100, "ResultError"),
        ("broken", 100, "ZeroDivisionError"),
    ]
    timed = [each for each in result.records() if each["runs"]]
    assert [each["nbytes"] for each in timed] == [512] * 3 + [800] * 2
    (axes,) = result.plot().axes
    assert axes.get_ylabel() == "GB/s" and len(axes.collections) == 3
    assert [list(line.get_xdata()) for line in axes.lines] == [[64, 100], [64], [64, 100]]


def test_parameters_alone_formulas_and_series(clock):
    def work(n, kind):
        clock.now += n * len(kind)

    result = pg.sweep(work, {"n": [1, 2, 8], "kind": ["$a", "_b$"]}, flops=lambda n: 6e9 * n)
    (axes,) = result.plot().axes
    assert axes.get_ylabel() == "GFLOP/s" and axes.get_xscale() == "log"
    assert [list(line.get_ydata()) for line in axes.lines] == [[3] * 3, [2] * 3]
    texts = axes.get_legend().get_texts()
    assert [text.get_text() for text in texts] == ["work, kind=$a", "work, kind=_b$"]
    assert not any(text.get_parse_math() for text in texts)
    assert list(result.plot("time").axes[0].lines[0].get_ydata()) == [2, 4, 16]
    with pytest.raises(pg.LaunchError, match="was not counted"):
        result.plot("GB/s")

    moved = [dataclasses.replace(each, hardware="another") for each in result.timings[:2]]
    panels = Sweep((*moved, *result.timings[2:])).plot().axes
    assert [list(axes.lines[0].get_xdata()) for axes in panels] == [[1], [2, 8]]
    assert panels[0].get_title("left") == "another"


def test_an_interrupt_keeps_the_results_and_the_arrays(clock):
    x = np.zeros(3)

    def work(x, size):
        x += 1
        clock.now += 1
        if size == 3:
            raise KeyboardInterrupt

    result = pg.sweep(work, {"n": range(1, 6)}, lambda n: (x, n))
    assert [each.parameters["n"] for each in result.timings] == [1, 2]
    assert result.interrupted and "Interrupted" in repr(result) and not x.any()


def test_inputs_that_fail_lose_only_their_point():
    result = pg.sweep(np.sum, {"n": [1, -1, 2]}, lambda n: np.ones(n), seconds=0)
    assert [bool(each.samples) for each in result.timings] == [True, False, True]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"over": [1, 2]}, "need a name"),
        ({"over": {"n": 4}}, "not a list"),
        ({"over": {"n": []}}, "nothing to try"),
        ({"over": {"n": range(10**12)}}, "more than 4,096"),
        ({"over": [{"n": 1}, {"m": 1}]}, "the same names"),
        ({"inputs": lambda size: ()}, "takes `size`"),
        ({"flops": lambda size: 1}, "`flops` takes `size`"),
        ({"nbytes": lambda n, /: 1}, "only by position"),
        ({"inputs": arrays()}, "each point needs its own"),
        ({"implementations": {"k": scale}}, "needs a grid"),
        ({"implementations": [np.sum]}, "pass a dict"),
        ({"executor": 4}, "not a concurrent.futures.Executor"),
    ],
)
def test_bad_input_names_the_fix(changes, expected):
    with pytest.raises(pg.LaunchError, match=expected):
        pg.sweep(**{"implementations": np.sum, "over": {"n": [1]}} | changes)


@pytest.mark.parametrize(
    ("implementation", "inputs", "cause"),
    [
        (
            lambda size: scale[size // 32, 32],
            arrays,
            "takes (size), but is called with 2 arguments",
        ),
        (lambda size: size, None, "takes (size), but is called with 0 arguments"),
        (lambda size: scale[size // 32, 32], lambda n: np.ones(n), "`size` is not a parameter"),
        (lambda size: range(size), lambda n: np.ones(n), "`size` is not a parameter"),
        (lambda n, x, out: n, arrays, "takes (n, x, out), but is called with 2 arguments"),
        (lambda x, out: scale[2, 32], arrays, "returns a launch, and does not run it"),
    ],
)
def test_an_implementation_with_wrong_parameters_is_told_the_fix(implementation, inputs, cause):
    (failure,) = pg.sweep({"ours": implementation}, {"n": [64]}, inputs, seconds=0).failures
    assert cause in repr(failure)
    assert re.search(r"name it from n\.|Fix: name .* those of `over` \(n\)", failure.error)


def test_a_reference_with_wrong_parameters_is_told_the_fix():
    (failure,) = pg.sweep(doubled, {"n": [4]}, arrays, reference=lambda n: n, seconds=0).failures
    assert "the reference takes (n), but is called with 2 arguments\nFix:" in failure.error


def test_functions_with_one_name_are_separate_points():
    over = {"f": [lambda: 1, lambda: 2, dict], "n": [1, 2]}
    result = pg.sweep({"call": lambda f: f}, over, seconds=0)
    (axes,) = result.plot().axes
    assert [each.get_text() for each in axes.get_xticklabels()] == [
        "<lambda> #1",
        "<lambda> #2",
        "dict",
    ]
    assert [list(line.get_xdata()) for line in axes.lines] == [[0, 1, 2]] * 2


def test_the_plot_says_at_which_points_implementations_disagree():
    result = pg.sweep(
        {"sum": np.sum, "max": np.max}, {"n": range(1, 7)}, lambda n: np.ones(n), seconds=0
    )
    caption = caption_of(result.plot())
    assert caption.startswith("sum disagrees with max at n=2: the result is 2.0, not 1.0.")
    assert caption.endswith("The result's text has 1 more note.") and "at n=6" in repr(result)


def test_a_failure_is_shown_once():
    assert Sweep((failed("k", "ValueError: no", n=1),)).text_html().count("ValueError") == 1
