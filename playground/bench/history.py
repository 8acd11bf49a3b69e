"""`pg.history`: the timing of each version of a kernel that `pg.bench` has seen."""

from __future__ import annotations

import difflib
import textwrap
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from playground.bench.candidates import Candidate, name_of
from playground.bench.configurations import tunable_options
from playground.bench.counting import Launched
from playground.bench.report import Listing, Table
from playground.bench.results import Timing, as_keywords, plain
from playground.display.text import duration, plural
from playground.errors import LaunchError
from playground.language.generics import Const
from playground.runtime.kernel import Launch

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class _Problem(NamedTuple):
    """What a kernel was timed on."""

    hardware: str
    targets: frozenset[str]
    arrays: str  # Their dtypes and shapes.
    scalars: dict[str, object]  # By name. Compile-time arguments are part of a version instead.

    def matches(self, other: _Problem) -> bool:
        """Whether their times compare. A scalar that only one of them takes does not matter."""
        shared = self.scalars.keys() & other.scalars.keys()
        if any(self.scalars[name] != other.scalars[name] for name in shared):
            return False
        return self._replace(scalars={}) == other._replace(scalars={})


class _Entry(NamedTuple):
    names: set[str]  # What was timed, and the kernels that it launched.
    problem: _Problem
    code: int  # A hash of the IR, which also changes with the globals that the kernel reads.
    timing: Timing


_entries: deque[_Entry] = deque(maxlen=1000)


def record(candidate: Candidate, timing: Timing) -> None:
    """Adds a timing to the history. It replaces the last one, if that was of the same version."""
    if not (launches := candidate.launches):
        return
    texts = (text for each in launches for text in each.trace.sources.functions.values())
    source = "\n\n".join(dict.fromkeys(textwrap.dedent("\n".join(text.lines)) for text in texts))
    arrays = ", ".join(f"{k.original.dtype}{list(k.original.shape)}" for k in candidate.saved)
    how = "; ".join(dict.fromkeys(map(_launch_text, launches)))
    if isinstance(candidate.subject, Launch):
        definition = candidate.subject.kernel.definition
        bound = definition.signature.bind(*candidate.args, **candidate.kwargs).arguments
        given = {
            name: plain(value)
            for name, value in bound.items()
            if isinstance(value, int | str) or isinstance(definition.annotations.get(name), Const)
        }
        if given:
            how += f" with {as_keywords(given)}"
    targets = frozenset(each.target.name for each in launches)
    entry = _Entry(
        {candidate.name, *(name_of(each.launch) for each in launches)},
        _Problem(timing.hardware, targets, arrays, _scalars_of(candidate)),
        hash(tuple(each.trace.text for each in launches)),
        replace(timing, parameters={"launch": how, "arrays": arrays}, source=source),
    )
    alike = [old for old in _entries if old.names == entry.names and old.problem == entry.problem]
    if alike and (last := alike[-1]).code == entry.code:
        if (last.timing.source, last.timing.parameters["launch"]) == (source, how):
            _entries.remove(last)
    _entries.append(entry)


def _scalars_of(candidate: Candidate) -> dict[str, object]:
    """The numbers that the call passes at run time, by the name of their parameter."""
    subject, arguments = candidate.subject, candidate.named_arguments()
    declared = subject.kernel.definition.annotations if isinstance(subject, Launch) else {}
    if isinstance(subject, Launch):
        parameters = subject.kernel.definition.signature.parameters
        arguments = {name: each.default for name, each in parameters.items()} | arguments
    return {
        name: plain(value)
        for name, value in arguments.items()
        if _is_numbers(value) and not isinstance(declared.get(name), Const)
    }


def _is_numbers(value: object) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_numbers, value))
    return isinstance(value, int | float | np.generic)


