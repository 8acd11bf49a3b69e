import dataclasses
import re

import numpy as np
import pytest

import playground as pg
from playground.bench import ceilings
from playground.bench.candidates import Candidate
from playground.bench.results import Timing, Work
from playground.bench.roofline import Roofline
from playground.bench.sweep import Sweep
from playground.bench.tuning import Tuning
from playground.runtime import selection
from tests.bench.kernels import arrays, doubled, scale
from tests.bench.plot_cases import benchmark, caption_of, failed, legend_of, timed
from tests.bench.test_counting import work_of

pytestmark = pytest.mark.usefixtures("on_cpu")

LIMITS = {
    "f32": Timing("f32", (1.0,), work=Work(flops=100e9), role="ceiling"),
    "memory": Timing("memory", (0.1,), work=Work(nbytes=1e9), role="ceiling"),
    "cache": Timing("cache", (1.0,), work=Work(nbytes=100e9), role="ceiling"),
    "launch": Timing("launch", (1e-5,), role="ceiling"),
}


@pytest.mark.parametrize(
    ("seconds", "work", "expected"),
    [
        (1, Work(1e9, 9e9, 9e9), "is bound by memory: it moves 9 GB/s, 90% of"),
        (1, Work(0, 9e9, 9e9), "is bound by memory"),
        (1, Work(80e9, 1e9, 1e9), "is bound by arithmetic: it does 80 GFLOP/s, 80% of"),
        (1, Work(20e9, 1e9, 80e9), "is bound by its loads and stores"),
        (1, Work(20e9, 1e9, 3e9), "reaches no ceiling.* 20% .* each byte 3 times"),
        (1e-4, Work(1, 3e6, 3e6), "is bound by a cache"),
        (1, Work(200e9, 1e9, 1e9), "beats a ceiling"),
        (2e-5, Work(10, 100, 100), "is bound by the cost of a call"),
        (1e-6, Work(10, 9e3), "is bound by memory"),
    ],
)
def test_a_sentence_says_what_bounds_a_point(seconds, work, expected):
    point = Timing("k", (seconds,), work=work, role="compulsory")
    assert re.match(f"k {expected}", Roofline((point,), ceilings=LIMITS).sentences[0])


def test_points_go_under_ceilings_that_are_measured_once(monkeypatch):
    result = pg.bench(scale[4, 32], *arrays(), baselines={"NumPy": doubled}, seconds=0)
    monkeypatch.setattr(ceilings, "_QUIET", 0)
    first = pg.roofline({"$ours$": result}, seconds=0)
    assert list(first.ceilings) == ["f32", "memory", "cache", "launch"]
    assert first.labels() == ["$ours$", "NumPy"]
    (axes,) = first.plot().axes
    assert axes.lines[0].get_xydata().tolist() == [[1 / 8, result.flops_per_second / 1e9]]

    assert pg.roofline(scale[4, 32], *arrays()).timings[0].work == result.work

    monkeypatch.setattr(Candidate, "time_once", None)
    again = pg.roofline(result, result, traffic="requested")
    assert again.ceilings == first.ceilings and again.labels() == ["scale #1", "scale #2"]


def test_a_disturbed_ceiling_is_tried_again_and_the_best_is_kept(monkeypatch):
    tries = [Timing("x", (1.0,), notes=("busy",)), Timing("x", (2.0,))]
    monkeypatch.setattr(ceilings, "_measure", lambda *_: tries.pop(0))
    found = [ceilings.ceilings(["x"], selection.parse("cpu"), 0, again=False)[0] for _ in range(3)]
    assert [(t.median, t.notes) for t in found] == [(1, ("busy",)), (1, ()), (1, ())]


@pytest.mark.parametrize("name", ["f32", "f64", "cache", "memory"])
def test_a_probe_does_the_work_that_it_claims(name):
    launch, arguments, claimed = ceilings._probe(name, on_gpu=False)
    work = work_of(launch, *arguments)
    counted = work.flops if claimed.flops else work.requested_bytes
    assert counted == pytest.approx(claimed.flops or claimed.nbytes, rel=0.002)


