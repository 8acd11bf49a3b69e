"""`pg.history`: the timing of each version of a kernel that `pg.bench` or `pg.estimate` saw."""

from __future__ import annotations

import difflib
import textwrap
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from playground.bench import gpu_keyword, snapshots
from playground.bench.candidates import Candidate, name_of
from playground.bench.configurations import tunable_options
from playground.bench.report import Listing, Table
from playground.bench.results import ESTIMATE_MARK, Timing, as_keywords, plain
from playground.display.text import duration, plural
from playground.errors import LaunchError
from playground.frontend.trace import Trace
from playground.language.generics import Const
from playground.runtime.kernel import Launch
from playground.runtime.observers import Prepared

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

    @property
    def version(self) -> tuple[object, ...]:
        return self.code, self.timing.source, self.timing.parameters["launch"]


_entries: deque[_Entry] = deque(maxlen=1000)


def record(candidate: Candidate, timing: Timing) -> None:
    launches = [(each.launch, each.trace) for each in candidate.launches]
    arrays = ", ".join(f"{k.original.dtype}{list(k.original.shape)}" for k in candidate.saved)
    targets = frozenset(each.target.name for each in candidate.launches)
    _add(candidate, launches, _Problem(timing.hardware, targets, arrays, {}), timing)


def record_estimate(candidate: Candidate, launches: Sequence[Prepared], timing: Timing) -> None:
    """Unlike `record`, it needs no copies of the arrays, which may be very large."""
    roots = candidate.named_arguments()
    if not isinstance(candidate.subject, Launch):
        roots = snapshots.captured_by(candidate.subject) | roots
    arrays = ", ".join(_array_text(each) for _, each in snapshots.arrays_in(roots))
    problem = _Problem(timing.hardware, frozenset(), arrays, {})
    _add(candidate, [(each.call.launch, each.trace) for each in launches], problem, timing)


def _array_text(value: Any) -> str:
    array = snapshots.as_array(value)
    return f"{array.type.dtype.numpy if array else value.dtype}{list((array or value).shape)}"


def _add(
    candidate: Candidate,
    launches: Sequence[tuple[Launch, Trace]],
    problem: _Problem,
    timing: Timing,
) -> None:
    """Adds a timing to the history. It replaces the last one, if that was of the same version."""
    if not launches:
        return
    texts = (text for _, trace in launches for text in trace.sources.functions.values())
    source = "\n\n".join(dict.fromkeys(textwrap.dedent("\n".join(text.lines)) for text in texts))
    how = "; ".join(dict.fromkeys(_launch_text(each, timing.estimated) for each, _ in launches))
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
    entry = _Entry(
        {candidate.name, *(name_of(launch) for launch, _ in launches)},
        problem._replace(scalars=_scalars_of(candidate)),
        hash(tuple(trace.text for _, trace in launches)),
        replace(timing, parameters={"launch": how, "arrays": problem.arrays}, source=source),
    )
    alike = [old for old in _entries if old.names == entry.names and old.problem == entry.problem]
    if alike and alike[-1].version == entry.version:
        _entries.remove(alike[-1])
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


def _launch_text(launch: Launch, is_estimated: bool) -> str:
    """A launch as its author would write it: "k.options(fma=False)[4, 32]"."""
    kernel = launch.kernel

    def short(sizes: tuple[int, ...]) -> str:
        return str(sizes if sizes[2] > 1 else sizes[:2] if sizes[1] > 1 else sizes[0])

    defaults = vars(kernel.default_settings)
    changed = {k: plain(v) for k, v in tunable_options(kernel.settings).items() if v != defaults[k]}
    if is_estimated and not kernel.settings.checked:  # `pg.bench` sets this option itself.
        changed["checked"] = False
    options = f".options({textwrap.shorten(as_keywords(changed), 60)})" if changed else ""
    sizes = [launch.grid] if kernel.definition.is_tile else [launch.grid, launch.block]
    return f"{kernel.__name__}{options}[{', '.join(map(short, sizes))}]"


def history(*kernels: object, gpu: str | Sequence[str] | None = None) -> History:
    """The versions of these kernels, or of all, that `pg.bench` or `pg.estimate` has seen.

    A kernel may be given by its name. Only versions that were timed as the latest was are included:
    on the same device, with the same shapes, dtypes and run-time scalars.

    `gpu` chooses the estimates that were made for one GPU, or for each in a list, to compare them.
    """
    names = {each if isinstance(each, str) else name_of(each) for each in kernels}
    gpus = [each.name for each in gpu_keyword.gpus_named(gpu)]
    entries = [each for each in _entries if not gpus or each.timing.gpu in gpus]
    for name in sorted(names) or [""]:
        if not any(not name or name in each.names for each in entries):
            raise _no_history(name, gpus)
    found = [each for each in entries if not names or names & each.names]
    latest = found[-1].problem
    problems = [latest._replace(hardware=each + ESTIMATE_MARK) for each in gpus] or [latest]
    kept = [each for each in found if any(map(each.problem.matches, problems))]
    timings, notes = _numbered(kept), []
    if others := len(found) - len(kept):
        notes.append(
            f"Left out: {plural(others, 'timing')} with other shapes, dtypes, scalars or device."
        )
    if missing := [name for name in gpus if all(each.gpu != name for each in timings)]:
        notes.append(
            f"No version has been estimated in this way for the {' or the '.join(missing)}."
        )
    timings[-1] = replace(timings[-1], notes=(*timings[-1].notes, *notes))
    return History(tuple(timings))


