"""The pass that reports a shuffle from a lane that is not there, if its value is ever used.

Reading such a lane is harmless by itself. A warp's sum does so in lanes whose results it drops. So
each value that may come from one gets a *shadow*: an i32 that is -1 if the value is good, and
otherwise holds the failure's site and the absent lane. An op's shadow is the least of its
operands'. Shadows go with their values through shared memory and registers. One is tested where its
value is stored anywhere else or printed, is an index, or decides whether such things happen.
"""

from __future__ import annotations

from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from functools import reduce

from mlir import ir
from mlir.dialects import arith, math, nvvm

from playground import dtypes, limits
from playground.backends.cpu.gangs import GangShape
from playground.backends.cpu.passes.flatten_branches import FlattenBranches
from playground.backends.cpu.passes.imitate_warps import (
    REGISTER,
    ballot,
    read_register,
    source_lane,
)
from playground.backends.cpu.passes.shadow_memory import (
    GOOD,
    Buffer,
    ShadowMemory,
    address_of,
    followable_buffers,
)
from playground.backends.cpu.passes.whole_warps import blocks_of_whole_warps
from playground.ir import attributes, edit, patterns
from playground.ir.control_flow import BRANCHES_AND_LOOPS, branch, carried, values_assigned
from playground.ir.pass_manager import Facts, Pass, Unchanged
from playground.language import hooks, scope
from playground.passes.track_warp_masks import WARP_OPS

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
_ABSORBING = {"arith.andi": 0, "arith.ori": -1, "arith.muli": 0}
# For each op, the operands whose bits it only moves or drops.
_MOVES_BITS = {"arith.andi": [0, 1], "arith.select": [1, 2]}
_MOVES_BITS |= {f"arith.{name}": [0] for name in "shli shrui shrsi extui extsi trunci".split()}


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
        is_full = self.gang == GangShape(limits.WARP_SIZE, "full")
        whole = blocks_of_whole_warps(kernel) if is_full else set()
        doubtful = [
            op
            for op in warp_ops
            if edit.name(op) == _SHUFFLE and (op in masked or op.operation.block not in whole)
        ]
        if not masked and not doubtful:
            return Unchanged()
        FlattenBranches().run(module, facts)  # In `a and b`, a false `b` then excuses `a`.
        suspects, buffers = _suspects(kernel, doubtful)
        size = len(edit.walk(kernel))
        with scope.in_pass(edit.body(kernel)):
            shadows = _Shadows(facts, suspects, ShadowMemory(buffers, facts))
            for op in masked:
                shadows.require_member(op)
            shadows.block(edit.body(kernel))
        facts.target["shuffle_check_ops"] = len(edit.walk(kernel)) - size
        return f"{len(doubtful)} shuffles may read an absent lane"


def _suspects(kernel: ir.OpView, shuffles: list[ir.OpView]) -> tuple[set[ir.Value], list[Buffer]]:
    """The values that depend on these shuffles, and the buffers that they are stored in."""
    buffers = list(followable_buffers(kernel))
    numbers = {op: number for number, buffer in enumerate(buffers) for op in buffer.accesses}
    reached: set[int] = set()
    variables = values_assigned(patterns.matching(kernel, BRANCHES_AND_LOOPS))
    found: set[ir.Value] = set()
    pending: list[ir.Value] = [op.result for op in shuffles]
    while pending:
        if (value := pending.pop()) not in found:
            found.add(value)
            for use in value.uses:
                pending += variables.get((use.owner, use.operand_number), use.owner.results)
                is_stored = edit.name(use.owner) == "llvm.store" and use.operand_number == 0
                number = numbers.get(use.owner)
                if is_stored and number is not None and number not in reached:
                    reached.add(number)
                    accesses = buffers[number].accesses
                    pending += [op.result for op in accesses if edit.name(op) == "llvm.load"]
    return found, [buffers[number] for number in sorted(reached)]


def _has_effect(op: ir.OpView) -> bool:
    """Whether an op does more than give results, leaving aside any ops inside it."""
    name = edit.name(op)
    if name == "func.call":
        return hooks.called(op) == hooks.EMIT
    return name in (*edit.LLVM_ATOMICS, *WARP_OPS) or not (op.results or name.startswith("scf."))


