"""The pass that splits each thread's fragment of a tile into scalars."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from mlir import ir
from mlir.dialects import llvm, vector

from playground.backends.nvidia.tiles import fragments
from playground.ir import edit
from playground.ir.pass_manager import Facts, Pass

_PAIRED = ("arith.addf", "arith.subf", "arith.mulf", "math.fma")


@dataclass(frozen=True)
class SplitRegisters(Pass):
    """Gives each element of a thread's fragment its own value, as it has its own register.

    A GPU thread has no vector arithmetic. Left with long vectors, LLVM is slow, and pairs floats up
    in a way that makes the assembler run wgmma instructions one at a time. The exception is sm_100,
    which can work on two f32 at once. That pays for the long rows that come from tensor memory.
    """

    name = "split-registers"

    def run(self, module: ir.Module, facts: Facts) -> None:
        splitter = _Splitter(pairs_floats="tensor_memory_columns" in facts.target)
        splitter.block(edit.body(edit.kernel_of(module)))
        for op in reversed(splitter.dead_ops):
            op.erase()
        for block, count in splitter.dead_arguments:
            for _ in range(count):
                block.erase_argument(0)


def _width(type_: ir.Type) -> int:
    """How many elements a branch or a loop carries in one value. Narrow ones fill a 32-bit word."""
    size, count = edit.size_of(edit.element_type(type_)), edit.shape(type_)[0]
    is_mask = edit.width(type_) == 1
    return 1 if is_mask or size >= 4 else min(4 // size, count)


def _part_types(type_: ir.Type) -> list[ir.Type]:
    if not isinstance(type_, ir.VectorType):
        return [type_]
    width = _width(type_)
    part = type_.element_type if width == 1 else ir.VectorType.get([width], type_.element_type)
    return [part] * (type_.shape[0] // width)


def _can_pair(op: ir.OpView) -> bool:
    """A product that must be rounded by itself is left alone, so that nothing can fuse it."""
    name = edit.name(op)
    if name == "arith.mulf" and "contract" not in str(op.attributes["fastmath"]):
        return False
    return name in _PAIRED and isinstance(edit.element_type(op.result), ir.F32Type)


def _as_pair(op: ir.OpView, low: Sequence[ir.Value], high: Sequence[ir.Value]) -> list[ir.Value]:
    """One op on two neighbours, given the operands of each."""
    operands = [fragments.pack(pair) for pair in zip(low, high, strict=True)]
    if edit.name(op) == "math.fma":  # Its usual lowering would take the pair apart again.
        return fragments.unpack(llvm.intr_fma(*operands))
    return fragments.unpack(edit.copy_op(op, operands, [operands[0].type]).result)


@dataclass
class _Splitter:
    pairs_floats: bool
    numbers: dict[ir.Value, list[ir.Value]] = field(default_factory=dict)  # Each vector's scalars.
    dead_ops: list[ir.OpView] = field(default_factory=list)
    dead_arguments: list[tuple[ir.Block, int]] = field(default_factory=list)

    def block(self, block: ir.Block) -> None:
        ops, old = list(block), list(block.arguments)
        if any(map(edit.is_vector, old)):
            parts = [(type_, each.location) for each in old for type_ in _part_types(each.type)]
            new = [block.add_argument(*part) for part in parts]
            with edit.before(ops[0]):
                self._replace(old, new)
            self.dead_arguments.append((block, len(old)))
        for op in ops:
            for inner in edit.blocks(op):
                self.block(inner)
            if any(map(edit.is_vector, (*op.operands, *op.results))):
                with edit.before(op):
                    self._op(op)

    def _replace(self, old: Sequence[ir.Value], new: Sequence[ir.Value]) -> None:
        parts = iter(new)
        for value in old:
            if not edit.is_vector(value):
                value.replace_all_uses_with(next(parts))
                continue
            own = [next(parts) for _ in _part_types(value.type)]
            self.numbers[value] = [x for part in own for x in fragments.unpack(part)]

    def _parts(self, value: ir.Value) -> list[ir.Value]:
        if not edit.is_vector(value):
            return [value]
        numbers, width = self.numbers[value], _width(value.type)
        return [fragments.join(numbers[k : k + width]) for k in range(0, len(numbers), width)]

    def _structured(self, op: ir.OpView) -> None:
        operands = [part for each in op.operands for part in self._parts(each)]
        types = [type_ for result in op.results for type_ in _part_types(result.type)]
        new = edit.with_regions_of(op, types, operands)
        self._replace(list(op.results), list(new.results))
        if op.regions:
            self.dead_ops.append(op)
        else:
            op.erase()

    def _op(self, op: ir.OpView) -> None:
        name, operands = edit.name(op), list(op.operands)
        if name in edit.STRUCTURED:
            self._structured(op)
            return
        if name in ("vector.to_elements", "vector.extract"):
            numbers = self.numbers[operands[0]]
            if isinstance(op, vector.ExtractOp):
                numbers = [numbers[op.static_position[0]]]
            for result, number in zip(op.results, numbers, strict=True):
                result.replace_all_uses_with(number)
        elif (made := self._scalarize(op)) is not None:
            self.numbers[op.result] = made
        else:  # A load, a store or a tensor core's operand is a short vector in the hardware too.
            for position, operand in enumerate(operands):
                if edit.is_vector(operand):
                    op.operands[position] = fragments.pack(self.numbers[operand])
            with ir.InsertionPoint.after(op):
                self.numbers |= {x: fragments.unpack(x) for x in op.results if edit.is_vector(x)}
            return
        self.dead_ops.append(op)

    def _scalarize(self, op: ir.OpView) -> list[ir.Value] | None:
        """The elements of an op's result, or None if the op has to stay a vector op."""
        name, operands = edit.name(op), list(op.operands)
        if name == "vector.from_elements":
            return operands
        if isinstance(op, vector.ShuffleOp):
            both = self.numbers[operands[0]] + self.numbers[operands[1]]
            return [both[k] for k in op.mask]
        if not name.startswith(("arith.", "math.", "vector.broadcast")):
            return None
        element, count = edit.element_type(op.result), edit.shape(op.result)[0]
        if name == "vector.broadcast":
            return operands * count
        if name == "arith.constant":
            splat = ir.DenseElementsAttr(op.attributes["value"]).get_splat_value()
            return [edit.constant_from(element, splat)] * count
        rows = list(zip(*(self.numbers.get(x) or [x] * count for x in operands), strict=True))
        if self.pairs_floats and _can_pair(op) and len(set(rows)) == count > 1:
            return [x for k in range(0, count, 2) for x in _as_pair(op, rows[k], rows[k + 1])]
        # Equal rows, which come from broadcasts, share one op.
        made = {row: edit.copy_op(op, row, [element]) for row in dict.fromkeys(rows)}
        return [made[row].result for row in rows]
