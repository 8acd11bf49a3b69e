"""Runs a kernel on a puzzle's cases in the simulator, and finds its first fault."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from playground.backends import simulated
from playground.bench.profile import profile
from playground.bench.profile.results import Profile
from playground.course.puzzles.budgets import Usage, UsageTable, explain
from playground.course.puzzles.case import Array, Case
from playground.course.puzzles.comparison import Comparison, agree
from playground.course.puzzles.report import Report
from playground.display.text import plural
from playground.errors import CompileError, Error, KernelError
from playground.runtime.kernel import Kernel, Launch
from playground.sim import stamps
from playground.sim.memory import GlobalMemory

# A report's reason, its message, and the picture that goes with them.
_Fault = tuple[str, str, Comparison]

_HEADLINES = {
    "compile": "The kernel does not compile.",
    "launch": "The kernel cannot be launched on the puzzle's arguments.",
    "bounds": "A thread reaches outside an array.",
    "race": "Two threads race. On a GPU, the answer would depend on which is quicker.",
    "uninitialized": "A thread reads memory that nothing has written.",
    "barrier": "Some threads wait for others that never come.",
    "division": "A thread divides an integer by zero.",
    "assert": "A check in the kernel failed.",
    "endless": "A thread runs for too long. Does every loop end, and is the work shared out?",
}


@dataclass(frozen=True)
class Checker:
    """One check of a kernel. `puzzle` is the puzzle's name, and `seed` drew its cases."""

    puzzle: str
    kernel: Kernel
    seed: int
    max_steps: int

    def run(self, cases: Sequence[Case]) -> Report:
        if _is_empty(self.kernel):
            return self._report("empty", "Write the kernel's body, and run it again.")
        if problem := _signature_problem(self.kernel, cases[0]):
            return self._report("signature", problem)
        # A fault is easiest to read in the smallest case that has it.
        for case in sorted(cases, key=lambda each: sum(x.size for x in each.outputs.values())):
            if not (report := self._run_case(case)):
                return report
        within = ", and within budget" if case.budget else ""
        cases_run = plural(len(cases), "random case")
        return replace(report, message=f"Right on {cases_run}, with no race{within}.")

    def _report(self, reason: str | None, message: str, *evidence: object, **more: Any) -> Report:
        more |= {"puzzle": self.puzzle, "seed": self.seed}
        return Report(reason=reason, message=message, _evidence=evidence, **more)

    def _run_case(self, case: Case) -> Report:
        before = _arguments(case, self.seed)
        after = {name: x.copy() if isinstance(x, np.ndarray) else x for name, x in before.items()}
        kernel = self.kernel.on("sim")
        launch = kernel[case.grid] if case.is_tile else kernel[case.grid, case.block]
        try:
            counts, memory = _simulate(launch, after, self.max_steps)
        except Error as error:
            if (reason := _reason_for(error)) == "endless":
                error.fix = None  # It says to raise max_steps, which only the puzzle's author can.
            return self._report(reason, _HEADLINES[reason], error, case=case, error=error)
        if fault := _changed_input(case, after) or _wrong_output(case, before, after, memory):
            return self._report(*fault, case=case, profile=counts)
        if not case.budget:
            return self._report(None, "", case=case, profile=counts)
        usages = [Usage(name, getattr(counts, name), limit) for name, limit in case.budget.items()]
        exceeded = next((each for each in usages if each.is_over), None)
        if exceeded is None:
            return self._report(None, "", UsageTable(usages), case=case, profile=counts)
        evidence = UsageTable(usages), *explain(counts, exceeded)
        message = "The answer is right, but it is over budget."
        return self._report("budget", message, *evidence, case=case, profile=counts)


def needs_no_work(case: Case) -> bool:
    """Whether a kernel would pass by doing nothing, or by storing 0 for answers that are not 0."""
    before, answers = _arguments(case, seed=0), case.outputs.items()
    if all(agree(before[name], x, case.tolerance).all() for name, x in answers):
        return True
    zeros_pass = all(agree(np.zeros_like(x), x, case.tolerance).all() for _, x in answers)
    return zeros_pass and any(x.any() for _, x in answers)


def _arguments(case: Case, seed: int) -> dict[str, Any]:
    """What the kernel is launched with: the inputs, and junk in the other arrays."""
    rng = np.random.default_rng(seed)
    junk = {name: _junk(rng, x, case.tolerance) for name, x in case.outputs.items()}
    return {**junk, **case.inputs}


