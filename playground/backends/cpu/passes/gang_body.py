"""Rewrites one thread's ops as a gang's, under a mask of the lanes that are running."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from mlir import ir
from mlir.dialects import arith, llvm

from playground.backends.cpu.passes import gang_control, gang_memory
from playground.backends.cpu.passes.lanes import (
    Gang,
    Irregular,
    Lanes,
    Mask,
    Regular,
    Test,
    branch,
    copy_op,
)
from playground.backends.cpu.passes.strides import IRREGULAR, Strides, is_pointer
from playground.ir import edit
from playground.language import hooks

_ELEMENTWISE = ("arith.", "math.", "llvm.getelementptr", "llvm.ptrtoint", "llvm.inttoptr")
_LOGIC = ("arith.andi", "arith.ori", "arith.xori")


@dataclass
class GangBody:
    gang: Gang
    strides: Strides
    # Builds the ops whose meaning the scheduler decides: ids, memory and polls. None for others.
    special: Callable[[ir.OpView], list[Lanes] | None]
    spare_memory: Callable[[], ir.Value]
    values: dict[ir.Value, Lanes] = field(default_factory=dict)
    # How many more ops may be emitted twice, for the case in which all lanes agree on a branch.
    spare_ops: int = 600

    def __getitem__(self, value: ir.Value) -> Lanes:
        return self.values[value]

    def type_of(self, value: ir.Value) -> ir.Type:
        """The type in which a value crosses the edge of a region."""
        irregular = self.strides[value] is IRREGULAR
        return self.gang.vector_type(value.type) if irregular else value.type

    def carry(self, sources: Iterable[ir.Value], targets: Iterable[ir.Value]) -> list[ir.Value]:
        return [
            self.gang.vector(self[source])
            if self.strides[target] is IRREGULAR
            else self.gang.lane(self[source], 0)
            for source, target in zip(sources, targets, strict=True)
        ]

    def receive(self, targets: Iterable[ir.Value], carried: Iterable[ir.Value]) -> None:
        for target, value in zip(targets, carried, strict=True):
            stride = self.strides[target]
            regular = isinstance(stride, int)
            self.values[target] = Regular(value, stride) if regular else Irregular(value)

    def block(self, block: ir.Block, mask: Mask) -> list[ir.Value]:
        """Emit a block's ops, and return the operands of its terminator."""
        *ops, end = block
        for op in ops:
            with op.location:
                if op.regions:
                    gang_control.emit(self, op, mask)
                elif (results := self._simple(op, mask)) is not None:
                    self.values.update(zip(op.results, results, strict=True))
        return list(end.operands)

    def _simple(self, op: ir.OpView, mask: Mask) -> Sequence[Lanes] | None:
        gang, name = self.gang, edit.name(op)
        if (special := self.special(op)) is not None:
            return special
        if name == "llvm.extractvalue" and op.operands[0] not in self.values:
            return None  # It was done together with the op that makes the struct.
        operands = [self[operand] for operand in op.operands]
        stride = self.strides[op.results[0]] if op.results else 0
        uniform = all(isinstance(each, Regular) and each.is_uniform for each in operands)
        if name == "nvvm.vote.sync":
            return [self._vote(op, operands[1], mask)]
        if name == "gpu.subgroup_reduce":
            kind = str(op.attributes["op"]).split()[-1].rstrip(">")
            return [Regular(gang.reduce(kind, gang.vector(operands[0])))]
        if stride is not IRREGULAR and (op.results or uniform):
            return self._regular(op, operands)
        if name == "arith.cmpi" and all(isinstance(each, Regular) for each in operands):
            return [Test(op, operands)]  # type: ignore[arg-type]
        if name in _LOGIC and op.result.type == edit.integer_type(1):
            if not any(isinstance(each, Irregular) or _depth(each) > 4 for each in operands):
                return [Test(op, operands)]  # type: ignore[arg-type]
        if name.startswith(_ELEMENTWISE):
            types = [gang.vector_type(result.type) for result in op.results]

            def plainly() -> list[ir.Value]:
                return list(copy_op(op, list(map(gang.vector, operands)), types).results)

            if name == "arith.select" and isinstance(operands[0], Test) and _is_float(op.result):
                # A mask made of indices is costly to build, and is mostly all true.
                everyone = gang.agree(operands[0], True, mask)
                return [
                    Irregular(*branch(everyone, types, lambda: [gang.vector(operands[1])], plainly))
                ]
            return list(map(Irregular, plainly()))
        if name == "nvvm.shfl.sync":
            _, value, source, _ = operands
            return [Irregular(gang_memory.permute(gang, value, source, self.spare_memory()))]
        return self._memory_or_call(op, operands, mask)

    def _regular(self, op: ir.OpView, operands: list[Lanes]) -> list[Lanes]:
        """Lane 0 gives the base. If the stride is not known yet, lane 1 gives that."""

        def at(number: int) -> list[ir.Value]:
            scalars = [self.gang.lane(each, number) for each in operands]
            return list(copy_op(op, scalars, [result.type for result in op.results]).results)

        bases = at(0)
        stride = self.strides[op.results[0]] if bases else 0
        if isinstance(stride, int):
            return [Regular(base, stride) for base in bases]
        pair = [at(1)[0], bases[0]]
        if is_pointer(bases[0].type):
            pair = [llvm.ptrtoint(edit.integer_type(), each) for each in pair]
        return [Regular(bases[0], arith.subi(*pair))]

    def _vote(self, op: ir.OpView, condition: Lanes, mask: Mask) -> Regular:
        gang = self.gang
        votes = gang.where_true(condition, mask)
        everyone = arith.cmpi(arith.CmpIPredicate.eq, votes, gang.bits(mask))
        nobody = arith.cmpi(arith.CmpIPredicate.eq, votes, edit.integer(0, gang.count))
        answers = {"ballot": votes, "any": gang.any(votes), "all": everyone}
        kind = str(op.attributes["kind"]).split()[-1].rstrip(">")
        return Regular(answers[kind] if kind in answers else arith.ori(everyone, nobody))

    def _memory_or_call(
        self, op: ir.OpView, operands: list[Lanes], mask: Mask
    ) -> list[Lanes] | None:
        gang, name = self.gang, edit.name(op)
        if name == "llvm.load" and "pg.tensor" in op.attributes:
            return [Irregular(gang_memory.load(gang, operands[0], op.result.type, mask))]
        if name == "llvm.store" and "pg.tensor" in op.attributes:
            gang_memory.store(
                gang,
                operands[1],
                operands[0],
                op.operands[0].type,
                mask,
                "nontemporal" in op.attributes,
            )
        elif self._is_one_sum(op):
            total = gang_memory.sum_of_lanes(gang, operands[1], op.result.type, mask)
            copy_op(op, [gang.lane(operands[0], 0), total], [total.type])
        elif hooks.called(op) == hooks.FAIL:
            # All lanes here have failed the same check, and the first is the one to report.
            copy_op(op, [gang.lane(each, gang.first(mask)) for each in operands], [])
        else:
            users = [use.owner for use in op.result.uses] if name == "llvm.cmpxchg" else []
            outputs = [user.result for user in users] if name == "llvm.cmpxchg" else op.results

            def one(number: ir.Value) -> list[ir.Value]:
                return self.one_lane([op, *users], outputs, number)

            vectors = gang.for_each(mask, [output.type for output in outputs], one)
            self.values.update(zip(outputs, map(Irregular, vectors), strict=True))
        return None

    def _is_one_sum(self, op: ir.OpView) -> bool:
        """An atomic add by every lane to the same element, whose old value nobody wants."""
        if edit.name(op) != "llvm.atomicrmw" or edit.is_used(op.result):
            return False
        adds = llvm.AtomicBinOp(op.attributes["bin_op"].value).name in ("add", "fadd")
        return adds and self.strides[op.operands[0]] == 0 and edit.size_of(op.result.type) >= 4

    def one_lane(
        self, ops: Sequence[ir.OpView], outputs: Iterable[ir.Value], number: ir.Value
    ) -> list[ir.Value]:
        """Copy ops as they are, for one lane alone."""
        scalars: dict[ir.Value, ir.Value] = {}

        def scalar(value: ir.Value) -> ir.Value:
            return scalars[value] if value in scalars else self.gang.lane(self[value], number)

        for op in ops:
            with op.location:
                new = copy_op(op, list(map(scalar, op.operands)), [r.type for r in op.results])
            scalars.update(zip(op.results, new.results, strict=True))
        return list(map(scalar, outputs))


def _is_float(value: ir.Value) -> bool:
    return isinstance(value.type, ir.FloatType)


def _depth(lanes: Lanes) -> int:
    return 1 + max(map(_depth, lanes.operands)) if isinstance(lanes, Test) else 0