def _launch_text(launched: Launched) -> str:
    """A launch as its author would write it: "k.options(fma=False)[4, 32]"."""
    launch, kernel = launched.launch, launched.launch.kernel

    def short(sizes: tuple[int, ...]) -> str:
        return str(sizes if sizes[2] > 1 else sizes[:2] if sizes[1] > 1 else sizes[0])

    defaults = vars(kernel.default_settings)
    changed = {k: plain(v) for k, v in tunable_options(kernel.settings).items() if v != defaults[k]}
    options = f".options({textwrap.shorten(as_keywords(changed), 60)})" if changed else ""
    sizes = [launch.grid] if kernel.definition.is_tile else [launch.grid, launch.block]
    return f"{kernel.__name__}{options}[{', '.join(map(short, sizes))}]"


def history(*kernels: object) -> History:
    """The versions of these kernels, or of all, that `pg.bench` has timed in this process.

    A kernel may be given by its name. Only versions that were timed as the latest was are included:
    on the same device, with the same shapes, dtypes and run-time scalars.
    """
    names = {each if isinstance(each, str) else name_of(each) for each in kernels}
    for name in sorted(names) or [""]:
        if not any(not name or name in each.names for each in _entries):
            raise LaunchError(
                f"{name or 'a kernel'} has no history until it has been timed",
                "run pg.bench or %kernel_bench on it after each edit",
            )
    found = [each for each in _entries if not names or names & each.names]
    timings = [each.timing for each in found if each.problem.matches(found[-1].problem)]
    if others := len(found) - len(timings):
        note = f"Left out: {plural(others, 'timing')} with other shapes, dtypes, scalars or device."
        timings[-1] = replace(timings[-1], notes=(*timings[-1].notes, note))
    for number, each in enumerate(timings):
        timings[number] = replace(each, parameters={"version": number + 1, **each.parameters})
    return History(tuple(timings))


@dataclass(frozen=True, repr=False)
class History(Table):
    """`timings` has the versions in order, each with its `source`."""

    kind = "history"

    @classmethod
    def _from_rows(cls, rows: Sequence[Timing]) -> Self:
        if not all(row.samples for row in rows):
            raise ValueError("each version in a history needs samples")
        # A spreadsheet may have sorted the rows by another column.
        return cls(tuple(sorted(rows, key=lambda row: int(str(row.parameters["version"])))))

    def plot(self) -> Figure:
        """Each version's speed over the first's, or their times if they differ in their work."""
        from playground.bench.plots import lines, speedup

        if not self._has_equal_work():
            numbered = enumerate(self.timings, 1)
            timings = tuple(replace(each, parameters={"version": k}) for k, each in numbered)
            return lines.figure_of(History(timings), "time")
        self._require_samples()
        return speedup.figure_of(self)

    def _has_equal_work(self) -> bool:
        return not any(each.work.difference_from(self.timings[0].work) for each in self.timings)

    def remarks(self) -> list[str]:
        if self._has_equal_work():
            return super().remarks()
        unequal = "The versions do different amounts of work, so the plot shows only their times."
        return [unequal, *super().remarks()]

    def _headings(self) -> Iterator[str]:
        for number, each in enumerate(self.timings, 1):
            launch = each.parameters.get("launch", each.name)
            yield f"Version {number}: {duration(each.median)}{self._gain(number)}; {launch}"

    def _gain(self, version: int) -> str:
        """A version's speed over that of the first one that did the same work."""
        own = self.timings[version - 1]
        for number, earlier in enumerate(self.timings[: version - 1], 1):
            if not own.work.difference_from(earlier.work):
                gain = f", {earlier.median / own.median:,.2f}x"
                return gain if number == 1 else f"{gain} the speed of version {number}"
        difference = own.work.difference_from(self.timings[0].work)
        return f", for {difference} of version 1" if difference else ""

    def _listing(self) -> list[str]:
        return [f"On {hardware}:" for hardware in self.by_device()] + list(self._headings())

    def _folded(self) -> list[Listing]:
        sources = [each.source.splitlines() for each in self.timings]
        new_lines = map(_new_lines, sources[:1] + sources, sources)
        return list(map(Listing, self._headings(), sources, new_lines))


def _new_lines(before: list[str], after: list[str]) -> set[int]:
    """The indices of the lines of `after` that were added or changed."""
    edits = difflib.SequenceMatcher(None, before, after, autojunk=False).get_opcodes()
    return {k for kind, _, _, start, end in edits if kind != "equal" for k in range(start, end)}