def _no_history(name: str, gpus: Sequence[str]) -> LaunchError:
    if gpus:
        return LaunchError(
            f"{name or 'a kernel'} has no history until it has been estimated for the "
            + " or the ".join(gpus),
            f'run pg.estimate(..., gpu="{gpus[0]}") on it after each edit',
        )
    return LaunchError(
        f"{name or 'a kernel'} has no history until it has been timed",
        "run pg.bench, %kernel_bench or pg.estimate on it after each edit",
    )


def _numbered(entries: Sequence[_Entry]) -> list[Timing]:
    """The timings in order of version. A version has one number, whichever GPUs it was for.

    Going back to an earlier version makes a new one, so its occurrences on each device are counted.
    """
    occurrences, numbers, timings = Counter[object](), dict[object, int](), []
    for each in entries:
        occurrences[each.version, each.problem.hardware] += 1
        key = each.version, occurrences[each.version, each.problem.hardware]
        number = numbers.setdefault(key, len(numbers) + 1)
        timings.append(
            replace(each.timing, parameters={"version": number, **each.timing.parameters})
        )
    return sorted(timings, key=_version_of)


def _version_of(timing: Timing) -> int:
    return int(str(timing.parameters["version"]))


@dataclass(frozen=True, repr=False)
class History(Table):
    """`timings` has the versions in order, each with its `source`."""

    kind = "history"

    @classmethod
    def _from_rows(cls, rows: Sequence[Timing]) -> Self:
        if not all(row.samples for row in rows):
            raise ValueError("each version in a history needs samples")
        # A spreadsheet may have sorted the rows by another column.
        return cls(tuple(sorted(rows, key=_version_of)))

    def plot(self) -> Figure:
        """Each version's speed over the first's, or their times if their work or GPUs differ."""
        from playground.bench.plots import lines, speedup

        if len(self.by_device()) > 1:
            return lines.figure_of(self._with_a_line_for_each_gpu(), "time")
        if not self._has_equal_work():
            numbered = enumerate(self.timings, 1)
            timings = tuple(replace(each, parameters={"version": k}) for k, each in numbered)
            return lines.figure_of(History(timings), "time")
        self._require_samples()
        return speedup.figure_of(self)

    def _with_a_line_for_each_gpu(self) -> History:
        """A line joins the timings of one name, so the names move to the x axis."""
        points = [{"version": f"{_version_of(each)}. {each.name}"} for each in self.timings]
        pairs = zip(self.timings, points, strict=True)
        return History(tuple(replace(each, name="", parameters=point) for each, point in pairs))

    def _has_equal_work(self) -> bool:
        groups = self.by_device().values()
        return not any(x.work.difference_from(group[0].work) for group in groups for x in group)

    def remarks(self) -> list[str]:
        if self._has_equal_work():
            return super().remarks()
        unequal = "The versions do different amounts of work, so the plot shows only their times."
        return [unequal, *super().remarks()]

    def _headings(self) -> Iterator[str]:
        for index, each in enumerate(self.timings):
            time = duration(each.median)
            if each.estimated:
                time = f"an estimated {time} on the {each.gpu}, bound by {each.bound}"
            earlier = [x for x in self.timings[:index] if x.hardware == each.hardware]
            launch = each.parameters.get("launch", each.name)
            yield f"Version {_version_of(each)}: {time}{_gain(each, earlier)}; {launch}"

    def _listing(self) -> list[str]:
        devices = [] if self.estimated else [f"On {hardware}:" for hardware in self.by_device()]
        return [*devices, *self._headings()]

    def _folded(self) -> list[Listing]:
        """A version that was estimated for several GPUs has its source under the last of them."""
        listings, before = [], self.timings[0].source.splitlines() if self.timings else []
        last = {_version_of(each): each for each in self.timings}
        for heading, each in zip(self._headings(), self.timings, strict=True):
            source = each.source.splitlines() if each is last[_version_of(each)] else []
            listings.append(Listing(heading, source, _new_lines(before, source)))
            before = source or before
        return listings


def _gain(own: Timing, earlier: Sequence[Timing]) -> str:
    """A version's speed over that of the first earlier one that did the same work."""
    for each in earlier:
        if not own.work.difference_from(each.work):
            gain = f", {each.median / own.median:,.2f}x"
            number = _version_of(each)
            return gain if number == 1 else f"{gain} the speed of version {number}"
    if not earlier:
        return ""
    return f", for {own.work.difference_from(earlier[0].work)} of version {_version_of(earlier[0])}"


def _new_lines(before: list[str], after: list[str]) -> set[int]:
    """The indices of the lines of `after` that were added or changed."""
    edits = difflib.SequenceMatcher(None, before, after, autojunk=False).get_opcodes()
    return {k for kind, _, _, start, end in edits if kind != "equal" for k in range(start, end)}
