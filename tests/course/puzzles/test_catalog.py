"""Each puzzle passes right answers, and fails each likely mistake with a true reason and advice."""

import inspect
import json
import runpy

import nbformat
import pytest

import playground as pg
from playground import assets
from playground.course import lessons
from playground.course.puzzles import workbook
from tests.course.puzzles.attempts import MISTAKES, OTHER_ANSWERS, STARTER

SOLUTIONS = runpy.run_path(pg.puzzles.solutions_path())
NAMES = [cell.id for cell in workbook.cells() if cell.source.startswith("import")]
NOTEBOOK = assets.folder("notebooks") / "puzzles.ipynb"


def kernel_of(name, attempt, folder):
    puzzle = pg.puzzles.get(name)
    source = attempt or puzzle.starter
    if isinstance(attempt, tuple):
        source = inspect.getsource(SOLUTIONS[name].__wrapped__).partition("\n")[2]
        for old, new in zip(attempt[::2], attempt[1::2], strict=True):
            assert source.count(old) == 1
            source = source.replace(old, new)
    path = folder / f"{name}.py"
    path.write_text(source)
    function = runpy.run_path(path, SOLUTIONS)[name]
    return pg.tile_kernel(function) if puzzle.is_tile else pg.kernel(function)


@pytest.mark.parametrize("name", NAMES)
def test_the_solution_passes(name):
    report = pg.puzzles.check(SOLUTIONS[name], seed=1)
    assert report, report


@pytest.mark.parametrize(("name", "attempt"), OTHER_ANSWERS, ids=[x[0] for x in OTHER_ANSWERS])
def test_another_right_answer_passes(name, attempt, tmp_path):
    report = pg.puzzles.check(kernel_of(name, attempt, tmp_path), seed=3)
    assert report, report


@pytest.mark.parametrize(
    ("name", "attempt", "reason", "words"),
    [
        pytest.param(name, *row, id=f"{name}-{row[1]}")
        for name in MISTAKES
        for row in MISTAKES[name]
    ],
)
def test_a_likely_mistake_fails(name, attempt, reason, words, tmp_path):
    report = pg.puzzles.check(kernel_of(name, attempt, tmp_path), seed=2)
    assert report.reason == reason and words in str(report), report
    assert "Not yet" in report._repr_html_()


def test_every_puzzle_has_hints_mistakes_and_sizes_that_vary():
    assert len(NAMES) >= 24 and pg.puzzles.names()[: len(NAMES)] == NAMES
    for puzzle in map(pg.puzzles.get, NAMES):
        attempts = [attempt for attempt, *_ in MISTAKES[puzzle.name]]
        assert len(puzzle.hints) >= 2 and len(attempts) >= 2
        assert puzzle.statement.startswith("Mend") == (STARTER in attempts)
        assert len({repr(case) for case in puzzle.cases(0)}) > 1


def test_the_notebook_matches_the_catalog():
    """If not, run: python -m playground.course.puzzles.workbook notebooks/puzzles.ipynb"""
    saved = json.loads(NOTEBOOK.read_text())["cells"]
    found = [(cell["cell_type"], "".join(cell["source"])) for cell in saved]
    assert found == [(cell.cell_type, cell.source) for cell in workbook.cells()]


def test_each_puzzles_cell_runs_with_no_other_and_its_verdict_can_be_saved(tmp_path):
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    cells = [cell for cell in notebook.cells if cell.id in NAMES]
    notebook.cells = []
    for cell in cells:
        notebook.cells += [nbformat.v4.new_code_cell("globals().pop('pg', None);"), cell]
    nbformat.write(notebook, tmp_path / "puzzles.ipynb")
    cells = lessons.execute(tmp_path / "puzzles.ipynb").cells[1::2]
    for name, cell in zip(NAMES, cells, strict=True):
        output, *pictures = cell.outputs
        assert all("image/png" in each.data for each in pictures)
        verdict = "Not yet" if pg.puzzles.get(name).statement.startswith("Mend") else "Not started"
        assert output.data["text/plain"].startswith(f"{verdict}: {name}.")
        assert f"{verdict}: {name}." in output.data["text/html"]
        assert "<script" not in output.data["text/html"]
