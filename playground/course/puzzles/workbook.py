"""Writes the students' notebook from the catalog, so that each statement is kept in one place.

python -m playground.course.puzzles.workbook notebooks/puzzles.ipynb
"""

from __future__ import annotations

import argparse
import inspect
from collections.abc import Iterator

import nbformat

from playground.course.lessons import METADATA
from playground.course.puzzles.catalog import CHAPTERS
from playground.course.puzzles.puzzle import Puzzle

_INTRODUCTION = """\
# Puzzles

{count} small kernels to write or mend, from a first store to matrix products and tiles.
You need no GPU.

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
| Get a puzzle's first cell back | `pg.puzzles.get("mirror")` |"""


def cells() -> Iterator[tuple[str, str, str]]:
    """The id, type and source of each cell."""
    chapters = {
        title: [each for each in vars(module).values() if isinstance(each, Puzzle)]
        for title, module in CHAPTERS.items()
    }
    yield "puzzles", "markdown", _INTRODUCTION.format(count=sum(map(len, chapters.values())))
    yield "setup", "code", "%load_ext playground"
    number = 0
    for index, (title, puzzles) in enumerate(chapters.items(), 1):
        yield f"chapter-{index}", "markdown", f"## {title}\n\n{inspect.getdoc(CHAPTERS[title])}"
        for puzzle in puzzles:
            number += 1
            text = f"### {number}. `{puzzle.name}`\n\n{puzzle.statement}"
            yield f"{puzzle.name}-text", "markdown", text
            yield puzzle.name, "code", puzzle.cell


def main() -> None:
    parser = argparse.ArgumentParser(description="Write the notebook of puzzles, with no outputs.")
    parser.add_argument("path")
    notebook = nbformat.v4.new_notebook(metadata=METADATA)
    for name, kind, source in cells():
        if kind == "code":
            notebook.cells.append(nbformat.v4.new_code_cell(source, id=name))
        else:
            notebook.cells.append(nbformat.v4.new_markdown_cell(source, id=name))
    nbformat.write(notebook, parser.parse_args().path)


if __name__ == "__main__":
    main()
