"""`pg.tune` with `gpu=`. Estimates have no noise and no results, so it needs no rounds or votes."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace

from playground.backends.nvidia import assembler
from playground.bench import gpu_keyword, spaces, tasks
from playground.bench.batches import Batch
from playground.bench.estimate.timings import estimated, failure
from playground.bench.results import Timing
from playground.bench.tuning import Tuning, winners_among
from playground.display import progress as progress_bars
from playground.sim.estimate.gpus import Gpu


@dataclass(frozen=True)
class _Task:
    """Estimates a batch of candidates on one GPU."""

    batch: Batch
    gpu: Gpu

    def run(self, found: list[Timing], exclusive: tasks.Exclusive) -> None:
        found += (estimated(x, self.gpu, self.batch.settings) for x in self.batch.candidates())

    def failed(self, reason: str) -> list[Timing]:
        return [failure(each.timing, self.gpu) for each in self.batch.failed(reason)]


def run(whole: Batch, gpus: Sequence[Gpu], executor: Executor | None, progress: bool) -> Tuning:
    gpu_keyword.refuse_options(vars(whole.settings))
    assembler.require()
    count, labels = len(whole.points), spaces.distinct_labels(whole.points)
    jobs = [_Task(whole.subset([k]), gpu) for gpu in gpus for k in range(count)]
    bar = progress_bars.start(f"tune {whole.template.kernel.__name__}", len(jobs), progress)
    found: dict[int, Timing] = {}  # By the index of the job.

    def so_far(interrupted: bool = False) -> Tuning:
        timings = dict(sorted(found.items()))
        timings |= winners_among(timings)
        points = [whole.points[k % count] for k in timings]
        return Tuning(tuple(timings.values()), interrupted, False, whole.template, points)

    def deliver(number: int, timings: list[Timing]) -> None:
        if timings:
            found[number] = replace(timings[0], parameters=labels[number % count])
        bar.update(len(found), so_far)

    return bar.follow(lambda: so_far(interrupted=not tasks.run_all(jobs, executor, deliver)))
