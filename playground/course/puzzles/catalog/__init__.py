"""The puzzles that ship with the package, in chapters."""

# Importing a chapter defines its puzzles, so these imports set the order of `pg.puzzles.names()`.
# isort: off
from playground.course.puzzles.catalog import threads, sectors, sharing, barriers
from playground.course.puzzles.catalog import reductions, atomics, products, tiles

# The chapters by title. A chapter's docstring is its introduction in the notebook.
CHAPTERS = {
    "Threads and grids": threads,
    "Global memory": sectors,
    "Shared memory": sharing,
    "Barriers": barriers,
    "Reductions, shuffles and scans": reductions,
    "Atomics": atomics,
    "Matrix products": products,
    "Tiles": tiles,
}
