"""The pass that replaces the checks in a loop by one test in front of it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from mlir import ir
from mlir.dialects import scf

from playground.backends.nvidia.passes.versioning import elimination, idioms
from playground.backends.nvidia.passes.versioning.affine import Symbols
from playground.backends.nvidia.passes.versioning.entry_test import EntryTest, Path
from playground.backends.nvidia.passes.versioning.expressions import Expressions
from playground.backends.nvidia.passes.versioning.invariants import Invariants
from playground.ir import attributes, edit, patterns
from playground.ir.control_flow import LOOPS, static_trip_count
from playground.ir.pass_manager import Facts, Pass, Unchanged
from playground.language import hooks

_REMOVED = "checks moved out of loops"
# A test costs about as much as one iteration's checks, so it does not pay in a very short loop.
_LEAST_TRIPS = 3
# To copy more than this in one kernel would add many seconds to its compile.
MOST_LOOPS = 24
_MOST_OPS = 6000
# Ops that may involve the other threads of the warp or the block.
_COLLECTIVE = ("gpu.", "nvvm.", "nvgpu.", "llvm.inline_asm", "llvm.call")
_SOLITARY = (
    *("gpu.thread_id", "gpu.lane_id", "gpu.block_id", "gpu.block_dim", "gpu.grid_dim"),
    "nvvm.exit",
)
# Inline PTX that declares a label or a variable outside braces can appear only once.
_DECLARES_A_NAME = re.compile(r"(^|;)\s*(\.|[\w$]+\s*:(?!:))")


@dataclass(frozen=True)
class VersionLoops(Pass):
    """Tests before a loop that its checks will pass, and then runs a copy that has none.

    If the test fails, the checked loop runs, so a mistake gives the same error as ever. Threads
    that meet at a barrier must be in the same copy, so such a loop has one test for its block.
    """

    name = "version-loops"
    optional = True

    def run(self, module: ir.Module, facts: Facts) -> str:
        versioner = _Versioner(edit.kernel_of(module))
        if facts.sites and patterns.matching(versioner.kernel, LOOPS):
            versioner.visit(versioner.kernel, in_loop=False)
        note = "; ".join(f"{count} {what}" for what, count in versioner.counts.items() if count)
        return note if versioner.counts[_REMOVED] else Unchanged(note)


def is_collective(op: ir.OpView) -> bool:
    if callee := hooks.called(op):
        return callee not in (hooks.FAIL, hooks.POLL, hooks.EMIT, hooks.CLAIM)
    return edit.name(op).startswith(_COLLECTIVE) and edit.name(op) not in _SOLITARY


@dataclass
class _Versioner:
    kernel: ir.OpView
    counts: Counter[str] = field(default_factory=Counter)  # For the note.
    copied: list[int] = field(default_factory=list)  # The number of ops in each copy so far.

    def visit(self, op: ir.OpView, in_loop: bool) -> None:
        """Outer loops go first. A checked copy is left as it is, so d levels give d + 1 copies."""
        if edit.name(op) in LOOPS and any(map(attributes.CHECK.is_on, edit.find(op, ["scf.if"]))):
            self._version(op)
        in_loop = in_loop or edit.name(op) in LOOPS
        for inner in [each for block in edit.blocks(op) for each in block if each.regions]:
            if attributes.CHECK.is_on(inner):
                self.counts["left in loops"] += in_loop
            else:
                self.visit(inner, in_loop)

    def _version(self, loop: ir.OpView) -> None:
        ops = edit.walk(loop)
        if reason := self._obstacle(loop, ops):
            self.counts[f"loops {reason}"] += 1
            return
        per_block = any(map(is_collective, ops))
        analysis = _Analysis(self.kernel, Invariants(loop, per_block))
        analysis.visit(loop, analysis.around(loop) if per_block else _Guards())
        if not analysis.test.always_passes:
            self.counts["loops tested for a whole block" if per_block else "loops tested"] += 1
            self.copied.append(len(ops))
            with edit.before(loop):
                _put_under(analysis.test.build(), loop)
        for check, parts, remaining in analysis.proven:
            with edit.before(check):
                _weaken(check, parts, remaining)
            self.counts[_REMOVED] += 1

    def _obstacle(self, loop: ir.OpView, ops: list[ir.OpView]) -> str | None:
        trips = static_trip_count(loop)
        if trips is not None and trips < _LEAST_TRIPS:
            return "too short to test"
        if len(self.copied) == MOST_LOOPS or sum(self.copied) + len(ops) > _MOST_OPS:
            return "not copied, since the kernel would grow too large"
        statements = (op for op in ops if edit.name(op) == "llvm.inline_asm")
        texts = (edit.str_attr(op, "asm_string").lstrip() for op in statements)
        if any(_DECLARES_A_NAME.search(text) for text in texts if not text.startswith("{")):
            return "not copied, since their inline PTX declares a name"
        return None


def _put_under(test: ir.Value, loop: ir.OpView) -> None:
    """Run the loop if the test passes, and otherwise a copy of it."""
    choice = edit.if_op(test, [each.type for each in loop.results], has_else=True)
    for old, new in zip(loop.results, choice.results, strict=True):
        old.replace_all_uses_with(new)
    with ir.InsertionPoint(choice.else_block):
        copy = loop.operation.clone()
        attributes.FALLBACK.set(copy)
        scf.yield_(list(copy.results))
    choice.then_block.append(loop)
    with ir.InsertionPoint(choice.then_block):
        scf.yield_(list(loop.results))


def _weaken(check: ir.OpView, parts: list[tuple[ir.Value, bool]], remaining: bool) -> None:
    """Take these parts of a check's condition as given, and remove it if none is `remaining`."""
    for condition, answer in parts:
        # Elsewhere, the condition may be used where the guards around the check do not hold.
        if edit.producer(condition) and edit.defining_block(condition) == check.operation.block:
            with edit.before(edit.owner_op(condition)):
                condition.replace_all_uses_with(edit.integer(answer, 1))
    if not remaining:
        *guarded, end = edit.body(check)
        for op in guarded:
            op.move_before(check)
        edit.replace(check, list(end.operands))


