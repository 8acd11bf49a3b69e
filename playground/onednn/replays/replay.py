"""`pg.verbose.replay`, and what it returns."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from playground.bench.bench import SECONDS, bench
from playground.bench.benchmark import Benchmark
from playground.bench.results import Timing
from playground.display import Bundle
from playground.display.text import plural
from playground.errors import Error
from playground.fusion.compiled import CompiledGraph
from playground.onednn.entry import Entry
from playground.onednn.errors import ReplayError
from playground.onednn.replays import inputs, primitives, reference
from playground.onednn.replays.kinds import workload_of
from playground.runtime import selection
from playground.runtime.device_array import to_device
from playground.runtime.recordings import explorer_bundle

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Replay:
    """An entry that has run as a fused function, and agreed with NumPy.

    It shows as the explorer, under its check and its notes.

    function: the fused function, which takes `inputs` as keywords.
    output, expected: its result in dst's layout, and NumPy's, rounded to dst's type.
    max_error: the largest difference between those.
    notes: where the replay differs from what was logged.
    """

    def __init__(self, entry: Entry, seed: int, logged_ms: Sequence[float]) -> None:
        workload = workload_of(entry)
        self.entry, self.notes, self._logged_ms = entry, workload.notes, logged_ms
        self.inputs = inputs.make(workload, seed)
        self._target = selection.current()
        self.function = primitives.fused_function(workload).on(self._target.name)
        self.output = self.function(**self.inputs, out=workload.dst.allocate())
        self.expected, wrong, lost, self.max_error = reference.check(
            workload, self.inputs, self.output
        )
        if wrong:
            raise ReplayError(
                f"our kernel for this {workload.kind} disagrees with NumPy in {wrong:,} of "
                f"{self.output.size:,} results, by up to {self.max_error:.3g}",
                f"report it as a fault of ours, with the line {entry}",
            )
        if lost > self.output.size / 2:
            self.notes.append("most results are NaN or infinite, so the check proves little")
        if not logged_ms:
            self.notes.append("the log has no time for running it")

    def _arguments(self) -> dict[str, Any]:
        return {**self.inputs, "out": self.output}

    @functools.cached_property
    def compiled(self) -> CompiledGraph:
        """Its `.kernels` and `.stages`, as `function.compile(...)` gives them."""
        return self.function.compile(**self._arguments())

    def bench(self, seconds: float = SECONDS) -> Benchmark:
        """Time it with `pg.bench`. The logged time of an exec record is the baseline "logged"."""
        arrays = self._arguments()
        if self._target.is_simulated:
            raise ReplayError("the simulator's speed means nothing", 'replay it on "cpu" or "cuda"')
        with selection.assume(self._target):
            if self._target.on_gpu:  # Or the time would be that of the transfers.
                arrays = {name: to_device(each) for name, each in arrays.items()}
            result = bench(self.function, **arrays, seconds=seconds)
        logged = tuple(max(each * 1e-3, 1e-9) for each in self._logged_ms)
        name = f"logged on {self.entry.engine}, by {self.entry.impl or 'oneDNN'}"
        baselines = {"logged": Timing(name, logged, role="baseline")} if logged else {}
        return replace(result, name=f"our {result.name}", baselines=baselines)

    def plot(self) -> Figure:
        """A new matplotlib figure of our time beside the logged one."""
        return self.bench().plot()

    def _summary(self) -> str:
        kernels = plural(len(self.compiled.kernels), "kernel")
        head = f"{self.entry.prim_kind} {self.entry.shapes}: {kernels} for {self.compiled.target}"
        return f"{head}, within {self.max_error:.2g} of NumPy"

    def __repr__(self) -> str:
        return "\n".join([self._summary(), *(f"  note: {note}" for note in self.notes)])

    def _repr_mimebundle_(self, **options: object) -> Bundle:
        banner = " ".join([f"{self._summary()}.", *(f"Note: {note}." for note in self.notes)])
        return explorer_bundle(self.compiled, banner=banner)


def replay(entry: Entry, *, among: Sequence[Entry] = (), seed: int = 0) -> Replay:
    """Run an entry as a fused kernel on random data, and check it. ReplayError says why not.

    Its logged time is that of all the equal entries `among` these, or else its own.
    """
    try:
        if not isinstance(entry, Entry):
            raise ReplayError(
                f"replay takes one entry, not a {type(entry).__name__}",
                "pass log.entries[k], or log.breakdown()[k].slowest",
            )
        # Comparing the shapes first spares a long log the slower comparison.
        calls = [each for each in among if each.shapes == entry.shapes and each == entry] or [entry]
        times = [e.time_ms for e in calls if e.time_ms is not None and e.operation == "exec"]
        return Replay(entry, seed, times)
    except Error as error:
        error.drop_frames()
        raise
