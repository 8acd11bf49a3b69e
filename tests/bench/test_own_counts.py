"""Each timing has the flops and bytes of what was timed, whatever ran before it."""

import json

import numpy as np
import pytest

import playground as pg
from playground.bench.results import Work
from tests.bench.kernels import arrays, doubled, scale

pytestmark = pytest.mark.usefixtures("on_cpu")
WHOLE, QUARTER = Work(128, 1024, 1024, "f32"), Work(32, 256, 256, "f32")
BORROWED = Work(128, 1024, None, "f32")


@pg.kernel
def by_adding(x, out):
    i = pg.global_id()
    out[i] = x[i] + x[i] + x[i] - x[i]


def tune(**settings):
    """The first candidate covers a quarter of the array."""
    space = {"grid": [1, 4, 5]}
    return pg.tune(scale, *arrays(128), space=space, block=32, seconds=0, **settings)


@pytest.mark.parametrize("reference", [doubled, None])
def test_a_tuning_whose_first_candidate_is_wrong(reference):
    result = tune(reference=reference, remember=False)
    assert [each.work for each in result.timings] == [Work(), WHOLE, WHOLE]


def test_a_tuning_that_version_1_remembered_is_counted_again(tmp_path, monkeypatch):
    monkeypatch.setenv("PLAYGROUND_CACHE_DIR", str(tmp_path))
    fresh = tune(reference=doubled)
    (path,) = tmp_path.glob("tuning/*.json")
    stored = json.loads(path.read_text())
    for record in stored["records"][1:]:
        record |= {"flops": 32, "nbytes": 256, "requested_bytes": None}
    for record in stored["records"]:
        del record["estimated"], record["bound"]
    path.write_text(json.dumps(stored | {"version": 1}))
    again = tune(reference=doubled)
    assert again.remembered and again == fresh and pg.load_results(path) == fresh


@pytest.mark.parametrize(("reference", "first"), [(doubled, Work()), (None, QUARTER)])
def test_a_sweep_whose_first_implementation_is_wrong(reference, first):
    implementations = {"wrong": scale[1, 32], "NumPy": doubled, "right": scale[4, 32]}
    result = pg.sweep(implementations, {"n": [128]}, arrays, reference=reference, seconds=0)
    assert [each.work for each in result.timings] == [first, BORROWED, WHOLE]


def test_a_sweep_says_when_rates_do_not_compare():
    implementations = {"a": scale[4, 32], "b": by_adding[4, 32]}
    result = pg.sweep(implementations, {"n": [128]}, arrays, seconds=0)
    assert "At n=128, b has 3x the flops of a" in repr(result)
    given = pg.sweep(implementations, {"n": [128]}, arrays, flops=lambda n: n, seconds=0)
    assert [each.work.flops for each in given.timings] == [128, 128] and "At n" not in repr(given)


@pytest.mark.parametrize("reference", [doubled, None])
def test_baselines(reference):
    baselines = {
        "wrong kernel": scale[1, 32],
        "other kernel": by_adding[4, 32],
        "NumPy": doubled,
        "other job": lambda x, out: np.sum(x),
    }
    result = pg.bench(
        scale[4, 32], *arrays(128), baselines=baselines, reference=reference, seconds=0
    )
    assert result.work == result.checked.work == WHOLE
    wrong, other, borrowed, unknown = (each.work for each in result.baselines.values())
    assert (wrong, other.flops, borrowed, unknown) == (QUARTER, 384, BORROWED, Work())
    assert "the time, for 0.25x the flops and 0.25x the bytes" in repr(result)
