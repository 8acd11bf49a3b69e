"""A puzzle: a statement, a way to draw cases, and hints. Puzzles are found by name."""

from __future__ import annotations

import functools
import inspect
import numbers
import re
import secrets
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, overload

import numpy as np

from playground.course.puzzles.case import Case, PuzzleError, closest
from playground.course.puzzles.checker import Checker, needs_no_work
from playground.course.puzzles.report import Report, card
from playground.display import colours
from playground.runtime.kernel import Kernel

Draw = Callable[[np.random.Generator], Case]
_MAX_TRIALS = 100
# A starter is not parsed, since it may have blanks for the student to fill.
_FUNCTION = re.compile(r"^def +(\w+)", re.MULTILINE)
# `define` puts a teacher's puzzle in a variable of its name, which a kernel of that name would
# replace. So the kernel in such a puzzle's cell has this prefix.
_ANSWER_PREFIX = "my_"
_defined: dict[str, Puzzle] = {}


@dataclass(frozen=True, repr=False)
class Hints:
    """The hints given so far. The earlier ones stay, since a cell's new output replaces its old."""

    given: tuple[str, ...]
    total: int

    def _lines(self) -> list[str]:
        lines = [f"Hint {k} of {self.total}: {text}" for k, text in enumerate(self.given, 1)]
        return lines or ["This puzzle has no hints."]

    def __repr__(self) -> str:
        return "\n".join(self._lines())

    def _repr_html_(self) -> str:
        return card(colours.BLUE, self._lines())


class Puzzle:
    """Made by `define`. Print or display it for its statement and starter."""

    def __init__(
        self,
        draw: Draw,
        *,
        hints: Sequence[str] = (),
        starter: str | None = None,
        trials: int = 4,
        max_steps: int = 50_000,
    ) -> None:
        _require_draw(draw)
        self.name, self._draw = draw.__name__, draw
        self.statement = inspect.getdoc(draw) or ""
        if not isinstance(hints, list | tuple) or not all(isinstance(x, str) for x in hints):
            raise PuzzleError(f"`hints` is {hints!r}", 'give a list of strings: hints=["..."]')
        if not isinstance(starter, str | None):
            raise PuzzleError(f"`starter` is {starter!r}", "give a kernel's source, as a string")
        self.hints, self._hints_given = tuple(hints), 0
        self.trials = _require_int("trials", trials, 1, _MAX_TRIALS)
        self.max_steps = _require_int("max_steps", max_steps, 1)

        example = self._case(0, 0)
        if _contents(example) != _contents(self._case(0, 0)):
            raise PuzzleError(
                f"{self.name} gives different cases for one seed, so no failure can be repeated",
                "draw everything from `rng`, not from np.random or random",
            )
        self._parameters, self.is_tile = example.parameters, example.is_tile
        self.starter = _whole_starter(starter or "", self.name, self._parameters)
        self._case_with_work(0)

    def _case(self, seed: int, trial: int) -> Case:
        case = self._draw(np.random.default_rng([seed, trial]))
        if not isinstance(case, Case):
            raise PuzzleError(
                f"{self.name} returns a {type(case).__name__}, not a case",
                "end with `return pg.puzzles.Case(grid=..., block=..., inputs=..., outputs=...)`",
            )
        return case

    def _case_with_work(self, seed: int) -> Case:
        """The first of this seed's cases that a kernel cannot pass by doing nothing."""
        for trial in range(_MAX_TRIALS):
            if not needs_no_work(case := self._case(seed, trial)):
                return case
        raise PuzzleError(
            f"a kernel that does nothing, or stores only zeros, would solve {self.name}",
            "make the outputs differ from the inputs of the same name, and from 0, by more than "
            f"the tolerance of {case.tolerance}; compute them on a copy of the inputs",
        )

    def cases(self, seed: int) -> list[Case]:
        """The cases that `check` draws from this seed."""
        seed = _require_int("seed", seed, 0)
        cases = [self._case(seed, trial) for trial in range(self.trials)]
        if all(map(needs_no_work, cases)):
            cases[-1] = self._case_with_work(seed)
        for case in cases:
            if (case.parameters, case.is_tile) != (self._parameters, self.is_tile):
                raise PuzzleError(
                    f"the cases of {self.name} do not all fit one kernel: one is {case}",
                    "give every case the same names, and a block in all or in none",
                )
        return cases

    def check(self, kernel: Kernel, *, seed: int | None = None) -> Report:
        """Run `kernel` on fresh random cases. A fault in it is reported, and never raised."""
        _require_kernel(kernel)
        seed = secrets.randbelow(1_000_000) if seed is None else seed
        report = Checker(self.name, kernel, seed, self.max_steps).run(self.cases(seed))
        if report.case is None:
            return report
        launch = f"`{kernel.__name__}{report.case}`"
        if report.passed:
            return replace(report, _footer=f"The largest was {launch}.")
        footer = f"Launched as {launch}.\nTo repeat it, check with `seed={seed}`."
        if self._hints_given < len(self.hints):
            footer += f' For a hint, run `pg.puzzles.hint("{self.name}")`.'
        return replace(report, _footer=footer)

    def hint(self) -> Hints:
        """The hints given so far, and the next one."""
        self._hints_given = min(self._hints_given + 1, len(self.hints))
        return Hints(self.hints[: self._hints_given], len(self.hints))

    @property
    def cell(self) -> str:
        """A notebook cell to start from, which checks the kernel and needs no other cell."""
        decorator = "@pg.tile_kernel" if self.is_tile else "@pg.kernel"
        lines = self.starter.splitlines()
        start = next(k for k, line in enumerate(lines) if self.name in _FUNCTION.findall(line))
        in_catalog = self._draw.__module__.startswith(f"{__package__}.catalog.")
        kernel = self.name if in_catalog else _ANSWER_PREFIX + self.name
        lines[start] = _FUNCTION.sub(f"def {kernel}", lines[start])
        if start == 0 or not lines[start - 1].startswith("@"):
            lines.insert(start, decorator)
        code = "\n".join(lines)
        return f"import playground as pg\n\n\n{code}\n\n\npg.puzzles.check({kernel})"

    def __repr__(self) -> str:
        return f"Puzzle: {self.name}\n\n{self.statement}\n\n{self.cell}"

    def _repr_html_(self) -> str:
        paragraphs = self.statement.split("\n\n")
        return card(colours.BLUE, paragraphs, title=f"Puzzle: {self.name}", code=self.cell)