def test_the_probes_compile_for_a_gpu():
    x = np.zeros(8, np.float32)
    assert "ld.global.v" in ceilings._negate_by_four.compile(x, target="sm_80").ptx
    assert ceilings._multiply_add.compile(x, 1, target="sm_80").ptx.count("fma.rn.f32") >= 48


def test_what_cannot_be_placed_is_refused():
    here = pg.bench(np.sum, np.ones(4), flops=3, nbytes=32, seconds=0)
    far = dataclasses.replace(here, hardware="NVIDIA T4")
    for results, expected in [
        ([here, far], "for one device"),
        ([far], "not in this machine"),
        ([pg.bench(np.sum, np.ones(4), seconds=0)], "flops= and nbytes="),
        ([{"k": scale[1, 1]}], "time it first"),
        ([], "no timing"),
    ]:
        with pytest.raises(pg.LaunchError, match=expected):
            pg.roofline(*results)


@pytest.fixture
def here(monkeypatch):
    """This machine's processor, with fixed ceilings."""
    monkeypatch.setattr(ceilings, "ceilings", lambda *_: LIMITS.values())
    return selection.parse("cpu").hardware_name()


def test_whatever_has_no_point_is_named_and_saved(here, tmp_path):
    def run(name, work, role=""):
        return timed(name, 1, work, role, hardware=here)

    far = timed("cuBLAS", 1, role="baseline", hardware="NVIDIA T4")
    ours = benchmark(run("ours", Work(8, 8, 16)), run("NumPy", Work(8, 8), "baseline"), far)
    others = run("copy", Work(0, 8, 8)), run("spin", Work(8, 0, 0)), run("opaque", Work())
    swept = Sweep((*others, failed("broken")), interrupted=True)
    result = pg.roofline(ours, swept, Tuning((failed("hopeless", B=1),)), traffic="requested")
    figure = result.plot()
    assert legend_of(figure) == ["ours"]
    for sentence in [
        "its loads and stores were not counted: NumPy.",
        "it was timed on another device: cuBLAS.",
        "Interrupted: these are the results so far.",
        "it moves no bytes: spin.",
        "it has no count of flops and bytes: opaque.",
        "it has no right result: broken; hopeless.",
    ]:
        assert sentence in caption_of(figure) and sentence in repr(result)
    assert "it does no flops: copy." in caption_of(figure)
    result.to_csv(tmp_path / "roofline.csv")
    assert pg.load_results(tmp_path / "roofline.csv") == result


def test_the_plot_says_when_a_sentence_is_about_the_other_traffic(here):
    naive = timed("naive", 1, Work(20e9, 1e9, 80e9), hardware=here)
    expected = 'Nearest to the cache ceiling, as traffic="requested" shows: naive.'
    assert caption_of(pg.roofline(naive).plot()) == expected
    assert not caption_of(pg.roofline(naive, traffic="requested").plot())


def test_a_point_that_is_bound_by_the_call_is_not_sent_to_another_ceiling(here):
    tiny = timed("tiny", 2e-5, Work(10, 100, 8000), hardware=here)
    assert not caption_of(pg.roofline(tiny).plot())


def test_a_launch_takes_keywords_and_a_wrong_baseline_keeps_its_note(here):
    half = {"half": scale[1, 32]}
    result = pg.roofline(scale[2, 32], *arrays(128), STEP=2, baselines=half, reference=doubled)
    assert [each.work.flops for each in result.timings] == [128, 64]
    for text in (caption_of(result.plot()), repr(result)):
        assert text.count("half does not match the reference") == 1
    with pytest.raises(pg.LaunchError, match="`flops` only with a launch"):
        pg.roofline(result.timings[0], flops=1)
