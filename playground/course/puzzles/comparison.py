"""Compares an array with what it should hold, and shows the difference in words or a picture."""

from __future__ import annotations

import itertools

import numpy as np

from playground.course.puzzles.case import Array
from playground.display.templating import render
from playground.language.arithmetic import cdiv

# The state of an element. Where one cell of the map stands for several, the highest shows.
_RIGHT, _UNWRITTEN, _WRONG = range(3)
_MARKS = ".?X"  # The character for each state.
_LINE = 64  # A vector's map wraps after two warps.
_WINDOW_ROWS, _WINDOW_COLUMNS, _WINDOW_LENGTH = 4, 5, 8


def agree(got: Array, expected: Array, tolerance: float) -> Array:
    """Which elements are equal, or for floats within the tolerance. A NaN agrees with a NaN.

    Where all the answers are small, the tolerance shrinks with them, or else 0 would pass for each.
    """
    if expected.dtype.kind in "biu":
        return np.asarray(got == expected)
    got, expected = got.astype(float), expected.astype(float)
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    scale = largest if 0 < largest < 1 else 1
    with np.errstate(all="ignore"):
        close = np.isclose(got, expected, rtol=tolerance, atol=tolerance * scale, equal_nan=True)
    return np.asarray(close)


class Comparison:
    """`got` is what the array held after the launch, and `skipped` marks what no thread wrote."""

    def __init__(
        self, name: str, skipped: Array, got: Array, expected: Array, tolerance: float
    ) -> None:
        self.name, self.got, self.expected = name, got, expected
        bad = ~agree(got, expected, tolerance)
        self.unwritten = bad & skipped
        self.wrong = bad & ~self.unwritten
        self._states = np.select([self.wrong, self.unwritten], [_WRONG, _UNWRITTEN], _RIGHT)
        # The first wrong element, or failing that the first unwritten one.
        self.first = tuple(map(int, np.unravel_index(self._states.argmax(), got.shape)))

    @property
    def differs(self) -> bool:
        return bool(self._states.any())

    def element(self) -> str:
        """The first faulty element, written as code."""
        return f"`{self.name}[{', '.join(map(str, self.first))}]`"

    def values(self) -> tuple[str, str]:
        """The first fault's value and the right one, with enough digits to tell them apart."""
        for digits in (5, 9, 17):
            got, expected = (_number(x[self.first], digits) for x in (self.got, self.expected))
            if got != expected:
                break
        return got, expected

    def _map(self, most_rows: int, most_columns: int) -> tuple[Array, str]:
        """The states as a small grid, and its caption. Cells past the end of a vector are -1."""
        states, shape, scale = self._states, self._states.shape, ""
        if states.ndim == 1:
            each = cdiv(len(states), most_rows * _LINE)
            line = _pooled(states[np.newaxis], 1, each)[0]
            width = min(_LINE, len(line))
            grid = np.pad(line, (0, -len(line) % width), constant_values=-1).reshape(-1, width)
            if len(grid) > 1:
                scale = f", {width * each} elements to a row"
            if each > 1:
                scale += f" and {each} to a cell"
        else:
            states = states.reshape(-1, shape[-1])
            down, across = cdiv(len(states), most_rows), cdiv(shape[-1], most_columns)
            grid = _pooled(states, down, across)
            if down * across > 1:
                scale = f", {down} by {across} elements to a cell"
        return grid, f"All of {self.name}{list(shape)}{scale}"

    def _windows(self) -> list[list[list[tuple[str, int]]]]:
        """Tables of the values around the first fault. A cell is its text and its state."""
        *outer, column = self.first
        columns = _around(column, self.got.shape[-1], _WINDOW_COLUMNS if outer else _WINDOW_LENGTH)

        def row(label: str, array: Array, index: tuple[int, ...]) -> list[tuple[str, int]]:
            cells = [(label, _RIGHT)]
            for place in ((*index, each) for each in columns):
                state = int(self._states[place]) if array is self.got else _RIGHT
                cells.append(("?" if state == _UNWRITTEN else _number(array[place], 5), state))
            return cells

        def heading(label: str) -> list[tuple[str, int]]:
            return [(str(each), _RIGHT) for each in (label, *columns)]

        sides = {"expected": self.expected, "got": self.got}
        if not outer:
            return [[heading("index"), *(row(label, array, ()) for label, array in sides.items())]]
        rows = [(*outer[:-1], k) for k in _around(outer[-1], self.got.shape[-2], _WINDOW_ROWS)]
        return [
            [heading(label), *(row(", ".join(map(str, index)), array, index) for index in rows)]
            for label, array in sides.items()
        ]

    def _legend(self) -> list[tuple[int, str]]:
        words = ("right", "not written", "wrong")
        counts = np.bincount(self._states.ravel(), minlength=3)
        return [(state, f"{counts[state]:,} {words[state]}") for state in range(3) if counts[state]]

    def __repr__(self) -> str:
        grid, caption = self._map(12, 72)
        legend = ", ".join(f"{words} ({_MARKS[state]})" for state, words in self._legend())
        lines = [f"{caption}: {legend}"]
        lines += ["  " + "".join(_MARKS[state] for state in row if state >= 0) for row in grid]
        rows = itertools.chain.from_iterable(self._windows())
        texts = [[text + ("X" if state == _WRONG else " ") for text, state in row] for row in rows]
        width = max(len(text) for row in texts for text in row)
        lines += [" ".join(text.rjust(width) for text in row).rstrip() for row in texts]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        grid, caption = self._map(16, _LINE)
        return render(
            "course/puzzles/templates/comparison.html",
            caption=caption,
            legend=self._legend(),
            marks=_MARKS,
            runs=[_runs(row) for row in grid.tolist()],
            windows=self._windows(),
        )


def _number(value: np.generic, digits: int) -> str:
    item = value.item()
    return str(item) if isinstance(item, int) else f"{item:.{digits}g}"


def _around(index: int, size: int, count: int) -> range:
    start = max(0, min(index - count // 3, size - count))
    return range(start, min(size, start + count))


def _pooled(states: Array, down: int, across: int) -> Array:
    """The highest state in each block of `down` by `across` elements."""
    rows = np.maximum.reduceat(states, np.arange(0, states.shape[0], down), axis=0)
    return np.maximum.reduceat(rows, np.arange(0, states.shape[1], across), axis=1)


def _runs(row: list[int]) -> list[tuple[int, int]]:
    """The state and the length of each run of equal cells in a row of the map."""
    return [(state, len(list(run))) for state, run in itertools.groupby(row) if state >= 0]
