"""Each puzzle passes its solution, and fails a plausible mistake for the reason that it teaches."""

import inspect
import json
import runpy

import pytest

import playground as pg
from playground import assets
from playground.course import lessons
from playground.course.puzzles import workbook

SOLUTIONS = runpy.run_path(pg.puzzles.solutions_path())
NAMES = [cell.id for cell in workbook.cells() if cell.source.startswith("%%kernel")]
STARTER = None

NAIVE_TURN = """
def quick_turn(image, out):
    col, row = pg.global_id(0), pg.global_id(1)
    if row < image.shape[0] and col < image.shape[1]:
        out[image.shape[1] - 1 - col, row] = image[row, col]
"""
ONE_THREAD_SPREAD = """
def spread(x, out):
    s = pg.shared(256)
    s[pg.thread_id()] = x[min(pg.global_id(), len(x) - 1)]
    pg.barrier()
    if pg.thread_id() == 0:
        low = high = s[0]
        for value in s:
            low, high = min(low, value), max(high, value)
        out[pg.block_id()] = high - low
"""
SCAN_IN_SHARED = """
def balance(payments, out):
    row, t = pg.block_id(), pg.thread_id()
    s = pg.shared(256, pg.i32)
    s[t] = payments[row, t] if t < payments.shape[1] else 0
    for step in range(8):
        pg.barrier()
        earlier = s[t - (1 << step)] if t >= 1 << step else 0
        pg.barrier()
        s[t] += earlier
    if t < payments.shape[1]:
        out[row, t] = s[t]
"""
# The puzzle, the reason, words of the report, and the mistake: an edit to the solution, a whole
# kernel, or the starter of a puzzle that is there to be mended.
MISTAKES = [
    ("odd_numbers", "wrong", "`out[0]` is -1, and should be 1", ("+ 1", "- 1")),
    ("fahrenheit", "unwritten", "No thread writes", ("global_id", "thread_id")),
    ("mirror", "bounds", "out of bounds for x", ("i < len(x)", "i <= len(x)")),
    ("gaps", "bounds", "index -1", STARTER),
    ("quarter_turn", "wrong", "expected", ("cols - 1 - col", "col")),
    ("clip", "race", "different blocks", ("pg.grid_dim() * ", "")),
    ("crossfade", "budget", "Too many sectors", STARTER),
    ("negative", "budget", "Too many sectors", STARTER),
    (
        "mono",
        "budget",
        "the stride is 8 bytes",
        ("pg.load_vector(sound, (i, 0), 2)", "sound[i, 0], sound[i, 1]"),
    ),
    ("palette", "uninitialized", "table[", ("table[t] =", "if i < len(codes): table[t] =")),
    ("palette", "budget", "scattered", ("table[codes[i]]", "colours[codes[i]]")),
    ("smooth", "uninitialized", "s[128]", ("range(t, 132,", "range(t, 128,")),
    ("life", "wrong", "should be", ("0 <= row < rows and 0", "0 < row < rows and 0")),
    ("quick_turn", "budget", "32-way bank conflict", ("(32, 33)", "(32, 32)")),
    ("quick_turn", "budget", "Too many sectors", NAIVE_TURN),
    ("landslide", "budget", "in landslide (landslide.py, line 8)", STARTER),
    ("standings", "race", "race on everyone", STARTER),
    ("rebase", "barrier", "barrier", STARTER),
    ("cooling_ring", "race", "race on ring", STARTER),
    ("cooling_ring", "budget", "Too many barriers", ("/ 3", "/ 3; pg.barrier()")),
    (
        "spread",
        "wrong",
        "should be",
        ("x[min(pg.global_id(), len(x) - 1)]", "x[i] if (i := pg.global_id()) < len(x) else 0.0"),
    ),
    ("spread", "budget", "Too many shared wavefronts", ONE_THREAD_SPREAD),
    ("lengths", "barrier", "shuffle", ("total += pg", "if lane < n: total += pg")),
    ("rainy_days", "wrong", "should be", ("rain[i] > 0", "rain[i] >= 0")),
    ("personal_best", "wrong", "`out[0, 16]`", (", 8, 16)", ", 8)")),
    ("balance", "wrong", "`out[0, 0]`", ("lane >= n", "lane >= 0")),
    ("balance", "budget", "Too many barriers", SCAN_IN_SHARED),
    ("league", "race", "race on totals", STARTER),
    ("letters", "uninitialized", "own[", ("own[t] = 0", "pass")),
    ("letters", "budget", "global atomic bytes", ("add(own,", "add(counts,")),
    ("first_alarm", "budget", "Too many atomics", (" and earlier == 0", "")),
    ("product", "wrong", "held before, which is junk", ("col] = total", "col] += total")),
    ("product_shared", "race", "_tile", ("pg.barrier()  #", "#")),
    (
        "product_registers",
        "budget",
        "Too many shared load bytes",
        ("left[i] * right[j]", "a_tile[y + 16 * i, k] * b_tile[k, x + 16 * j]"),
    ),
    ("dead_zone", "unwritten", "starting at `out[128]`", ("block_id()", "block_id() * 128")),
    ("warmest", "wrong", "is 0, and should be -", STARTER),
    ("distances", "wrong", "should be", ("pg.cdiv(p.shape[1], 16)", "p.shape[1] // 16")),
]


