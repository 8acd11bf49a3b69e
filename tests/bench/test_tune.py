import dataclasses
import threading

import numpy as np
import pytest

import playground as pg
from playground.backends.cpu.target import CpuTarget
from playground.bench.candidates import Candidate
from playground.bench.tuning import Tuning
from playground.runtime import builds
from tests.bench.kernels import arrays, doubled, grid, scale

pytestmark = pytest.mark.usefixtures("on_cpu")
SPACE = {"STEP": [3, 1, 2, 4], "block": [32, 64, 2048]}


@pytest.fixture(autouse=True)
def timed(monkeypatch):
    """Larger steps and blocks take less time, so the wrong candidates would win if they could."""
    seen = []

    def time_once(self):
        seen.append(self.parameters)
        return 1 / self.parameters["STEP"] / self.parameters.get("block", 1)

    monkeypatch.setattr(Candidate, "time_once", time_once)
    return seen


def tune(*args, **changes):
    settings = {"space": SPACE, "grid": grid, "seconds": 0, "remember": False} | changes
    return pg.tune(scale, *(args or arrays()), **settings)


@pytest.mark.parametrize("reference", [doubled, None])
def test_the_fastest_right_candidate_wins(reference):
    x, out = arrays()
    out += 2 * x  # An earlier run's answer must not hide a candidate that skips elements.
    result = tune(x, out, reference=reference)
    assert result.best == {"STEP": 2, "block": 64}
    reasons = {tuple(t.parameters.values()): t.error.partition(":")[0] for t in result.failures}
    assert reasons == {
        **{(3, block): "ResultError" for block in (32, 64)},
        **{(4, block): "KernelError" for block in (32, 64)},
        **{(step, 2048): "LaunchError" for step in SPACE["STEP"]},
    }
    assert "out of bounds" in repr(result) and "2048 threads" in result.text_html()
    np.testing.assert_array_equal(out, 2 * x)

    x, out = arrays(500)
    result(x, out)
    np.testing.assert_array_equal(out, 2 * x)


def test_a_tie_with_no_reference_has_no_winner():
    result = tune(space={"STEP": [3, 1]}, block=32, grid=4)
    with pytest.raises(pg.LaunchError, match=r"no candidate won.*most votes"):
        result(*arrays())


def test_the_winner_is_remembered_per_device_shape_and_code(timed, monkeypatch):
    small = {"space": {"STEP": [1, 2], "block": [32]}, "remember": True, "reference": doubled}
    first = tune(*arrays(70), **small)
    timed.clear()
    again = tune(*arrays(70), **small)
    assert again.remembered and again == first and again.best == first.best and not timed
    assert not tune(*arrays(71), **small).remembered
    assert not tune(*arrays(70), **small | {"grid": 3}).remembered
    assert not tune(*arrays(70), **small | {"reference": lambda x, out: x}).winners
    monkeypatch.setattr(CpuTarget, "hardware_name", lambda self: "another")
    assert not tune(*arrays(70), **small).remembered


def test_options_are_searched_and_builds_overlap(monkeypatch):
    monkeypatch.setattr("playground.backends.cpu.cores.COUNT", 2)
    both, obtain, met = threading.Barrier(2, timeout=30), builds.obtain, []

    def meeting(*args):
        if threading.current_thread() is not threading.main_thread():
            met.append(both.wait())
        return obtain(*args)

    monkeypatch.setattr(builds, "obtain", meeting)
    result = tune(space={"STEP": [1], "fma": [True, False]}, block=32, grid=4)
    assert sorted(met) == [0, 0, 1, 1] and not result.failures


def test_an_interrupt_keeps_the_batches_so_far(monkeypatch):
    def time_once(self):
        if self.parameters["block"] > 32 * 8:
            raise KeyboardInterrupt
        return 1 / self.parameters["block"]

    monkeypatch.setattr(Candidate, "time_once", time_once)
    space = {"STEP": [1], "block": range(32, 32 * 11, 32)}
    for _ in range(2):  # It is not remembered.
        result = tune(space=space, remember=True)
        assert result.interrupted and len(result.timings) == 8 and result.best["block"] == 256


def test_the_heat_map_and_a_winner_for_each_device():
    result = tune(reference=doubled)
    (axes,) = result.plot().axes
    texts = {text.get_position(): text.get_text() for text in axes.texts}
    assert (texts[0, 0], texts[2, 1], texts[3, 0]) == ("wrong", "7.81 ms", "failed")
    assert axes.patches[0].get_xy() == (1.5, 0.5)
    assert result.plot(x="block").axes[0].get_ylabel() == "STEP"

    far = dataclasses.replace(result.timings[3], hardware="far", role="winner", samples=(1e-9,))
    both = Tuning((far, *result.timings))
    assert len(both.plot().axes) == 2 and both.best == result.best


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"space": {"STEP": [1], "block": [32], "TILE": [1]}}, "`TILE` cannot be tuned"),
        ({"space": {"STEP": [1], "block": [32], "target": ["cpu"]}}, "`target` cannot be tuned"),
        ({"space": {"STEP": [1]}, "grid": 1}, "needs a block"),
        ({"grid": lambda n: n}, "takes `n`"),
        ({"STEP": 1}, "either as an argument or in space"),
    ],
)
def test_bad_input_names_the_fix(changes, expected):
    with pytest.raises(pg.LaunchError, match=expected):
        tune(**changes)
