"""`pg.puzzles`: small kernels to write, and a checker that runs them in the simulator.

Nothing here imports IPython, so a script can mark a class's work. docs/puzzles.md is the manual.

    case.py        one random trial of a puzzle: a launch, its right answer and its budgets
    puzzle.py      a puzzle, its hints, and the table of puzzles by name
    checker.py     runs a kernel on several cases, and finds its first fault
    comparison.py  compares an array with what it should hold, in words and as a picture
    budgets.py     compares a profile's counts with their limits
    report.py      the verdict
    catalog/       the puzzles that ship with the package, with a file for each chapter
    workbook.py    writes notebooks/puzzles.ipynb from the catalog
"""

from __future__ import annotations

from pathlib import Path

from playground import assets
from playground.course.puzzles import catalog as catalog  # Importing it defines its puzzles.
from playground.course.puzzles.case import Case, PuzzleError, ragged
from playground.course.puzzles.puzzle import Puzzle, check, define, get, hint, names
from playground.course.puzzles.report import Report

__all__ = [
    "Case",
    "Puzzle",
    "PuzzleError",
    "Report",
    "check",
    "define",
    "get",
    "hint",
    "names",
    "ragged",
    "solutions_path",
]


def solutions_path() -> Path:
    """For teachers: the Python file that has a solution to each puzzle in the catalog."""
    return assets.folder("notebooks") / "teachers" / "puzzle_solutions.py"
