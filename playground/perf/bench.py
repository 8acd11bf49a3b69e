"""`pg.bench`: times a launch or any callable, beside baselines."""

from __future__ import annotations

import contextlib
import functools
import io
import random
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from playground.errors import Error, LaunchError
from playground.perf.results import Benchmark, Timing
from playground.perf.snapshots import Snapshot, captured_by
from playground.runtime.kernel import Kernel, Launch
from playground.runtime.pending import synchronize
from playground.targets.cuda import device

# Runs go on while any pair has both fewer runs than this and fewer seconds spent than this.
_ENOUGH = (3, float("inf")), (15, 1.5), (500, 0.25)


@dataclass
class _Contender:
    """`first` runs once, with every check. `timed` runs once more, and gives the seconds."""

    name: str
    place: str
    snapshot: Snapshot
    first: Callable[[], object]
    timed: Callable[[], float]
    samples: list[float] = field(default_factory=list)
    spent: float = 0.0

    def wants_more(self) -> bool:
        return any(len(self.samples) < runs and self.spent < limit for runs, limit in _ENOUGH)

    def sample(self) -> None:
        began = time.perf_counter()
        # The checked run vouched for these very inputs, and for no others: a kernel that is run on
        # its own output may index out of bounds. So every run starts from the user's data.
        self.snapshot.restore()
        self.samples.append(self.timed())
        self.spent += time.perf_counter() - began

    def timing(self) -> Timing:
        return Timing(self.name, tuple(self.samples))


def bench(
    subject: Callable[..., Any],
    /,
    *args: Any,
    baselines: Mapping[str, Callable[..., Any]] | None = None,
    **kwargs: Any,
) -> Benchmark:
    """Time `subject(*args, **kwargs)`, where `subject` is `k[grid, block]` or any callable.

    A kernel first runs once with its checks, so a mistake raises its error and is not timed. Each
    of `baselines`, such as {"NumPy": function}, is called with the same arguments and timed in
    turn with the subject. Arrays are left as they were.
    """
    try:
        return _bench(subject, {} if baselines is None else baselines, args, kwargs)
    except Error as error:
        error.drop_frames()
        raise


def _bench(subject: Any, baselines: Any, args: Any, kwargs: Mapping[str, Any]) -> Benchmark:
    if not isinstance(baselines, Mapping):
        raise LaunchError(
            f"`baselines` is a {type(baselines).__name__}, and bench needs a name for each",
            'pass a dict, such as baselines={"NumPy": function}',
        )
    for each in (subject, *baselines.values()):
        _require_timeable(each)
    synchronize()  # An error from an earlier launch is not the subject's.

    # Contenders that see the same arrays in the same place share one copy of them.
    shared = functools.cache(lambda backend: Snapshot([args, kwargs], backend))

    def contender(name: str, what: Any, checked: bool = False) -> _Contender:
        if isinstance(what, Launch):
            return _launch(name, what, checked, args, kwargs, shared)
        return _callable(name, what, args, kwargs)

    name = _name_of(subject)
    own = [contender(name, subject)]
    if isinstance(subject, Launch):
        own.append(contender("with checks", subject, checked=True))
    others = [contender(str(label), each) for label, each in baselines.items()]
    _race([*own, *others])
    checked = own[1].timing() if own[1:] else None
    timings = {each.name: each.timing() for each in others}
    return Benchmark(name, tuple(own[0].samples), own[0].place, checked, timings)


def _require_timeable(subject: Any) -> None:
    if isinstance(subject, Kernel):
        raise LaunchError(
            f"{subject.__name__} is a kernel, so it needs a grid and a block to be timed",
            f"write pg.bench({subject.__name__}[blocks, threads], {', '.join(subject._names)})",
        )
    if not callable(subject):
        raise LaunchError(
            f"bench times a launch or a callable, not a value of type {type(subject).__name__}",
            "pass it uncalled, with its arguments after it: pg.bench(k[blocks, threads], x, y)",
        )
    if isinstance(subject, Launch):
        target = subject.kernel._current_target()
        if target.backend == "sim":
            raise LaunchError(
                "the simulator's speed says nothing about a kernel's, so bench does not time it",
                'count its work with pg.profile(launch, *args), or time it on "cpu" or "cuda"',
            )
        target.require_runnable()
        if 0 in subject.grid:
            raise LaunchError(
                f"the grid of {subject.kernel.__name__} is empty, so there is nothing to time",
                "pass a grid of at least one block",
            )


def _name_of(subject: Any) -> str:
    named = subject.kernel if isinstance(subject, Launch) else getattr(subject, "func", subject)
    return str(getattr(named, "__name__", type(named).__name__))


def _launch(
    name: str,
    launch: Launch,
    checked: bool,
    args: Any,
    kwargs: Mapping[str, Any],
    snapshot_on: Callable[[str], Snapshot],
) -> _Contender:
    def built(checked: bool) -> Launch:
        kernel = launch.kernel
        same = kernel._options.checked == checked
        return Launch(
            kernel if same else kernel.options(checked=checked), launch.grid, launch.block
        )

    timed = built(checked)

    def by_events() -> float:
        executable: Any
        executable, job = timed._prepare(args, kwargs)
        return float(executable.time(job, 1)[0])

    backend = launch.kernel._current_target().backend
    on_gpu = backend == "cuda"
    # The unchecked contender's first run is the checked build's, so this one needs none.
    first = (lambda: None) if checked else functools.partial(built(True), *args, **kwargs)
    clock = by_events if on_gpu else _by_clock(functools.partial(timed, *args, **kwargs))
    snapshot = snapshot_on(backend)
    return _Contender(name, device.current().name if on_gpu else "the CPU", snapshot, first, clock)


def _callable(name: str, function: Any, args: Any, kwargs: Mapping[str, Any]) -> _Contender:
    call = functools.partial(function, *args, **kwargs)

    def call_and_wait() -> None:
        call()
        synchronize()

    snapshot = Snapshot([args, kwargs, *captured_by(function)], "compile")
    if not snapshot.on_gpu:
        # It may still launch on device arrays that we cannot see, and such a launch does not wait.
        whole = call if device.problem() else call_and_wait
        return _Contender(name, "the CPU", snapshot, call, _by_clock(whole))
    return _Contender(
        name, device.current().name, snapshot, call, lambda: device.time_callable(call, 1)[0]
    )


def _by_clock(call: Callable[[], object]) -> Callable[[], float]:
    def timed() -> float:
        began = time.perf_counter()
        call()
        # A call can be shorter than a tick of the clock, and ratios need more than zero.
        return max(time.perf_counter() - began, 1e-9)

    return timed


class _Discard(io.StringIO):
    def write(self, text: str) -> int:
        return len(text)


def _race(contenders: Sequence[_Contender]) -> None:
    """Take turns, so that a busy spell or a change of clock speed falls on all alike."""
    shuffle = random.Random(0).shuffle
    with contextlib.ExitStack() as cleanup:
        for snapshot in dict.fromkeys(each.snapshot for each in contenders):
            cleanup.callback(snapshot.restore)
        for each in contenders:
            each.snapshot.restore()
            each.first()
            synchronize()
        with contextlib.redirect_stdout(_Discard()):  # The first runs have printed it all.
            for each in contenders:  # This compiles the unchecked build, and warms the caches.
                each.snapshot.restore()
                each.timed()
            while waiting := [each for each in contenders if each.wants_more()]:
                shuffle(waiting)  # Each run leaves its mark on the next, so vary who follows whom.
                for each in waiting:
                    each.sample()
            synchronize()
