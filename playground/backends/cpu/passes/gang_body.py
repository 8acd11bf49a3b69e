"""Rewrites one thread's ops as a gang's, under a mask of the lanes that are running.

Branches and loops are left to gang_control.py, which calls this for each op inside them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial

from mlir import ir
from mlir.dialects import arith, llvm

from playground.backends.cpu.passes import gang_memory
from playground.backends.cpu.passes.lanes import Gang, Lanes, LazyCondition, Mask, Strided, Varying
from playground.backends.cpu.passes.strides import VARYING, Strides, is_pointer
from playground.ir import attributes, edit
from playground.ir.control_flow import branch
from playground.language import hooks

_ELEMENTWISE = ("arith.", "math.", "llvm.getelementptr", "llvm.ptrtoint", "llvm.inttoptr")
_LOGIC = ("arith.andi", "arith.ori", "arith.xori")
_MOST_LAZY_DEPTH = 4


@dataclass
class GangBody:
    """The gang's function, as it is being built. `values` maps each of the thread's values."""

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
        return self.gang.vector_type(value.type) if self.strides[value] is VARYING else value.type

    def carry(self, sources: Iterable[ir.Value], targets: Iterable[ir.Value]) -> list[ir.Value]:
        """The `sources`, in the types in which they cross into a region's `targets`."""
        return [
            self.gang.vector(self[source])
            if self.strides[target] is VARYING
            else self.gang.lane(self[source], 0)
            for source, target in zip(sources, targets, strict=True)
        ]

    def receive(self, targets: Iterable[ir.Value], carried: Iterable[ir.Value]) -> None:
        """The other end of `carry`: the `targets` now stand for the values that have crossed."""
        for target, value in zip(targets, carried, strict=True):
            stride = self.strides[target]
            lanes = Strided(value, stride) if isinstance(stride, int) else Varying(value)
            self.values[target] = lanes

    def emit(self, op: ir.OpView, mask: Mask) -> None:
        """Emit the gang's form of an op that has no regions."""
        if (results := self._results(op, mask)) is not None:
            self.values.update(zip(op.results, results, strict=True))

    def _results(self, op: ir.OpView, mask: Mask) -> Sequence[Lanes] | None:
        gang, name = self.gang, edit.name(op)
        if (special := self.special(op)) is not None:
            return special
        if name == "llvm.extractvalue" and op.operands[0] not in self.values:
            return None  # It was done together with the op that makes the struct.
        operands = [self[operand] for operand in op.operands]
        stride = self.strides[op.results[0]] if op.results else 0
        uniform = all(isinstance(each, Strided) and each.is_uniform for each in operands)
        if name == "nvvm.vote.sync":
            return [Strided(gang.where_true(operands[1], mask))]  # Every vote is a ballot here.
        if name == "gpu.subgroup_reduce":
            return [Strided(gang.reduce(edit.enum_name(op, "op"), gang.vector(operands[0])))]
        if stride is not VARYING and (op.results or uniform):
            return self._strided(op, operands)
        if lazy := _lazy_condition(op, operands):
            return [lazy]
        if name.startswith(_ELEMENTWISE):
            return list(map(Varying, self._elementwise(op, operands, mask)))
        if name == "nvvm.shfl.sync":
            _, value, source, _ = operands
            return [Varying(gang_memory.permute(gang, value, source, self.spare_memory()))]
        return self._memory_or_call(op, operands, mask)

    def _elementwise(self, op: ir.OpView, operands: list[Lanes], mask: Mask) -> list[ir.Value]:
        gang = self.gang
        types = [gang.vector_type(result.type) for result in op.results]

        def on_vectors() -> list[ir.Value]:
            return list(edit.copy_op(op, list(map(gang.vector, operands)), types).results)

        selects_floats = isinstance(op, arith.SelectOp) and isinstance(op.result.type, ir.FloatType)
        if selects_floats and isinstance(operands[0], LazyCondition):
            # A mask made of indices is costly to build, and is mostly all true.
            everyone = gang.agree(operands[0], True, mask)
            return branch(everyone, types, lambda: [gang.vector(operands[1])], on_vectors)
        return on_vectors()

    def _strided(self, op: ir.OpView, operands: list[Lanes]) -> list[Lanes]:
        """Lane 0 gives the base. If the stride is known only at run time, lane 1 gives that."""

        def at(number: int) -> list[ir.Value]:
            scalars = [self.gang.lane(each, number) for each in operands]
            return list(edit.copy_op(op, scalars, [result.type for result in op.results]).results)

        bases = at(0)
        stride = self.strides[op.results[0]] if bases else 0
        if isinstance(stride, int):
            return [Strided(base, stride) for base in bases]
        pair = [at(1)[0], bases[0]]
        if is_pointer(bases[0].type):
            pair = [llvm.ptrtoint(edit.integer_type(), each) for each in pair]
        return [Strided(bases[0], arith.subi(*pair))]

    def _memory_or_call(
        self, op: ir.OpView, operands: list[Lanes], mask: Mask
    ) -> list[Lanes] | None:
        gang, name = self.gang, edit.name(op)
        if name == "llvm.load" and attributes.TENSOR.is_on(op):
            return [Varying(gang_memory.load(gang, operands[0], op.result.type, mask))]
        if name == "llvm.store" and attributes.TENSOR.is_on(op):
            (value, address), nontemporal = operands, "nontemporal" in op.attributes
            gang_memory.store(gang, address, value, op.operands[0].type, mask, nontemporal)
        elif self._is_one_sum(op):
            total = gang_memory.sum_of_lanes(gang, operands[1], op.result.type, mask)
            edit.copy_op(op, [gang.lane(operands[0], 0), total], [total.type])
        elif hooks.called(op) == hooks.FAIL:
            # All lanes here have failed the same check, and the first is the one to report.
            edit.copy_op(op, [gang.lane(each, gang.first(mask)) for each in operands], [])
        else:
            ops, outputs = [op], list[ir.Value](op.results)
            if name == "llvm.cmpxchg":  # There are no vectors of structs, so take each one apart.
                ops += edit.users(op.result)
                outputs = [user.result for user in ops[1:]]
            types = [output.type for output in outputs]
            vectors = gang.for_each(mask, types, partial(self.one_lane, ops, outputs))
            self.values.update(zip(outputs, map(Varying, vectors), strict=True))
        return None

    def _is_one_sum(self, op: ir.OpView) -> bool:
        """Whether every lane atomically adds to one element, and the old value is unused."""
        if edit.name(op) != "llvm.atomicrmw" or edit.is_used(op.result):
            return False
        adds = llvm.AtomicBinOp(edit.int_attr(op, "bin_op")).name in ("add", "fadd")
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
                new = edit.copy_op(op, list(map(scalar, op.operands)), [r.type for r in op.results])
            scalars.update(zip(op.results, new.results, strict=True))
        return list(map(scalar, outputs))


def _lazy_condition(op: ir.OpView, operands: list[Lanes]) -> LazyCondition | None:
    """The op as a lazy condition, if it compares strided values or is logic on such conditions."""
    cheap = [each for each in operands if not isinstance(each, Varying)]
    if len(cheap) < len(operands):
        return None
    if edit.name(op) == "arith.cmpi":
        is_lazy = all(isinstance(each, Strided) for each in cheap)
    else:
        is_logic = edit.name(op) in _LOGIC and op.result.type == edit.integer_type(1)
        is_lazy = is_logic and max(map(_depth, cheap)) <= _MOST_LAZY_DEPTH
    return LazyCondition(op, cheap) if is_lazy else None


def _depth(lanes: Lanes) -> int:
    return 1 + max(map(_depth, lanes.operands)) if isinstance(lanes, LazyCondition) else 0