def _may_have_effect(branch_op: ir.OpView, doubtful: Container[ir.Value]) -> ir.Value:
    """Build a test of whether either side of a branch would have an effect, without running it.

    Arithmetic on sure values is copied, so that an inner `if lane == 0` can rule the effect out.
    """
    unknown: set[ir.Value] = set()
    copies: dict[ir.Value, ir.Value] = {}

    def side(block: ir.Block) -> ir.Value:
        may = edit.integer(0, 1)
        for op in list(block)[:-1]:
            is_known = not any(each in unknown or each in doubtful for each in op.operands)
            if is_known and edit.name(op).startswith(("arith.", REGISTER)):
                edit.clone(op, copies)
                continue
            unknown.update(op.results)
            if is_known and edit.name(op) == "scf.if":
                test, (then, *rest) = op.operands[0], map(side, edit.blocks(op))
                otherwise = rest[0] if rest else edit.integer(0, 1)
                may = arith.ori(may, arith.select(copies.get(test, test), then, otherwise))
            elif any(map(_has_effect, (op, *edit.walk(op)))):
                return edit.integer(1, 1)
        return may

    return reduce(arith.ori, map(side, edit.blocks(branch_op)))


def _word(number: int) -> ir.Value:
    return edit.integer(number, 32)


def _worst(shadows: Iterable[ir.Value | None]) -> ir.Value | None:
    present = [each for each in shadows if each is not None]
    return reduce(arith.minui, present) if present else None


def _is_good(shadow: ir.Value) -> ir.Value:
    return edit.compare("eq", shadow, GOOD)


def _unless(excused: ir.Value, shadow: ir.Value) -> ir.Value:
    return edit.as_value(arith.select(excused, _word(GOOD), shadow))


def _has_bit(bits: ir.Value, lane: ir.Value) -> ir.Value:
    return edit.compare("ne", arith.andi(arith.shrui(bits, lane), _word(1)), 0)


def _read_lane(members: ir.Value, word: ir.Value, lane: ir.Value) -> ir.Value:
    last = _word(limits.WARP_SIZE - 1)
    return edit.as_value(nvvm.shfl_sync(word.type, members, word, lane, last, nvvm.ShflKind.idx))


def _fail_unless(passes: ir.Value, site: ir.Value, lane: ir.Value) -> None:
    def fail() -> list[ir.Value]:
        hooks.call(hooks.FAIL, [site, arith.extui(edit.integer_type(), lane), edit.integer(0)])
        return []

    branch(passes, [], list, fail)


def _report(shadow: ir.Value | None) -> None:
    if shadow is not None:
        lane = arith.andi(shadow, _word(limits.WARP_SIZE - 1))
        _fail_unless(_is_good(shadow), arith.shrui(shadow, _word(_LANE_BITS)), lane)


