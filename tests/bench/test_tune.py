import dataclasses
import itertools
import threading

import numpy as np
import pytest

import playground as pg
from playground.backends.cpu.target import CpuTarget
from playground.bench.candidates import Candidate
from playground.bench.tuning import Tuning
from playground.display.progress import Progress
from playground.runtime import builds
from tests.bench.kernels import arrays, doubled, grid, scale
from tests.bench.plot_cases import caption_of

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


BLOCKS = {"STEP": [1], "block": range(32, 32 * 11, 32)}


@pytest.fixture
def events(monkeypatch, timed):
    """Each timed run's parameters, and between them what the progress bar was told."""
    monkeypatch.setattr(Progress, "update", lambda self, done, so_far: timed.append(done))
    monkeypatch.setattr(Progress, "describe", lambda self, activity: timed.append(activity))
    return timed


def test_progress_moves_with_each_candidate_and_the_times_are_taken_in_turns(events):
    result = tune(space={"STEP": [1], "block": range(32, 32 * 9, 32)})
    steps = [k for k, each in enumerate(events) if isinstance(each, int)]
    assert [events[k] for k in steps] == [1, 2, 3, 4, 5, 6, 7, 8, 8]
    assert {each["block"] for each in events[: steps[0]]} == {32}
    runs = [each["block"] for each in events[steps[7] + 1 : steps[8]]]
    assert all(len(set(runs[k : k + 8])) == 8 for k in range(0, len(runs), 8))
    # The first of those rounds is the warm-up. No rough run is among the samples.
    assert {len(each.samples) for each in result.timings} == {len(runs) // 8 - 1}
    assert "rough" not in repr(result) and not result.finalists


def test_the_fastest_of_several_batches_meet_in_a_final(events):
    result = tune(space=BLOCKS)
    final = events[events.index("timing the 4 fastest against each other") + 1 : -1]
    blocks = [each.parameters["block"] for each in result.finalists]
    assert blocks == sorted({each["block"] for each in final}) == [224, 256, 288, 320]


# A candidate has 4 rough runs, and then 4 in turns. The final has 4 more for each finalist.
@pytest.mark.parametrize(
    ("runs", "kept", "rough"),
    [(0, 0, 0), (3 * 4 + 1, 3, 3), (8 * 4 + 10, 8, 8), (8 * 8 + 5, 9, 1), (10 * 8 + 5, 10, 0)],
)
def test_an_interrupt_keeps_what_was_measured(runs, kept, rough, monkeypatch, tmp_path):
    monkeypatch.setenv("PLAYGROUND_CACHE_DIR", str(tmp_path))
    calls = itertools.count()

    def time_once(self):
        if next(calls) == runs:
            raise KeyboardInterrupt
        return 1 / self.parameters["block"]

    monkeypatch.setattr(Candidate, "time_once", time_once)
    x, out = arrays()
    result = tune(x, out, space=BLOCKS, remember=True)
    assert result.interrupted and len(result.timings) == kept and not out.any()
    assert sum("rough" in str(each.notes) for each in result.timings) == rough
    assert not result.finalists and not list(tmp_path.glob("tuning/*"))
    if kept:
        assert result.best["block"] == 32 * kept and "The best so far" in repr(result)
    else:
        with pytest.raises(pg.LaunchError, match="interrupted with no winner"):
            result(x, out)
    result.to_csv(tmp_path / "saved.csv")
    assert repr(pg.load_results(tmp_path / "saved.csv")) == repr(result)


def test_a_rough_timing_leaves_the_inputs_as_they_were_for_the_next_check(monkeypatch):
    monkeypatch.undo()

    @pg.kernel
    def increment(x):
        x[pg.global_id()] += 1

    x, space = np.zeros(64, np.float32), {"block": [16, 32, 64]}
    result = pg.tune(increment, x, space=space, grid=lambda block: 64 // block, seconds=0)
    assert not result.failures and not x.any()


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
        ({"block": lambda size: size}, "`block` takes `size`"),
        ({"grid": lambda STEP, /: 1}, "only by position"),
        ({"reference": lambda x, out, STEP: x}, "without those that are in `space`"),
        ({"STEP": 1}, "either as an argument or in space"),
    ],
)
def test_bad_input_names_the_fix(changes, expected):
    with pytest.raises(pg.LaunchError, match=expected):
        tune(**changes)


def test_no_candidate_shares_a_cell_in_silence():
    rules = [lambda: 4, lambda: 5]
    space = {"rule": rules, "STEP": [1, 1]}
    result = pg.tune(scale, *arrays(), space=space, grid=lambda rule: rule(), block=32, seconds=0)
    assert result._parameter_values()["rule"] == ["<lambda> #1", "<lambda> #2"]
    assert result.best["rule"] is rules[0]
    assert "Candidates with the same values share a cell" in caption_of(result.plot())