def mistaken(name, mistake, folder):
    puzzle = pg.puzzles.get(name)
    source = mistake or puzzle.starter
    if isinstance(mistake, tuple):
        source = inspect.getsource(SOLUTIONS[name].__wrapped__).partition("\n")[2]
        assert source.count(mistake[0]) == 1
        source = source.replace(*mistake)
    path = folder / f"{name}.py"
    path.write_text(source)
    function = runpy.run_path(path, SOLUTIONS)[name]
    return pg.tile_kernel(function) if puzzle.is_tile else pg.kernel(function)


@pytest.mark.parametrize("name", NAMES)
def test_the_solution_passes(name):
    report = pg.puzzles.check(SOLUTIONS[name], seed=1)
    assert report, report


@pytest.mark.parametrize(
    ("name", "reason", "words", "mistake"), MISTAKES, ids=[f"{x[0]}-{x[1]}" for x in MISTAKES]
)
def test_a_plausible_mistake_fails(name, reason, words, mistake, tmp_path):
    report = pg.puzzles.check(mistaken(name, mistake, tmp_path), seed=2)
    assert report.reason == reason and words in str(report), report
    assert "Not yet" in report._repr_html_()


def test_every_puzzle_has_hints_a_mistake_and_sizes_that_vary():
    assert len(NAMES) >= 24 and pg.puzzles.names()[: len(NAMES)] == NAMES
    assert {each[0] for each in MISTAKES} == set(NAMES)
    broken = {name for name, *_, mistake in MISTAKES if mistake is STARTER}
    for puzzle in map(pg.puzzles.get, NAMES):
        assert len(puzzle.hints) >= 2
        assert puzzle.statement.startswith("Mend") == (puzzle.name in broken)
        assert len({repr(case) for case in puzzle.cases(0)}) > 1


def test_the_notebook_matches_the_catalog():
    """If not, run: python -m playground.course.puzzles.workbook notebooks/puzzles.ipynb"""
    saved = json.loads((assets.folder("notebooks") / "puzzles.ipynb").read_text())["cells"]
    found = [(cell["cell_type"], "".join(cell["source"])) for cell in saved]
    assert found == [(cell.cell_type, cell.source) for cell in workbook.cells()]


def test_the_notebook_runs_unsolved_and_each_verdict_can_be_saved():
    notebook = lessons.execute(assets.folder("notebooks") / "puzzles.ipynb")
    cells = [cell for cell in notebook.cells if cell.source.startswith("%%kernel")]
    for name, cell in zip(NAMES, cells, strict=True):
        (output,) = cell.outputs
        verdict = "Not yet" if pg.puzzles.get(name).statement.startswith("Mend") else "Not started"
        assert output.data["text/plain"].startswith(f"{verdict}: {name}.")
        assert f"{verdict}: {name}." in output.data["text/html"]
        assert "<script" not in output.data["text/html"]
