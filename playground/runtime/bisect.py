"""`pg.bisect`: finds the first pass after which a launch's results change."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from playground.backends import deferred
from playground.backends.abi import Array
from playground.backends.pass_plan import Added
from playground.display import Bundle
from playground.errors import CompileError, Error, KernelError, LaunchError
from playground.runtime import arrays, worker
from playground.runtime.compiled import Compiled
from playground.runtime.kernel import Kernel, Launch
from playground.runtime.recordings import explorer_bundle

# The arrays after a launch, by name, or the error that it ended in.
Outcome = dict[str, np.ndarray] | Error


@dataclass(frozen=True, repr=False)
class Verdict:
    """`culprit` is the name of the pass, or None if none of those `tried` changes the results."""

    culprit: str | None
    difference: str
    tried: tuple[str, ...]
    compiled: Compiled | None = None  # With the passes up to the culprit.

    def __repr__(self) -> str:
        if self.culprit:
            return f"The results first change after `{self.culprit}`: {self.difference}"
        return f"No pass changes the results. Tried: {', '.join(self.tried) or 'none'}."

    def _repr_mimebundle_(self, **options: object) -> Bundle:
        if self.compiled is None:
            return {"text/plain": repr(self)}, {}
        return explorer_bundle(self.compiled, show=self.culprit, banner=repr(self))


def bisect(
    launch: Launch, /, *args: object, rtol: float = 1e-5, atol: float = 1e-8, **kwargs: object
) -> Verdict:
    """Run with no added or optional pass, then switch them on one by one until a result changes.

    Floats are compared within `rtol` and `atol`. The arrays are left as they were.
    """
    try:
        if not isinstance(launch, Launch):
            raise LaunchError(
                f"pg.bisect takes a launch, not {launch!r}", "write pg.bisect(k[grid, block], x, y)"
            )
        with worker.muted():
            return _search(_Trial(launch, args, kwargs), rtol, atol)
    except Error as error:
        error.drop_frames()
        raise


class _Trial:
    """One launch, which can be run again and again with other passes, from the same inputs."""

    def __init__(
        self, launch: Launch, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> None:
        self.launch, self.args, self.kwargs = launch, args, kwargs
        kernel = launch.kernel
        self.target = kernel.current_target()
        self.target.require_runnable()
        deferred.synchronize()
        self.arguments = kernel.bind(args, kwargs, self.target)
        slots = kernel.specialize(self.arguments).trace.slots
        pairs = zip(slots, self.arguments.values, strict=True)
        self.arrays = {slot.name: value for slot, value in pairs if isinstance(value, Array)}
        self.restorers = [arrays.snapshot(array) for array in self.arrays.values()]

    def compile(self, kernel: Kernel) -> Compiled:
        return Compiled(kernel.specialize(self.arguments), self.target, self.launch.block, kernel)

    def run(self, kernel: Kernel) -> Outcome:
        launch = Launch(kernel, self.launch.grid, self.launch.block)
        watching, kernel.observers = kernel.observers, []  # No trial belongs under a cell.
        try:
            with contextlib.redirect_stdout(io.StringIO()):
                launch(*self.args, **self.kwargs)
                deferred.synchronize()
            return {name: np.array(arrays.to_numpy(each)) for name, each in self.arrays.items()}
        except KernelError as error:
            return error
        finally:
            kernel.observers = watching
            for restore in self.restorers:
                restore()


def _search(trial: _Trial, rtol: float, atol: float) -> Verdict:
    kernel = trial.launch.kernel
    plan, stages = trial.compile(kernel).plan, trial.compile(kernel).stages
    if any(each.kind == "edit" for each in plan.added):
        raise CompileError(
            "an edit holds only for the pipeline that it was made in, so it cannot be bisected",
            "run the kernel with and without the edit, and compare",
        )
    usual = {stage.name for stage in trial.compile(kernel.options(passes=[])).stages}
    suspects = [s for s in stages if s.state == "optional" or s.name not in usual]
    added: list[Added] = []  # In the order that they run.
    due: list[Added] = []
    for stage in stages:
        if stage.name not in usual:
            added.append(due.pop(0))
        due[:0] = [each for each in plan.added if each.after == stage.name]

    def with_first(count: int) -> Kernel:
        own = sum(stage.state != "optional" for stage in suspects[:count])
        later = [stage.name for stage in suspects[count:] if stage.state == "optional"]
        return kernel.options(passes=added[:own], skip=[*plan.skip, *later])

    expected = trial.run(with_first(0))
    if unsteady := difference(expected, trial.run(with_first(0)), rtol, atol):
        raise LaunchError(
            f"two runs of {kernel.__name__} with the same passes disagree: {unsteady}",
            'look for a race on the "sim" target; for atomic sums of floats, raise rtol',
        )
    names = tuple(stage.name for stage in suspects)
    # Not by halves: a later pass may hide what an earlier one broke, and there are only a few.
    for count, name in enumerate(names, 1):
        if found := difference(expected, trial.run(with_first(count)), rtol, atol):
            return Verdict(name, found, names[:count], trial.compile(with_first(count)))
    return Verdict(None, "", names)


def difference(before: Outcome, after: Outcome, rtol: float, atol: float) -> str:
    """The first way in which two outcomes differ, in words. It is empty if they agree."""
    if isinstance(before, Error):
        return "" if isinstance(after, Error) else f"it no longer fails with: {before.message}"
    if isinstance(after, Error):
        return f"it fails with: {after.message}"
    for name, old in before.items():
        new = after[name]
        if old.dtype.kind in "biu":
            wrong = old != new
        else:
            wrong = ~np.isclose(new.astype(float), old.astype(float), rtol, atol, equal_nan=True)
        if wrong.any():
            at = tuple(np.argwhere(wrong)[0].tolist())
            return (
                f"{name}[{', '.join(map(str, at))}] was {old[at]!s} and is now {new[at]!s} "
                f"({wrong.sum():,} of {wrong.size:,} elements differ)"
            )
    return ""
