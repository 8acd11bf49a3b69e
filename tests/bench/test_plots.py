"""Each plot agrees with its result, names what it leaves out, and can be read."""

import io
import itertools
from dataclasses import replace

import matplotlib
import nbclient
import numpy as np
import pytest
from matplotlib.figure import Figure
from nbformat.v4 import new_code_cell, new_notebook
from PIL import Image

import playground as pg
from playground.bench.results import Work
from playground.bench.sweep import Sweep
from playground.bench.tuning import Tuning
from playground.display.labels import label, labels
from tests.bench import plot_cases
from tests.bench.plot_cases import CASES, VARIANTS, caption_of, failed, legend_of, timed


def texts_of(figure):
    """Every piece of text that is drawn."""
    found = list(figure.texts)
    for axes in figure.axes:
        found += [axes._left_title, *axes.texts]
        found += axes.get_legend().get_texts() if axes.get_legend() else []
        for axis in (axes.xaxis, axes.yaxis):
            low, high = sorted(axis.get_view_interval())
            ticks = zip(axis.get_majorticklocs(), axis.get_majorticklabels(), strict=True)
            found += [axis.label, *(text for place, text in ticks if low <= place <= high)]
    return [each for each in found if each.get_text()]


def assert_legible(figure):
    figure.draw_without_rendering()
    boxes = {each: each.get_window_extent() for each in texts_of(figure)}
    for text, box in boxes.items():
        assert figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max), text
    # The box of a sloping text is much larger than its letters.
    level = [each for each in boxes if each.get_rotation() % 90 == 0]
    for a, b in itertools.combinations(level, 2):
        assert not boxes[a].padded(-1).overlaps(boxes[b].padded(-1)), (a, b)
    for axes in figure.axes:
        assert axes.bbox.width > 3 * figure.dpi and axes.bbox.height > 0.5 * figure.dpi
        if axes.get_title("left").startswith("Roofline"):
            points = np.vstack([each.get_xydata() for each in axes.lines if each.get_zorder() == 3])
            pixels = axes.transData.transform(points)
            assert axes.bbox.count_contains(pixels) == len(points)
            assert not any(boxes[each].padded(4).count_contains(pixels) for each in axes.texts)


@pytest.mark.parametrize("name", CASES)
def test_no_text_is_cut_off_or_covered(name):
    assert_legible(CASES[name]().plot())


def test_the_users_style_does_not_spoil_a_plot():
    with matplotlib.rc_context({"font.size": 24, "text.color": "white"}):
        figure = CASES["heat map"]().plot()
        assert_legible(figure)
    assert figure.axes[0].get_legend().get_texts()[0].get_color() != "white"


def test_short_labels_keep_what_differs():
    short = labels(VARIANTS, 40)
    for text, (m, k) in zip(short, itertools.product((64, 128), (8, 16)), strict=True):
        assert len(text) <= 40 and text.startswith("matmul")
        assert f"BM={m}," in text and text.endswith(f"BK={k}")
    assert labels(["a" * 50, "a" * 50, "b\n c"], 7) == ["aaa…aaa #1", "aaa…aaa #2", "b c"]
    assert label("abcdefghij", 5) == "ab…ij"


@pytest.mark.parametrize("name", ["equal lines", "history of several", "roofline of a GPU"])
def test_a_legend_keeps_what_differs(name):
    entries = legend_of(CASES[name]().plot())
    assert ["BM=128" in each for each in entries] == [False, False, True, True]
    assert [each.endswith("BK=8") for each in entries] == [True, False, True, False]


def test_a_line_has_a_gap_at_a_failure_and_the_caption_names_it():
    figure = CASES["lines with holes"]().plot()
    np.testing.assert_allclose(figure.axes[0].lines[0].get_ydata(), [1e-3, np.nan, 3e-3])
    assert caption_of(figure) == (
        "Interrupted: these are the results so far. "
        "Not timed, because the result was wrong: sloppy (n=1); sloppy (n=2); sloppy (n=3). "
        "Not timed, because of an error: ours (n=2)."
    )


def test_a_rate_is_drawn_for_those_that_have_a_count():
    works = {"ours": Work(2e6, 8e6), "copy": Work(0, 8e6), "NumPy": Work()}
    result = Sweep(tuple(timed(name, 1e-3, work, n=1) for name, work in works.items()))
    figure = result.plot("FLOP/s")
    assert [list(line.get_ydata()) for line in figure.axes[0].lines] == [[2]]
    assert caption_of(figure).endswith("no flops were counted: copy (n=1); NumPy (n=1).")
    assert legend_of(result.plot("GB/s")) == ["ours", "copy"]
    assert len(legend_of(result.plot())) == 3 and not caption_of(result.plot())


def test_every_line_has_its_own_look_or_is_named():
    figure = CASES["60 lines"]().plot()
    looks = {(line.get_color(), line.get_marker()) for line in figure.axes[0].lines}
    assert len(looks) == len(legend_of(figure)) == 56
    assert caption_of(figure).endswith("holds 56 lines: k56; k57; k58; k59.")


