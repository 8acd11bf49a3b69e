"""The pass that reports a shuffle from a lane that is not there, if its value is ever used.

Reading such a lane is harmless by itself. A warp's sum does so in lanes whose results it drops. So
each value that may come from one gets a *shadow*: an i32 that is -1 if the value is good, and
otherwise holds the failure's site and the absent lane. An op's shadow is the least of its
operands', and a shadow is tested where the value leaves the thread.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import reduce

from mlir import ir
from mlir.dialects import arith, nvvm

from playground import dtypes, limits
from playground.backends.cpu.gangs import GangShape
from playground.backends.cpu.passes.flatten_branches import FlattenBranches
from playground.backends.cpu.passes.imitate_warps import ballot, read_register, source_lane
from playground.ir import attributes, edit, patterns
from playground.ir.constants import constant
from playground.ir.control_flow import BRANCHES_AND_LOOPS, branch, carried, static_trip_count
from playground.ir.locations import spans_of
from playground.ir.pass_manager import Facts, Pass, Site, Unchanged
from playground.language import allocation, hooks, scope
from playground.passes.track_warp_masks import WARP_OPS

_GOOD = -1
_LANE_BITS = 5
_SHUFFLE = "nvvm.shfl.sync"
_NO_SUCH_LANE = (
    "this shuffles from lane {0}, which does not exist in the block's last warp, and the value "
    "is used",
    f"launch blocks of a multiple of {limits.WARP_SIZE} threads",
)
_IDLE_LANE = (
    "this shuffles from lane {0}, which has returned or is not taking part in it, and the value "
    "is used",
    "have the whole warp shuffle, with a neutral value such as 0 in the idle lanes",
)
_NOT_IN_MASK = ("lane {0} reaches this, but is not in the mask", "name every lane that reaches it")
# For each op, an operand's value that decides the result whatever the other operand is.
_ABSORBING = {"arith.andi": 0, "arith.ori": -1, "arith.muli": 0, "arith.mulf": 0}


@dataclass(frozen=True)
class CheckShuffles(Pass):
    """Follows each value that a shuffle may read from an absent lane, and fails where it is used.

    A lane is absent if it does not exist, has returned, or is on another path. Where whole warps
    shuffle, nothing is added.
    """

    name = "check-shuffles"
    gang: GangShape

    def run(self, module: ir.Module, facts: Facts) -> str:
        kernel = edit.kernel_of(module)
        warp_ops = patterns.matching(kernel, WARP_OPS)
        masked = [op for op in warp_ops if edit.constant_of(op.operands[0]) != -1]
        doubtful = [
            op
            for op in warp_ops
            if edit.name(op) == _SHUFFLE and (op in masked or not self._has_whole_warps(op))
        ]
        if not masked and not doubtful:
            return Unchanged()
        FlattenBranches().run(module, facts)  # In `a and b`, a false `b` then excuses `a`.
        apart = attributes.THREADS_APART.is_on(kernel)
        shadows = _Shadows(facts, _suspects(kernel, doubtful), apart)
        size = len(edit.walk(kernel))
        with scope.in_pass(edit.body(kernel)):
            for op in masked:
                shadows.require_member(op)
            shadows.block(edit.body(kernel), None)
        facts.target["shuffle_check_ops"] = len(edit.walk(kernel)) - size
        return f"{len(doubtful)} shuffles may read an absent lane"

    def _has_whole_warps(self, op: ir.OpView) -> bool:
        outer = edit.parent(op)
        while static_trip_count(outer) is not None:
            outer = edit.parent(outer)
        return self.gang == GangShape(limits.WARP_SIZE, "full") and edit.name(outer) == "gpu.func"


def _suspects(kernel: ir.OpView, shuffles: list[ir.OpView]) -> set[ir.Value]:
    """The values that depend on these shuffles."""
    variables = {
        source: variable.values
        for op in patterns.matching(kernel, BRANCHES_AND_LOOPS)
        for variable in carried(op)
        for source in variable.sources
    }
    found: set[ir.Value] = set()
    pending: list[ir.Value] = [op.result for op in shuffles]
    while pending:
        if (value := pending.pop()) not in found:
            found.add(value)
            for use in value.uses:
                pending += variables.get((use.owner, use.operand_number), use.owner.results)
    return found


def _word(number: int) -> ir.Value:
    return edit.integer(number, 32)


def _worst(shadows: Iterable[ir.Value | None]) -> ir.Value | None:
    present = [each for each in shadows if each is not None]
    return reduce(arith.minui, present) if present else None


def _has_bit(bits: ir.Value, lane: ir.Value) -> ir.Value:
    return edit.compare("ne", arith.andi(arith.shrui(bits, lane), _word(1)), 0)


def _fail_unless(passes: ir.Value, site: ir.Value, lane: ir.Value) -> None:
    def fail() -> list[ir.Value]:
        hooks.call(hooks.FAIL, [site, arith.extui(edit.integer_type(), lane), edit.integer(0)])
        return []

    branch(passes, [], list, fail)


def _report(shadow: ir.Value | None) -> None:
    if shadow is not None:
        lane = arith.andi(shadow, _word(limits.WARP_SIZE - 1))
        _fail_unless(
            edit.compare("eq", shadow, _GOOD), arith.shrui(shadow, _word(_LANE_BITS)), lane
        )


@dataclass
class _Shadows:
    """Visits the ops in order. `control` is the shadow of the branches around an op."""

    facts: Facts
    suspects: set[ir.Value]
    apart: bool  # If a lock may keep lanes apart, a ballot must not be added between them.
    of: dict[ir.Value, ir.Value] = field(default_factory=dict)

    def _site(self, op: ir.OpView, message: str, fix: str) -> int:
        self.facts.sites.append(Site("barrier", message, fix, spans_of(op.location)))
        return len(self.facts.sites) - 1

    def _shadow(self, value: ir.Value) -> ir.Value:
        return self.of[value] if value in self.of else _word(_GOOD)

    def require_member(self, op: ir.OpView) -> None:
        with edit.before(op):
            lane, site = read_register("laneid").ir, self._site(op, *_NOT_IN_MASK)
            _fail_unless(_has_bit(op.operands[0], lane), _word(site), lane)

    def block(self, block: ir.Block, control: ir.Value | None) -> None:
        for op in list(block)[:-1]:
            if edit.name(op) in BRANCHES_AND_LOOPS:
                self._structured(op, control)
            elif control is not None or any(
                each in self.of or each in self.suspects for each in (*op.operands, *op.results)
            ):
                with edit.before(op):
                    if (shadow := self._simple(op, control)) is not None:
                        self.of.update(dict.fromkeys(op.results, shadow))

    def _simple(self, op: ir.OpView, control: ir.Value | None) -> ir.Value | None:
        """Test what an op lets out of the thread, and return the shadow of its results."""
        name, operands = edit.name(op), list(op.operands)
        shadows = [self.of.get(each) for each in operands]
        if name == _SHUFFLE:
            return self._shuffle(op) if op.result in self.suspects else None
        if name == "llvm.store":
            self._store(op, _worst([control, *shadows]))
        elif name in ("llvm.atomicrmw", "llvm.cmpxchg") or hooks.called(op) == hooks.EMIT:
            _report(_worst([control, *shadows]))
        elif name == "nvvm.vote.sync" or all(each is None for each in shadows):
            return None  # A ballot's bit for the lane may yet be masked off.
        elif name == "arith.select":
            chosen = arith.select(operands[0], *map(self._shadow, operands[1:]))
            return _worst([shadows[0], chosen])
        elif name in _ABSORBING:
            return _worst(self._unless_absorbed(op, side) for side in (0, 1))
        else:
            return _worst(shadows)
        return None

    def _unless_absorbed(self, op: ir.OpView, side: int) -> ir.Value | None:
        """The shadow of one operand, unless the other makes it irrelevant, as in `x * 0`."""
        value, other = op.operands[side], op.operands[1 - side]
        if value not in self.of or edit.is_vector(value):
            return self.of.get(value)
        absorbing = constant(_ABSORBING[edit.name(op)], other.type)
        if isinstance(other.type, ir.FloatType):
            absorbs = arith.cmpf(arith.CmpFPredicate.OEQ, other, absorbing)
        else:
            absorbs = edit.compare("eq", other, absorbing)
        return edit.as_value(arith.select(absorbs, self._shadow(other), self.of[value]))

    def _store(self, op: ir.OpView, shadow: ir.Value | None) -> None:
        """Memory has no shadows, and what is stored in scratch memory may never be read.

        So registers are not tested, and shared memory only if no lane of the warp has a good value.
        """
        space = edit.address_space(op.operands[1])
        if shadow is None or space == allocation.REGISTERS:
            return
        if space != allocation.SHARED:
            _report(shadow)
        elif not self.apart:
            good = ballot(_word(-1), edit.compare("eq", shadow, _GOOD))
            _report(arith.select(edit.compare("eq", good, 0), shadow, _word(_GOOD)))

    def _shuffle(self, op: ir.OpView) -> ir.Value | None:
        members, value, *rest = op.operands
        given, word = self._shadow(value), members.type
        first_site = self._site(op, *_NO_SUCH_LANE)
        self._site(op, *_IDLE_LANE)

        def moved() -> list[ir.Value]:
            lane = dtypes.i32(read_register("laneid"))
            source = source_lane(op, lane)
            x, y, z, width, height, depth = (
                dtypes.i32(read_register(f"{name}.{axis}"))
                for name in ("tid", "ntid")
                for axis in "xyz"
            )
            exists = x + width * (y + height * z) - lane + source < width * height * depth
            absent = (dtypes.i32(exists) + first_site) << _LANE_BITS | source
            present = _has_bit(ballot(members, edit.integer(1, 1)), source.ir)
            theirs = nvvm.shfl_sync(word, members, given, source.ir, _word(31), nvvm.ShflKind.idx)
            return [arith.select(present, theirs, absent.ir)]

        # Usually the whole warp is here with good values, and LLVM can often tell that.
        all_good = edit.compare("eq", ballot(members, edit.compare("eq", given, _GOOD)), -1)
        (shadow,) = branch(all_good, [word], lambda: [_word(_GOOD)], moved)
        return _worst([shadow, *map(self.of.get, rest)])

    def _structured(self, op: ir.OpView, control: ir.Value | None) -> None:
        """A branch or a loop carries the shadows of its suspect variables as further variables."""
        name, word, test = edit.name(op), edit.integer_type(32), None
        with edit.before(op):
            if name == "scf.if":
                test = self.of.get(op.operands[0])
                control = _worst([control, test])
            elif name == "scf.for":
                _report(_worst(map(self.of.get, list(op.operands)[:3])))
        shadowed: list[int] = []  # The numbers of the results that get one.
        # For the op and each terminator, the positions of the operands that pass one on.
        owners = [op, *map(edit.terminator, edit.blocks(op))]
        passed: list[list[int]] = [[] for _ in owners]
        for variable in list(carried(op)):
            if variable.values[0] in self.suspects:
                for value in variable.values:
                    if edit.defining_op(value):
                        shadowed.append(ir.OpResult(value).result_number)
                    else:
                        self.of[value] = edit.defining_block(value).add_argument(word, op.location)
                for owner, position in variable.sources:
                    passed[owners.index(owner)].append(position)
        for block, end, positions in zip(edit.blocks(op), owners[1:], passed[1:], strict=True):
            self.block(block, control)
            with edit.before(end):
                if edit.name(end) == "scf.condition":
                    _report(self.of.get(end.operands[0]))
                if positions:
                    self._extend(end, positions, [])
        if any(passed):
            with edit.before(op):
                new = self._extend(op, passed[0], [word] * len(shadowed))
            results = list(new.results)
            with ir.InsertionPoint.after(new), new.location:
                for number, shadow in zip(
                    shadowed, results[len(results) - len(shadowed) :], strict=True
                ):
                    self.of[results[number]] = shadow if test is None else arith.minui(shadow, test)

    def _extend(self, op: ir.OpView, positions: list[int], types: list[ir.Type]) -> ir.OpView:
        """Replace an op by one that also takes these operands' shadows, and has more results."""
        operands = [*op.operands, *(self._shadow(op.operands[k]) for k in positions)]
        new = edit.with_regions_of(op, [*(each.type for each in op.results), *types], operands)
        edit.replace(op, list(new.results)[: len(op.results)])
        return new
