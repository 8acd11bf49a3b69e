"""`pg.profile`: run a launch in the simulator, and count what it asks of a GPU."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from playground.backends import simulated
from playground.backends.abi import Job
from playground.bench.host_copies import on_host
from playground.bench.profile.results import Profile
from playground.errors import Error, LaunchError
from playground.runtime.hardware import CLUSTERS_SINCE
from playground.runtime.kernel import Kernel, Launch
from playground.runtime.ptx_kernel import PtxLaunch
from playground.sim.counters import Counters

# A grid is sampled if it has more threads, or its threads would run more instructions, than this.
_MOST_THREADS = 1 << 20
_MOST_WORK = 200_000_000
_FEWEST_SAMPLES = 6


def profile(
    launch: Launch | PtxLaunch,
    /,
    *args: object,
    max_steps: int | None = None,
    sample: bool = True,
    **kwargs: object,
) -> Profile:
    """Count sectors, bank conflicts, flops and more, for each line of a kernel.

    The kernel runs in the simulator, with all its checks, and on copies of the arrays. The
    counts are those of the kernel as written, or of its final PTX if its target is "ptx".

    max_steps: raise a KernelError if a thread takes more steps than this.
    sample: on a large grid, run only some of the blocks and scale their counts up.
    """
    if isinstance(launch, Kernel):
        names = ", ".join(launch.definition.names)
        raise LaunchError(
            f"{launch.__name__} is a kernel, so it needs a grid and a block to be profiled",
            f"write pg.profile({launch.launch_example}, {names})",
        )
    if not isinstance(launch, Launch | PtxLaunch):
        raise LaunchError(
            f"profile takes a launch, not a value of type {type(launch).__name__}",
            "pass it uncalled, with its arguments after it: pg.profile(k[blocks, threads], x, y)",
        )
    try:
        return _run(launch, args, kwargs, simulated.step_budget(max_steps), sample)
    except Error as error:
        if isinstance(launch, Launch):
            launch.kernel.definition.blame(error)
        error.drop_frames()
        raise


def _prepare(
    launch: Launch | PtxLaunch, args: Sequence[object], kwargs: dict[str, object]
) -> tuple[simulated.Executable, Job]:
    args, kwargs = on_host(args, kwargs)
    if isinstance(launch, PtxLaunch):
        return launch.simulated(args, kwargs)
    kernel, target = launch.kernel, launch.kernel.current_target()
    if not target.is_simulated:  # A tile kernel becomes different code for each chip.
        chip = target.named_chip if kernel.definition.is_tile else None
        if uses := kernel.specialize(kernel.bind(args, kwargs)).trace.hardware:
            chip = f"sm_{max(80, *(use.since for use in uses))}"
        if kernel.cluster:
            chip = f"sm_{CLUSTERS_SINCE}"
        kernel = kernel.on(f"sim:{chip}" if chip else "sim")
    prepared = Launch(kernel, launch.grid, launch.block).prepare(args, kwargs)
    assert isinstance(prepared.executable, simulated.Executable)
    return prepared.executable, prepared.job


def _run(
    launch: Launch | PtxLaunch,
    args: Sequence[object],
    kwargs: dict[str, object],
    max_steps: int | None,
    sample: bool,
) -> Profile:
    executable, job = _prepare(launch, args, kwargs)
    code, counters = executable.code, Counters(executable.code.program)
    simulation = executable.prepare(job, max_steps, counters)
    total, size, done = simulation.geometry.cluster_count, math.prod(job.cluster), 0
    # A block that waits for another through atomics would wait for ever if that one were left out.
    may_sample = sample and not code.observes_atomics and total > _FEWEST_SAMPLES + 2
    width = size * simulation.width
    groups = _sample(total, width, counters) if may_sample else [(range(total), 1.0)]
    for clusters, counters.weight in groups:
        simulation.run(clusters)
        done += len(clusters)
    if (report := executable.report(simulation)).failure:
        executable.deliver(report, job)
    return Profile.of(launch.kernel.__name__, code, counters, size * total, size * done)


def _sample(total: int, width: int, counters: Counters) -> Iterator[tuple[Sequence[int], float]]:
    """Groups of blocks to run, each with the number of blocks that one of them stands for.

    The first and the last block are often unlike the rest, so they stand only for themselves. The
    cost of the first decides how many more can be afforded. A cluster counts as one wide block.
    """
    yield [0], 1.0
    count = max(_FEWEST_SAMPLES, min(_MOST_THREADS // width, _MOST_WORK // counters.work))
    if count >= total - 2:
        yield range(1, total), 1.0
        return
    # One from each stretch of the grid, at random: an even step could keep to one of its columns.
    edges = np.linspace(1, total - 1, count + 1).astype(np.int64)
    yield np.random.default_rng(0).integers(edges[:-1], edges[1:]).tolist(), (total - 2) / count
    yield [total - 1], 1.0
