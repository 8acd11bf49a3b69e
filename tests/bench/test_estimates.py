"""Sweeps, tunings, rooflines and histories of estimates. tests/estimate/ tests the model itself."""

import re
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from matplotlib.text import Text

import playground as pg
from playground.backends.nvidia import assembler
from playground.bench import history
from playground.bench.results import Timing, Work
from tests.bench.kernels import arrays, doubled, grid, scale

pytestmark = pytest.mark.skipif(bool(assembler.problem()), reason="estimates need the assembler")

N = 2**22
T4, A100 = "T4 (estimate)", "A100 (estimate)"
QUICK = {"seconds": 0, "progress": False}


@pg.kernel
def hoard(x, out, KIB: pg.Const[int]):
    """A block can have 64 KiB of shared memory on a T4, and more on an A100."""
    room = pg.shared(256 * KIB)
    room[pg.thread_id()] = x[pg.global_id()]
    pg.barrier()
    out[pg.global_id()] = 2 * room[255 - pg.thread_id()]


@pg.kernel
def fill(out, gpu):
    out[pg.global_id()] = gpu


def zeros(n=N):
    return tuple(np.zeros((2, n), np.float32))


def estimate_of(bound, arithmetic="f32", gpu="A100"):
    marks = {"hardware": f"{gpu} (estimate)", "estimated": True, "bound": bound}
    return Timing("k", (1e-3,), work=Work(2e9, 1e9, 2e9, arithmetic), **marks)


def texts_of(result):
    """All that a reader is shown: the plot's text, the HTML and the repr."""
    plot = " ".join(each.get_text() for each in result.plot().findobj(Text))
    return plot, result.text_html(), repr(result)


@pytest.fixture(autouse=True)
def no_history(monkeypatch):
    monkeypatch.setattr(history, "_entries", deque())