class _Guards(NamedTuple):
    """What the branches around an op say: of invariants, and of variables."""

    path: Path = ()
    inequalities: tuple[elimination.Guard, ...] = ()


@dataclass
class _Analysis:
    """Finds the parts of each check that can be tested in advance, and adds them to `test`."""

    kernel: ir.OpView
    invariants: Invariants
    # Each check, the parts of its condition that the test covers, and whether it has others.
    proven: list[tuple[ir.OpView, list[tuple[ir.Value, bool]], bool]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.symbols = Symbols()
        self.expressions = Expressions(self.kernel, self.invariants, self.symbols)
        self.test = EntryTest(self.invariants)

    def around(self, op: ir.OpView) -> _Guards:
        """A test for a whole block need not cover the threads that never come to the loop."""
        outer = edit.parent(op)
        if outer == self.kernel:
            return _Guards()
        guards = self.around(outer)
        if edit.name(outer) != "scf.if":
            return guards
        inside = self._under(outer.operands[0], op.operation.block == edit.body(outer), guards)
        return _Guards(inequalities=inside.inequalities)

    def visit(self, op: ir.OpView, guards: _Guards) -> None:
        if attributes.CHECK.is_on(op):
            parts = list(idioms.conjuncts(op.operands[0], True))
            if covered := [part for part in parts if self._cover(*part, guards)]:
                self.proven.append((op, covered, len(covered) < len(parts)))
            return
        for number, block in enumerate(edit.blocks(op)):
            inner, inside = [each for each in block if each.regions], guards
            if inner and edit.name(op) == "scf.if":
                inside = self._under(op.operands[0], number == 0, guards)
            for each in inner:
                self.visit(each, inside)

    def _under(self, condition: ir.Value, holds: bool, outer: _Guards) -> _Guards:
        path, inequalities = list(outer.path), list(outer.inequalities)
        for part, answer in self._parts(condition, holds):
            if part in self.invariants:
                path.append((part, answer))
            elif reading := self.expressions.comparison(part, answer):
                inequalities += elimination.guards_from(reading, self.symbols)
        return _Guards(tuple(path), tuple(inequalities))

    def _parts(self, condition: ir.Value, holds: bool) -> Iterator[tuple[ir.Value, bool]]:
        if condition in self.invariants:
            return iter([(condition, holds)])
        return idioms.conjuncts(condition, holds)

    def _cover(self, condition: ir.Value, answer: bool, guards: _Guards) -> bool:
        """Make the test imply that a condition has this answer, if that can be done."""
        requirements = self.expressions.requirements(condition, answer)
        if requirements is None:
            return False
        invariant = elimination.in_advance(requirements, guards.inequalities, self.symbols)
        self.test.require(invariant or [], guards.path)
        return invariant is not None