def _simulate(
    launch: Launch, arguments: Mapping[str, object], max_steps: int
) -> tuple[Profile, GlobalMemory]:
    """Profiles the launch for its counts, and then runs it for its results and its prints."""
    bound = launch.kernel.definition.signature.bind(**arguments)
    try:
        counts = profile(launch, *bound.args, max_steps=max_steps, sample=False, **bound.kwargs)
    except KernelError as error:
        if error.kind in ("race", "uninitialized", "barrier"):
            launch(**arguments)  # It stops at the same place, and shows what was printed by then.
        raise
    prepared = launch.prepare((), arguments)
    assert isinstance(prepared.executable, simulated.Executable)
    return counts, prepared.executable.simulate(prepared.job).memory


def _is_empty(kernel: Kernel) -> bool:
    """Whether the body is only `pass`, `...` or a docstring."""
    node = kernel.definition.source.node
    return not isinstance(node, ast.Lambda) and all(
        isinstance(each, ast.Pass)
        or (isinstance(each, ast.Expr) and isinstance(each.value, ast.Constant))
        for each in node.body
    )


def _signature_problem(kernel: Kernel, case: Case) -> str | None:
    if case.is_tile and not kernel.definition.is_tile:
        return "This puzzle needs a tile kernel: use `@pg.tile_kernel` or `%%kernel --tile`."
    if kernel.definition.is_tile and not case.is_tile:
        return (
            "This puzzle needs a thread kernel: use `@pg.kernel`, or `%%kernel` with no `--tile`."
        )
    try:
        kernel.definition.signature.bind(**dict.fromkeys(case.parameters))
    except TypeError:
        names = ", ".join(kernel.definition.names)
        return (
            f"The arguments are passed by name, so the kernel must take "
            f"`({', '.join(case.parameters)})`, but it takes `({names})`."
        )
    return None


def _reason_for(error: Error) -> str:
    if not isinstance(error, KernelError):
        return "compile" if isinstance(error, CompileError) else "launch"
    return "endless" if error.kind == "assert" and "max_steps" in (error.fix or "") else error.kind


def _junk(rng: np.random.Generator, expected: Array, tolerance: float) -> Array:
    """An output's initial contents. Every element is wrong, so a skipped one is always noticed."""
    if expected.dtype.kind == "b":
        return ~expected
    junk = rng.integers(70, 120, expected.shape)
    return np.where(agree(junk, expected, tolerance), -junk, junk).astype(expected.dtype)


def _changed_input(case: Case, after: Mapping[str, Array]) -> _Fault | None:
    for name, given in case.inputs.items():
        if isinstance(given, np.ndarray) and name not in case.outputs:
            nothing = np.zeros(given.shape, np.bool_)
            if (found := Comparison(name, nothing, after[name], given, 0)).differs:
                got, expected = found.values()
                message = (
                    f"`{name}` is an input and must stay as it is, but the kernel changed "
                    f"{found.element()} from {expected} to {got}."
                )
                return "input", message, found
    return None


def _wrong_output(
    case: Case, before: Mapping[str, Array], after: Mapping[str, Array], memory: GlobalMemory
) -> _Fault | None:
    for name, expected in case.outputs.items():
        in_place = name in case.inputs
        # A thread may look at an element that is changed in place, and choose to leave it.
        kinds = stamps.KINDS if in_place else (*stamps.WRITES, "atomic")
        skipped = ~memory.accessed(name, expected.itemsize, kinds)
        found = Comparison(name, skipped, after[name], expected, case.tolerance)
        if found.wrong.any():
            return "wrong", _describe_wrong(found, before[name], in_place), found
        if skipped.all() and found.differs:
            store = f"pg.store({name}, index, tile)" if case.is_tile else f"{name}[index] = value"
            message = (
                f"Nothing is written to `{name}`. Either the kernel has no store to it, such as "
                f"`{store}`, or a guard keeps every thread from that line."
            )
            return "unwritten", message, found
        if found.differs:
            count = int(found.unwritten.sum())
            missed = f"{count:,} of the {expected.size:,} elements of `{name}`"
            if in_place:
                missed = f"{plural(count, 'element')} of `{name}` that must change"
            return "unwritten", f"No thread writes {missed}, starting at {found.element()}.", found
    return None


def _describe_wrong(found: Comparison, before: Array, in_place: bool) -> str:
    got, right = found.values()
    message = f"{found.element()} is {got}, and should be {right}."
    if in_place and found.got[found.first] == before[found.first]:
        return f"{message} It still has the value that it started with."
    if not in_place and _was_added_to(found, before):
        return f"{message} The kernel adds to what `{found.name}` held before, which is junk."
    return message


def _was_added_to(found: Comparison, junk: Array) -> bool:
    total = found.expected.astype(float) + junk.astype(float)
    return bool(agree(found.got, total, 1e-4)[found.wrong].all())