@pytest.fixture(scope="module")
def swept():
    both = {"ours": lambda n: scale[n // 256, 256], "NumPy": doubled}
    with pg.use("sim"):
        return pg.sweep(both, {"n": [N // 4, N]}, zeros, gpu=["T4", "a100"], **QUICK)


@pytest.fixture(scope="module")
def tuned():
    settings = {"space": {"KIB": [80, 1]}, "grid": N // 256, "block": 256, **QUICK}
    with pg.use("sim"):
        return pg.tune(hoard, *zeros(), gpu=["T4", "A100"], **settings)


@pytest.fixture(scope="module")
def estimate():
    return pg.estimate(scale[N // 256, 256], *zeros(), gpu="A100")


def test_a_sweep_has_the_estimate_of_each_launch_as_written(swept, estimate):
    assert list(swept.by_device()) == [T4, A100]
    assert swept.by_device()[A100][-1] == replace(
        estimate.timing(), name="ours", parameters={"n": N}
    )
    assert [(each.name, each.gpu) for each in swept.failures[:2]] == [
        ("NumPy", "T4"),
        ("NumPy", "A100"),
    ]
    assert all("launches no kernel" in each.error for each in swept.failures)


def test_a_sweeps_plot_has_its_gpus_in_one_panel(swept):
    (axes,) = swept.plot().axes
    assert [each.get_text() for each in axes.get_legend().texts] == [
        "ours on the T4",
        "ours on the A100",
    ]
    assert (axes.get_title("left"), axes.get_ylabel()) == ("T4, A100 (estimate)", "estimated GB/s")


def test_a_measurement_never_shares_a_panel_with_an_estimate(swept):
    measured = replace(swept.timings[0], hardware="T4", estimated=False)
    figure = replace(swept, timings=(*swept.timings, measured)).plot()
    assert [len(axes.lines) for axes in figure.axes] == [2, 1]


def test_a_sweep_runs_nothing_and_has_an_ordinary_parameter_called_gpu():
    out = np.zeros(32, np.float32)
    seen = []

    def does_the_work(gpu):
        fill[1, 32](out, gpu)
        seen.append(out.max())

    result = pg.sweep(does_the_work, {"gpu": [7]}, gpu="T4", nbytes=5, **QUICK)
    (timing,) = result.timings
    assert (timing.parameters, timing.gpu, timing.work.nbytes) == ({"gpu": 7}, "T4", 5)
    assert seen == [0, 0] and not history._entries


def test_ptx_is_swept_and_placed_on_a_roofline():
    x, out = arrays(256)
    ptx = scale.options(checked=False).compile(x, out, target="sm_80").ptx
    launch, args = pg.from_ptx(ptx)[1, 256], (x, 256, out, 256)
    result = pg.sweep(launch, {"n": [256]}, lambda: args, gpu=["T4", "A100"], **QUICK)
    assert "the T4 cannot launch this PTX" in result.timings[0].error
    (point,) = pg.roofline(launch, *args, gpu="A100").timings
    assert point.samples == result.timings[1].samples and point.name.startswith("scale")


def test_a_tuning_has_a_winner_for_each_gpu(tuned):
    assert {k: v.parameters for k, v in tuned.winners.items()} == {T4: {"KIB": 1}, A100: {"KIB": 1}}
    (failure,) = tuned.failures
    assert failure.gpu == "T4" and "shared memory" in failure.error
    assert "wrong result can win" in repr(tuned)
    with pytest.raises(pg.Error, match="each of 2 GPUs has its own winner"):
        _ = tuned.best


@pytest.mark.usefixtures("on_cpu")
def test_an_estimated_tuning_launches_its_winner_and_is_not_remembered(tmp_path, monkeypatch):
    monkeypatch.setenv("PLAYGROUND_CACHE_DIR", str(tmp_path))
    x, out = arrays()
    settings = {"space": {"STEP": [1], "block": [256]}, "grid": grid, **QUICK}
    with ThreadPoolExecutor(1) as executor:
        result = pg.tune(scale, x, out, gpu="T4", executor=executor, **settings)
    assert result == pg.tune(scale, x, out, gpu="T4", **settings)
    assert not out.any() and not list(tmp_path.glob("tuning/*"))
    result(x, out)
    assert (out == 2 * x).all()
    assert not pg.tune(scale, x, out, **settings).estimated
    assert pg.tune(scale, x, out, gpu="T4", **settings) == result


@pytest.mark.usefixtures("on_cpu")
def test_a_kernel_with_a_parameter_called_gpu_still_gets_it():
    out, settings = np.zeros(32, np.float32), {"space": {"block": [32]}, "grid": 1, **QUICK}
    measured = pg.tune(fill, out, gpu=7, reference=np.full(32, 7), remember=False, **settings)
    assert measured.winners and not measured.estimated
    assert pg.tune(fill, out, 7, gpu="T4", **settings).estimated
    assert pg.roofline(fill[1, 32], out, 7, gpu="T4").estimated
    with pytest.raises(pg.Error, match="by position"):
        pg.estimate(fill[1, 32], out, gpu=7)
    with pytest.raises(pg.ResultError, match=r"has 7\.0, not 8"):
        pg.roofline(fill[1, 32], out, gpu=7, reference=np.full(32, 8))
    seen = []
    with pytest.raises(pg.Error, match="no count of flops"):
        pg.roofline(lambda **more: seen.append(more), gpu=7)
    assert seen[0] == {"gpu": 7}


def test_a_roofline_of_estimates_has_the_published_ceilings(swept, estimate):
    for result in (pg.roofline(estimate), pg.roofline(swept, gpu="A100")):
        assert result.ceilings["memory"].bytes_per_second == 2039e9
        assert result.ceilings["f32"].flops_per_second == pytest.approx(19.5e12, rel=0.01)
        assert f"bound by {estimate.bound}" in result.sentences[-1]
        assert all("published" in text for text in texts_of(result))
    ceiling = pg.roofline(estimate_of("tensor cores", "tf32 dot")).ceilings["tf32 dot"]
    assert ceiling.flops_per_second == pytest.approx(156e12, rel=0.01)


@pytest.mark.parametrize(
    ("bound", "expected"),
    [
        ("DRAM", "bound by DRAM: it moves 1,000 GB/s, 49% of the memory ceiling"),
        ("FMA", "bound by FMA: it does 2 TFLOP/s, 10% of the arithmetic ceiling"),
        ("latency", "bound by latency, which has no ceiling here"),
    ],
)
def test_a_rooflines_sentence_follows_the_estimates_bound(bound, expected):
    assert expected in pg.roofline(estimate_of(bound)).sentences[0]


def test_a_history_compares_versions_and_gpus():
    x, out = zeros(2**14)
    with pg.use("cpu"):
        pg.bench(scale[64, 256], x, out, seconds=0)
    for gpu in ("T4", "A100", "A100"):
        pg.estimate(scale[64, 256], x, out, gpu=gpu)
    pg.estimate(scale.options(checked=False)[64, 256], pg.to_device(x), out, gpu="A100")

    latest = pg.history(scale)
    assert [each.parameters["launch"] for each in latest.timings] == [
        "scale[64, 256]",
        "scale.options(checked=False)[64, 256]",
    ]
    assert "Left out: 2 timings" in repr(latest)
    both = pg.history(scale, gpu=["T4", "A100", "H100"])
    versions = [(each.parameters["version"], each.gpu) for each in both.timings]
    assert versions == [(1, "T4"), (1, "A100"), (2, "A100")]
    assert len(re.findall(r"\dx;", repr(both))) == 1 and "for the H100" in repr(both)
    assert [each.get_text() for each in both.plot().axes[0].get_legend().texts] == ["T4", "A100"]
    assert all("estimated" in text for each in (latest, both) for text in texts_of(each))
    with pytest.raises(pg.Error, match="until it has been estimated for the H100"):
        pg.history(scale, gpu="H100")


def test_estimates_are_marked_wherever_they_are_shown_or_saved(swept, tuned, estimate, tmp_path):
    for result in (swept, tuned, pg.roofline(estimate), estimate):
        plot, html, text = texts_of(result)
        assert "estimate" in plot and "estimate" in text
        assert not re.search(r"median|\bruns\b|nois|took|\btimed", plot + html + text)
        assert all(each["estimated"] and each["runs"] is None for each in result.records())
        for write in (result.to_json, result.to_csv):
            write(tmp_path / "saved")
            loaded = pg.load_results(tmp_path / "saved")
            assert loaded == result and repr(loaded) == text


MEASURED = Timing("k", (1e-3,), work=Work(2e9, 1e9), hardware="A100")
LAUNCH, ARRAYS = scale[1, 128], arrays()


def sweep(**options):
    return pg.sweep(LAUNCH, {"n": [100]}, arrays, **options)


def tune(**options):
    return pg.tune(scale, *ARRAYS, space={"block": [128]}, grid=1, **options)


def roofline(**options):
    return pg.roofline(LAUNCH, *ARRAYS, **options)


@pytest.mark.parametrize("tool", [sweep, tune, roofline])
def test_what_cannot_be_estimated_is_refused_at_once(tool, monkeypatch):
    for gpu in ("H900", ["T4", "H900"], [], 3):
        with pytest.raises(pg.Error, match="'T4', 'A100'"):
            tool(gpu=gpu)
    for option in ({"reference": doubled}, {"tolerance": 0.1}):
        with pytest.raises(pg.Error, match="needs the kernel to run"):
            tool(gpu="T4", **option)
    if tool is not roofline:
        monkeypatch.setattr(assembler, "_ASSEMBLER", ("absent", "absent"))
        with pytest.raises(pg.Error, match="pip install"):
            tool(gpu="T4")


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda: roofline(gpu=["T4", "A100"]), "for one GPU"),
        (lambda: pg.estimate(LAUNCH, *ARRAYS, gpu=["T4", "A100"]), "for one GPU"),
        (lambda: pg.roofline(estimate_of("L2"), estimate_of("L2", gpu="T4")), 'gpu="A100"'),
        (lambda: pg.roofline(estimate_of("L2"), MEASURED), "both estimates and measurements"),
        (lambda: pg.roofline(MEASURED, gpu="A100"), "none of these times is an estimate"),
        (lambda: pg.roofline(estimate_of("L2"), remeasure=True), "published figures"),
    ],
)
def test_a_request_with_no_one_answer_is_refused(call, expected):
    with pytest.raises(pg.Error, match=expected):
        call()
