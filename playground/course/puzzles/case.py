"""One trial of a puzzle: a launch, its arguments, the right answer and the budgets."""

from __future__ import annotations

import difflib
import keyword
import numbers
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from playground import dtypes
from playground.bench.profile.counts import Counts
from playground.errors import Error, LaunchError
from playground.runtime import geometry

Array = NDArray[Any]
_COUNTS = ("sectors", "global_bytes", *(each.name for each in fields(Counts)))
# A check simulates every thread of every case twice, and should answer in seconds.
MAX_ELEMENTS = MAX_THREADS = 1 << 20


class PuzzleError(Error):
    """A puzzle is defined or called wrongly. A fault in a kernel gives a Report instead."""


def ragged(rng: np.random.Generator, step: int, low: int, high: int) -> int:
    """A size from `low` to `high` that is no multiple of `step`, so the last piece is partial."""
    if step < 2 or low > high or (low == high and low % step == 0):
        raise PuzzleError(
            f"no size from {low} to {high} leaves a remainder when divided by {step}",
            "the order is ragged(rng, step, low, high)",
        )
    while (size := int(rng.integers(low, high + 1))) % step == 0:
        pass
    return size


def closest(word: object, known: Iterable[str], otherwise: str = "") -> str:
    """The fix for a misspelt name: the nearest known name, or `otherwise`, or all known names."""
    choices = list(known)
    if near := difflib.get_close_matches(str(word), choices, 1):
        return f"did you mean `{near[0]}`?"
    return otherwise or f"use one of {', '.join(choices)}"


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Case:
    """One launch, and what must be true after it. The kernel gets its arguments by name.

    grid, block: as in `k[grid, block]`. Leave out `block` to ask for a tile kernel.
    inputs: NumPy arrays and numbers. An array must stay unchanged, unless it is an output too.
    outputs: what each array must hold afterwards. One that is not an input starts full of junk.
    budget: the most that each count of `pg.profile` may reach.
    tolerance: a float passes within `tolerance * (1 + abs(expected))`. If all of an array's answers
        are smaller than 1, the largest takes the place of that 1. Integers must be exact.
    """

    grid: int | tuple[int, ...]
    block: int | tuple[int, ...] | None = None
    inputs: Mapping[str, Any] = field(default_factory=dict)
    outputs: Mapping[str, Array]
    budget: Mapping[str, int] = field(default_factory=dict)
    tolerance: float = 1e-4

    def __post_init__(self) -> None:
        for what in ("inputs", "outputs", "budget"):
            if not isinstance(given := getattr(self, what), Mapping):
                raise PuzzleError(
                    f"a case's `{what}` must be a dict, not a {type(given).__name__}",
                    f"name each entry, as in {what}=dict(name=value)",
                )
        if not self.outputs:
            raise PuzzleError("a case has no outputs", "give outputs=dict(out=the_right_answer)")
        for name, value in self.inputs.items():
            _require_argument("input", name, value)
        for name, value in self.outputs.items():
            _require_argument("output", name, value)
            _require_alike(name, self.inputs.get(name, value), value)
        for name, limit in self.budget.items():
            if name not in _COUNTS:
                raise PuzzleError(f"`{name}` is not a count of pg.profile", closest(name, _COUNTS))
            _require_amount(f"the budget for `{name}`", limit)
        _require_amount("the tolerance", self.tolerance)
        self._require_launch()

    def _require_launch(self) -> None:
        try:
            grid, block = geometry.parse("k", (self.grid, 1 if self.block is None else self.block))
        except LaunchError as error:
            raise PuzzleError(error.message, error.fix) from None
        threads = np.prod([*grid, *block], dtype=object)
        if not 0 < threads <= MAX_THREADS:
            raise PuzzleError(
                f"a case launches {threads:,} threads, and it can have 1 to {MAX_THREADS:,}",
                "count blocks with pg.cdiv(n, threads), and keep the sizes small",
            )

    @property
    def parameters(self) -> tuple[str, ...]:
        return tuple({**self.inputs, **self.outputs})

    @property
    def is_tile(self) -> bool:
        return self.block is None

    def __repr__(self) -> str:
        """The launch, such as `[3, 128](x: f32[300], limit=2, out: f32[300])`."""
        arguments = [
            f"{name}: {dtypes.find_dtype(value.dtype)}{list(value.shape)}"
            if isinstance(value, np.ndarray)
            else f"{name}={value!s}"
            for name, value in {**self.inputs, **self.outputs}.items()
        ]
        shape = [np.array(each).tolist() for each in (self.grid, self.block) if each is not None]
        launch = ", ".join(str(tuple(each) if isinstance(each, list) else each) for each in shape)
        return f"[{launch}]({', '.join(arguments)})"


def _require_argument(role: str, name: object, value: object) -> None:
    if not isinstance(name, str) or not name.isidentifier() or keyword.iskeyword(name):
        raise PuzzleError(f"the {role} {name!r} cannot name a parameter", "use a Python name")
    if role == "input" and isinstance(value, numbers.Real | np.bool_):
        return
    if not isinstance(value, np.ndarray) or value.ndim == 0:
        raise PuzzleError(
            f"the {role} `{name}` is a {type(value).__name__}, not an array with at least one axis",
            "make it one, as with np.array([1, 2]) or np.array([total])",
        )
    if dtypes.find_dtype(value.dtype) is None:
        raise PuzzleError(
            f"the {role} `{name}` has the dtype {value.dtype}, which kernels lack",
            "convert it, as with .astype(np.float32)",
        )
    if value.size > MAX_ELEMENTS or (role == "output" and value.size == 0):
        raise PuzzleError(
            f"the {role} `{name}` has {value.size:,} elements",
            f"give it 1 to {MAX_ELEMENTS:,}",
        )


def _require_alike(name: str, before: object, after: Array) -> None:
    given = np.asarray(before)
    if (given.dtype, given.shape) != (after.dtype, after.shape):
        raise PuzzleError(
            f"`{name}` is {given.dtype}{list(given.shape)} as an input, but "
            f"{after.dtype}{list(after.shape)} as an output",
            "an array that is changed in place keeps its dtype and shape",
        )


def _require_amount(what: str, value: object) -> None:
    if not isinstance(value, numbers.Real) or not float(value) >= 0:
        raise PuzzleError(f"{what} is {value!r}", "give a number, 0 or more")
