"""Writes the students' notebook from the catalog, so that each statement is kept in one place.

python -m playground.course.puzzles.workbook notebooks/puzzles.ipynb
"""

from __future__ import annotations

import argparse
import inspect
from collections.abc import Iterator

import nbformat
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from playground.course.lessons import METADATA
from playground.course.puzzles.catalog import CHAPTERS
from playground.course.puzzles.puzzle import Puzzle

_INTRODUCTION = """\
# Puzzles

{count} small kernels to write or mend, from a first store to matrix products and tiles.
You need no GPU. Each puzzle's cell runs on its own, so start wherever you like.

Edit a puzzle's cell and press **Shift+Enter**. The checker launches your kernel in the simulator on
fresh random inputs of awkward sizes, and shows the first thing that goes wrong.
To pass, a kernel must:

- write the right value to every element of its outputs, which start full of junk;
- leave its inputs unchanged, unless the puzzle says otherwise;
- have no race, read nothing unwritten, and stay inside its arrays;
- keep to the puzzle's budget, if it has one. A load that you write twice counts twice,
  so keep the value in a variable.

| To | Run |
|---|---|
| Get one more hint | `pg.puzzles.hint("mirror")` |
| Repeat a failure, with the seed that it shows | `pg.puzzles.check(mirror, seed=123)` |
| Look inside a thread | `print(...)` in the kernel, under an `if` that picks the thread |
| Get a puzzle's first cell back | `pg.puzzles.get("mirror")` |

`@pg.kernel` makes one function a kernel, as `%%kernel` does in the lessons. The next cell is only
needed if you want to use `%%kernel` here too, such as to see a kernel's IR."""


def cells() -> Iterator[nbformat.NotebookNode]:
    chapters = {
        title: [each for each in vars(module).values() if isinstance(each, Puzzle)]
        for title, module in CHAPTERS.items()
    }
    count = sum(map(len, chapters.values()))
    yield new_markdown_cell(_INTRODUCTION.format(count=count), id="puzzles")
    yield new_code_cell("%load_ext playground", id="setup")
    number = 0
    for index, (title, puzzles) in enumerate(chapters.items(), 1):
        text = f"## {title}\n\n{inspect.getdoc(CHAPTERS[title])}"
        yield new_markdown_cell(text, id=f"chapter-{index}")
        for puzzle in puzzles:
            number += 1
            text = f"### {number}. `{puzzle.name}`\n\n{puzzle.statement}"
            yield new_markdown_cell(text, id=f"{puzzle.name}-text")
            yield new_code_cell(puzzle.cell, id=puzzle.name)


def main() -> None:
    parser = argparse.ArgumentParser(description="Write the notebook of puzzles, with no outputs.")
    parser.add_argument("path")
    notebook = new_notebook(cells=list(cells()), metadata=METADATA)
    nbformat.write(notebook, parser.parse_args().path)


if __name__ == "__main__":
    main()
