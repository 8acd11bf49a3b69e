"""How bench samples, and how it checks results."""

import ml_dtypes
import numpy as np
import pytest

import playground as pg
from playground.bench.outcomes import Outcome, disagreement
from tests.bench.kernels import arrays, doubled, scale

pytestmark = pytest.mark.usefixtures("on_cpu")


def plain(function):
    """Without **kwargs, which would take bench's settings."""
    return lambda: function()


def test_steady_times_stop_early_and_noisy_ones_use_their_budget(clock):
    steady = pg.bench(plain(clock.taking(1e-3)), seconds=0.4)
    assert steady.median == pytest.approx(1e-3) and len(steady.samples) == 90
    assert not steady.notes
    noisy = pg.bench(plain(clock.taking(1e-3, 2e-3, 3e-3, 4e-3)), seconds=0.4)
    assert sum(noisy.samples) == pytest.approx(0.4, abs=5e-3)
    assert noisy.noisy and "too noisy to conclude anything" in repr(noisy)


def test_warm_up_is_left_out_and_slow_calls_get_three_runs(clock):
    assert pg.bench(clock.taking(99, 50, 2, 2, 2)).samples == (2, 2, 2)


def test_candidates_are_interleaved(clock):
    order = []

    def logging(name):
        return lambda: order.append(name) or clock.taking(0.01)()

    result = pg.bench(logging("a"), baselines={"b": logging("b")})
    runs = order[-2 * len(result.samples) :]
    assert {"".join(runs[k : k + 2]) for k in range(0, len(runs), 2)} == {"ab", "ba"}


def test_an_interrupt_tells_the_times_so_far(clock):
    def stopping():
        clock.now += 0.03
        if clock.now > 0.2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as caught:
        pg.bench(stopping)
    assert "30 ms (30 ms to 30 ms, 4 runs)" in caught.value.__notes__[0]


def test_rates_are_counted_shared_with_baselines_and_overridden():
    result = pg.bench(scale[4, 32], *arrays(), 1, baselines={"NumPy": doubled}, seconds=0)
    for timing in (result, result.baselines["NumPy"]):
        assert timing.bytes_per_second == 800 / timing.median
        assert timing.flops_per_second == 100 / timing.median
    assert "GB/s" in repr(result) and "GFLOP/s" in repr(result) and "disagrees" not in repr(result)
    work = pg.bench(scale[4, 32], *arrays(), flops=np.int64(7), seconds=0).work
    assert (work.flops, work.nbytes) == (7, 800)
    assert pg.bench(np.sum, np.ones(3), seconds=0).bytes_per_second is None


def in_place(x, out):
    out[:] = 2 * x


@pytest.mark.parametrize("reference", [doubled, in_place, 2 * arrays()[0], scale[4, 32]])
@pytest.mark.parametrize("stale", [False, True])
def test_a_wrong_result_is_never_timed(reference, stale):
    x, out = arrays()
    out += stale * 2 * x
    assert pg.bench(scale[4, 32], x, out, reference=reference, seconds=0).samples
    with pytest.raises(pg.ResultError, match=r"`out` differs in 4 of 100 .* \[96\] it has 0.0"):
        pg.bench(scale[3, 32], x, out, reference=reference)
    np.testing.assert_array_equal(out, stale * 2 * x)


@pytest.mark.parametrize("reference", [None, doubled])
def test_a_baseline_with_another_result_is_noted(reference):
    baselines = {"right": in_place, "wrong": lambda x, out: 3 * x}
    result = pg.bench(scale[4, 32], *arrays(), baselines=baselines, reference=reference, seconds=0)
    assert not result.baselines["right"].notes
    assert result.baselines["wrong"].notes[0] in repr(result)


@pytest.mark.parametrize(
    ("actual", "expected", "tolerance", "agrees"),
    [
        (np.float32([1, 1e-6, 1]), [1.00001, 0, 1], None, True),
        (np.float32([1, 1]), [1.001, 1], None, False),
        (np.float32([1, 1]), [1.001, 1], 0.01, True),
        (np.array([1.01], ml_dtypes.bfloat16), [1.0], None, True),
        (np.float32([1, 1, 1e30]), [1, 2, 1e30], None, False),
        (np.float32([np.nan, np.inf, 1]), [np.nan, np.inf, 1], None, True),
        (np.float32([np.nan]), [1.0], None, False),
        (np.int64([2**60]), [2**60 + 1], None, False),
        (np.ones((2, 3)), np.ones((3, 2)), None, False),
        (np.ones(1), 1.0, None, True),
    ],
)
def test_what_counts_as_the_same_result(actual, expected, tolerance, agrees):
    problem = disagreement(Outcome([actual]), Outcome([np.array(expected)]), tolerance)
    assert (problem is None) == agrees


def test_a_subject_keeps_keywords_that_are_its_own(clock):
    def wait(seconds):
        clock.now += seconds

    assert pg.bench(wait, seconds=2).median == 2
    assert "so it was given reference" in repr(pg.bench(clock.taking(1), reference=3))


@pytest.mark.parametrize(
    "setting", [{"seconds": -1}, {"flops": "2n"}, {"reference": "x"}, {"reference": scale}]
)
def test_bad_settings_are_named(setting):
    with pytest.raises(pg.LaunchError, match=f"`{next(iter(setting))}` is"):
        pg.bench(np.sum, np.ones(1), **setting)
