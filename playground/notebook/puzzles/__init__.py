"""Holds only the command `python -m playground.notebook.puzzles.workbook`."""