@dataclass
class _Shadows:
    """Visits the ops in order, and builds the shadows of their results."""

    facts: Facts
    suspects: set[ir.Value]
    memory: ShadowMemory
    of: dict[ir.Value, ir.Value] = field(default_factory=dict)
    # For a ballot, and for what is shifted or masked out of one: the bits that its shadow is about.
    bad_bits: dict[ir.Value, ir.Value] = field(default_factory=dict)

    def _shadow(self, value: ir.Value) -> ir.Value:
        return self.of[value] if value in self.of else _word(GOOD)

    def require_member(self, op: ir.OpView) -> None:
        with edit.before(op):
            lane, site = (
                read_register("laneid").ir,
                self.facts.add_site(op, "barrier", *_NOT_IN_MASK),
            )
            _fail_unless(_has_bit(op.operands[0], lane), _word(site), lane)

    def block(self, block: ir.Block) -> None:
        for op in list(block)[:-1]:
            if edit.name(op) in BRANCHES_AND_LOOPS:
                self._structured(op)
            elif self.memory.covers(op) or any(
                each in self.of or each in self.suspects for each in (*op.operands, *op.results)
            ):
                with edit.before(op):
                    if (shadow := self._simple(op)) is not None:
                        self.of.update(dict.fromkeys(op.results, self._by_bits(op, shadow)))

    def _simple(self, op: ir.OpView) -> ir.Value | None:
        """Test what an op uses, and return the shadow of its results."""
        name, shadows = edit.name(op), [self.of.get(each) for each in op.operands]
        if self.memory.covers(op):
            return self._access(op)
        if name in WARP_OPS:
            _report(shadows[0])
        if name == _SHUFFLE:
            return self._shuffle(op)
        if all(each is None for each in shadows):
            return None
        if name == "nvvm.vote.sync":
            return self._vote(op)
        if name == "llvm.load" or _has_effect(op):
            _report(_worst(shadows))
            return None
        if name == "arith.select":
            return self._select(op)
        if name in _ABSORBING:
            return _worst(self._unless_absorbed(op, side) for side in (0, 1))
        return _worst(shadows)

    def _access(self, op: ir.OpView) -> ir.Value | None:
        """A load, a store or an atomic, in a buffer whose elements have shadows."""
        _report(self.of.get(address_of(op)))
        if edit.name(op) == "llvm.load":
            return self.memory.load(op)
        if edit.name(op) == "llvm.store":
            self.memory.store(op, self._shadow(op.operands[0]))
        else:
            _report(_worst([self.memory.load(op), *map(self.of.get, list(op.operands)[1:])]))
        return None

    def _select(self, op: ir.OpView) -> ir.Value | None:
        """The condition does not matter if both sides are the same."""
        test, a, b = op.operands
        if edit.is_vector(test):
            return _worst(map(self.of.get, op.operands))
        sides = self._shadow(a), self._shadow(b)
        chosen = edit.as_value(arith.select(test, *sides))
        if test not in self.of or not isinstance(a.type, ir.IntegerType | ir.FloatType):
            return _worst([chosen, self.of.get(test)])
        bits = edit.integer_type(a.type.width)
        same = edit.compare("eq", arith.bitcast(bits, a), arith.bitcast(bits, b))
        either = arith.minui(_unless(same, self.of[test]), arith.minui(*sides))
        return edit.as_value(arith.select(_is_good(self.of[test]), chosen, either))

    def _unless_absorbed(self, op: ir.OpView, side: int) -> ir.Value | None:
        """The shadow of one operand, unless the other makes it irrelevant, as in `x * 0`."""
        value, other = op.operands[side], op.operands[1 - side]
        if value not in self.of or edit.is_vector(value):
            return self.of.get(value)
        absorbs = edit.compare("eq", other, _ABSORBING[edit.name(op)])
        return edit.as_value(arith.select(absorbs, self._shadow(other), self.of[value]))

    def _vote(self, op: ir.OpView) -> ir.Value:
        """Every lane gets the shadow of the first bad vote."""
        members, given = op.operands[0], self._shadow(op.operands[1])
        bad = ballot(members, edit.compare("ne", given, GOOD))
        if edit.enum_name(op, "kind") == "ballot":
            self.bad_bits[op.result] = bad
        first = _read_lane(members, given, edit.as_value(math.cttz(bad)))
        return _unless(edit.compare("eq", bad, 0), first)

    def _by_bits(self, op: ir.OpView, shadow: ir.Value) -> ir.Value:
        """A ballot is good again once its bad bits have been masked off."""
        operands = list(op.operands)
        doubtful = [k for k, each in enumerate(operands) if each in self.of]
        if len(doubtful) != 1 or doubtful[0] not in _MOVES_BITS.get(edit.name(op), ()):
            return shadow
        if operands[doubtful[0]] not in self.bad_bits:
            return shadow
        operands[doubtful[0]] = self.bad_bits[operands[doubtful[0]]]
        bad = self.bad_bits[op.result] = edit.copy_op(op, operands, [op.result.type]).result
        return _unless(edit.compare("eq", bad, 0), shadow)

    def _shuffle(self, op: ir.OpView) -> ir.Value | None:
        members, value, *rest = op.operands
        given, word = self._shadow(value), members.type
        first_site = self.facts.add_site(op, "barrier", *_NO_SUCH_LANE)
        self.facts.add_site(op, "barrier", *_IDLE_LANE)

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
            return [arith.select(present, _read_lane(members, given, source.ir), absent.ir)]

        # Usually the whole warp is here with good values, and LLVM can often tell that.
        all_good = edit.compare("eq", ballot(members, _is_good(given)), -1)
        (shadow,) = branch(all_good, [word], lambda: [_word(GOOD)], moved)
        return _worst([shadow, *map(self.of.get, rest)])

    def _test_branch(self, op: ir.OpView, test: ir.Value) -> None:
        """A bad condition matters if either side may have an effect, whichever of them is taken."""
        if not attributes.CHECK.is_on(op):
            test = edit.as_value(arith.select(_may_have_effect(op, self.of), test, _word(GOOD)))
        _report(test)

    def _structured(self, op: ir.OpView) -> None:
        """A branch or a loop carries the shadows of its suspect variables as further variables."""
        name, word, test = edit.name(op), edit.integer_type(32), None
        with edit.before(op):
            if name == "scf.if" and (test := self.of.get(op.operands[0])) is not None:
                self._test_branch(op, test)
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
            self.block(block)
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