def _whole_starter(starter: str, name: str, parameters: Sequence[str]) -> str:
    """The starter, followed by an empty kernel if it has no function."""
    starter = textwrap.dedent(starter).strip()
    functions = _FUNCTION.findall(starter)
    if not functions:
        empty = f"def {name}({', '.join(parameters)}):\n    pass  # Your code here."
        return f"{starter}\n{empty}".strip()
    if name not in functions:
        raise PuzzleError(
            f"the starter of {name} defines {', '.join(functions)}, but no `{name}`",
            f"a kernel is checked against the puzzle of its name, so write `def {name}(...)`",
        )
    return starter


def _require_draw(draw: object) -> None:
    fix = "put @pg.puzzles.define above `def name(rng):`, in an ordinary cell"
    if not inspect.isfunction(draw) or not draw.__name__.isidentifier():
        raise PuzzleError(f"a puzzle is made from a named function, not {draw!r}", fix)
    try:
        inspect.signature(draw).bind(None)
    except TypeError:
        raise PuzzleError(
            f"{draw.__name__} must take one argument, a random generator", fix
        ) from None
    if not inspect.getdoc(draw):
        raise PuzzleError(
            f"{draw.__name__} has no statement", "give it a docstring that says what to compute"
        )


def _require_kernel(kernel: object) -> None:
    if isinstance(kernel, Puzzle):
        raise PuzzleError(
            f"check takes a kernel, but this is the puzzle {kernel.name} itself",
            f"pass the kernel that answers it, as in check({_ANSWER_PREFIX}{kernel.name})",
        )
    if not isinstance(kernel, Kernel):
        raise PuzzleError(
            f"check takes a kernel, not a {type(kernel).__name__}",
            "define it in a %%kernel cell or with @pg.kernel, and pass it with no grid",
        )


def _require_int(name: str, value: object, least: int, most: int | None = None) -> int:
    if isinstance(value, numbers.Integral) and least <= int(value) <= (most or int(value)):
        return int(value)
    allowed = f"from {least} to {most}" if most else f"{least} or more"
    raise PuzzleError(f"`{name}` is {value!r}", f"give a whole number, {allowed}")


def _contents(case: Case) -> list[object]:
    """A value that is equal for two cases with the same launch and the same data."""
    values = [*case.inputs.values(), *case.outputs.values()]
    return [repr(case), *(np.asarray(each).tobytes() for each in values)]


@overload
def define(draw: Draw, /, **options: object) -> Puzzle: ...
@overload
def define(**options: object) -> Callable[[Draw], Puzzle]: ...
def define(draw: Draw | None = None, /, **options: Any) -> Puzzle | Callable[[Draw], Puzzle]:
    """Make a puzzle of a function that takes a NumPy generator and returns a `Case`.

    The function's name is the puzzle's, and its docstring is the statement. It replaces any puzzle
    of that name. The kernel in its `cell` has `my_` in front, so it leaves your variable alone.

    hints: a list of strings, from the gentlest to the plainest.
    starter: the source of a kernel with the puzzle's name. By default it is an empty one.
    trials: how many cases a check draws.
    max_steps: the steps after which a thread counts as stuck in a loop.
    """
    known = list(inspect.signature(Puzzle).parameters)[1:]
    for name in options:
        if name not in known:
            fix = "give it to each Case" if name in Case.__annotations__ else closest(name, known)
            raise PuzzleError(f"`{name}` is not an option of a puzzle", fix)
    if draw is None:
        return functools.partial(define, **options)
    puzzle = Puzzle(draw, **options)
    _defined[puzzle.name] = puzzle
    return puzzle


def names() -> list[str]:
    """The names of the puzzles: the catalog's in order, and then your own."""
    return list(_defined)


def get(puzzle: str | Kernel | Puzzle) -> Puzzle:
    """The puzzle with this name, or with this kernel's name, which may have `my_` in front."""
    if isinstance(puzzle, Puzzle):
        return puzzle
    name = puzzle.__name__ if isinstance(puzzle, Kernel) else puzzle
    if isinstance(name, str) and name not in _defined:
        if answered := _defined.get(name.removeprefix(_ANSWER_PREFIX)):
            return answered
    if not isinstance(name, str) or name not in _defined:
        fix = closest(name, _defined, "pg.puzzles.names() lists them")
        if isinstance(puzzle, Kernel):
            fix = f'name the kernel after its puzzle, or use get("name").check({name}); {fix}'
        raise PuzzleError(f"no puzzle is named {name!r}", fix)
    return _defined[name]


def check(kernel: Kernel, *, seed: int | None = None) -> Report:
    """Check a kernel against the puzzle that it is named after. `seed` repeats a check."""
    _require_kernel(kernel)
    return get(kernel).check(kernel, seed=seed)


def hint(puzzle: str | Kernel | Puzzle) -> Hints:
    """The hints that a puzzle has given so far, and the next one."""
    return get(puzzle).hint()