def test_a_long_list_of_failures_ends_with_a_count():
    failures = [failed("k", n=n) for n in range(1, 1001)]
    text = caption_of(Sweep((timed("k", 1, n=0), *failures)).plot())
    assert text.endswith(f"; and {1000 - text.count('k (n=')} more.")


def test_zero_has_a_place_among_powers():
    (axes,) = CASES["lines from 0"]().plot().axes
    assert list(axes.lines[0].get_xdata()) == list(range(13))
    assert [each.get_text() for each in axes.get_xticklabels()[:3]] == ["0", "1", "4"]


def as_version_1(result):
    """Its files do not mark the finalists."""
    timings = [replace(t, role="candidate") if t.role == "finalist" else t for t in result.timings]
    return Tuning(tuple(timings))


@pytest.mark.parametrize(
    ("result", "x", "y"),
    [
        (plot_cases.slowed_before_the_final(), "BM", "BN"),
        (plot_cases.slowed_before_the_final(), "BK", "BM"),
        (as_version_1(plot_cases.slowed_before_the_final()), "BM", "BN"),
        (CASES["heat map of ties"](), "a", "b"),
        (CASES["wide heat map"](), "a", "b"),
    ],
)
def test_the_darkest_cell_of_the_picture_is_the_winner(result, x, y):
    figure = result.plot(x, y)
    grey = np.array(Image.open(io.BytesIO(figure._repr_png_()[0])).convert("L"))[::-1]
    (axes,), values = figure.axes, result._parameter_values()
    brightness = {}
    for (column, a), (row, b) in itertools.product(enumerate(values[x]), enumerate(values[y])):
        across, up = axes.transData.transform((column, row + 0.3)).astype(int)
        brightness[a, b] = grey[up, across]
    assert brightness.pop((result.best[x], result.best[y])) < min(brightness.values())
    assert all(f"{name}={value}" in legend_of(figure)[0] for name, value in result.best.items())


def test_the_heat_map_tells_of_the_final_round(tmp_path):
    plot_cases.slowed_before_the_final().to_json(tmp_path / "tuning.json")
    result = pg.load_results(tmp_path / "tuning.json")
    figure = result.plot()
    (axes,) = figure.axes
    assert legend_of(figure) == ["the winner: BM=64, BN=64, BK=8", "lost in the final round"]
    assert [each.get_linestyle() for each in axes.patches] == ["solid", "dashed", "dashed"]
    texts = {text.get_position(): text.get_text() for text in axes.texts}
    assert (texts[2, 2], texts[3, 1], texts[0, 0]) == ("1.5 ms", "1.4 ms*", "wrong")
    for part in ("* Not in the final round", "best candidate over BK", "(BM=16, BN=16, BK=16)"):
        assert part in caption_of(figure)
    assert "final round of 4" in repr(result)
    with pytest.raises(pg.LaunchError, match="both `BM`"):
        result.plot("BM", "BM")


def test_an_interrupted_heat_map_says_why_a_cell_is_blank():
    result = plot_cases.tuning(lambda a, b: a + b, interrupted=True, a=[1, 2], b=[1, 2, 3])
    assert caption_of(result.plot()) == (
        "A blank cell has no timing. Interrupted: these are the results so far."
    )


def test_a_history_shows_the_gains_of_its_text():
    result = CASES["history"]()
    (axes,) = result.plot().axes
    assert list(axes.lines[0].get_ydata()) == pytest.approx([1, 2, 1.6, 4])
    assert [each.get_text() for each in axes.texts] == ["4 ms", "2 ms", "2.5 ms", "1 ms"]
    assert "2.5 ms, 1.60x" in repr(result)


def test_a_breakdown_names_the_calls_that_have_no_bar():
    call = "onednn_verbose,primitive,{},cpu,eltwise,jit,forward,data_f32::blocked:a::f0,,,8,1\n"
    figure = pg.verbose.parse(call.format("exec") + call.format("create")).breakdown().plot()
    assert isinstance(figure, Figure)
    assert caption_of(figure) == "Other events, not counted: 1 create."


def test_each_plot_is_one_picture_in_a_new_kernel(tmp_path, monkeypatch, pytestconfig):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    names = "breakdown", "bars", "lines", "heat map", "history", "roofline"
    sources = [
        "import sys\nfrom tests.bench.plot_cases import CASES",
        *(f"CASES[{name!r}]().plot()" for name in names),
        "assert 'matplotlib.pyplot' not in sys.modules\n%matplotlib inline",
        "CASES['breakdown']().plot()",
    ]
    notebook = new_notebook(cells=[new_code_cell(each) for each in sources])
    nbclient.execute(notebook, cwd=str(pytestconfig.rootpath))
    pictures = [["image/png" in each.data for each in cell.outputs] for cell in notebook.cells]
    assert pictures == [[], *[[True]] * len(names), [], [True]]
