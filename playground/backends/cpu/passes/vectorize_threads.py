"""The pass that puts a block's threads into SIMD lanes."""

from __future__ import annotations

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith, func, llvm, nvvm

from playground import limits
from playground.backends.cpu import records
from playground.backends.cpu.gangs import GangShape
from playground.backends.cpu.passes import gang_control, scheduling
from playground.backends.cpu.passes.gang_body import GangBody
from playground.backends.cpu.passes.imitate_warps import REGISTER
from playground.backends.cpu.passes.lanes import Gang, Lanes, Mask, Regular, branch
from playground.backends.cpu.passes.strides import Strides
from playground.ir import edit
from playground.ir.pass_manager import Facts, Pass, Refusal
from playground.language import allocation, hooks
from playground.passes.insert_polls import static_trip_count
from playground.passes.link_status import SHOULD_STOP


@dataclass(frozen=True)
class VectorizeThreads(Pass):
    """Rewrites one thread's program for a gang of threads that run in the lanes of SIMD registers.

    A value that all lanes share stays a scalar, neighbouring addresses become one vector load, and
    where lanes disagree on a branch the gang runs both sides under masks. A scheduler is added,
    which deals blocks out to the cores.
    """

    name = "vectorize-threads"
    shape: GangShape

    def run(self, module: ir.Module, facts: Facts) -> str:
        kernel = edit.kernel_of(module)
        shape = GangShape(1, "full") if self._needs_one_lane(kernel) else self.shape
        if self.shape.order == "linear":
            shape = GangShape(shape.lanes, "linear")
        _interleave_registers(kernel, shape.lanes)
        strides = Strides(kernel, shape)
        loops = edit.find(kernel, {"scf.for", "scf.while"})
        long = (
            static_trip_count(loop) is None and "pg.safe" not in loop.attributes for loop in loops
        )
        facts.target["open_loops"] = any(long)
        facts.target["polls"] = hooks.POLL in map(hooks.called, edit.find(kernel, {"func.call"}))
        ragged = [loop for loop in loops if edit.name(loop) == "scf.for"]
        ragged = [loop for loop in ragged if any(strides[b] != 0 for b in list(loop.operands)[:3])]
        for loop in ragged:
            gang_control.count_by_hand(loop)

        kernels = module.body.operations[0]
        for function in edit.find(kernels, {"func.func"}):
            module.body.append(function)
        with kernel.location:
            entry = scheduling.link_scheduler(module.body, len(edit.body(kernel).arguments))
            builder = _GangFunction(entry, kernel, shape)
            builder.build(Strides(kernel, shape) if ragged else strides)
            scheduling.write_round(module.body, len(edit.find(entry.owner, {"nvvm.barrier0"})) - 1)
        kernels.erase()
        del module.operation.attributes["gpu.container_module"]
        facts.target |= {"gang": shape.name, "register_bytes": builder.register_bytes}
        return f"{shape.lanes} lanes to a gang"

    def _needs_one_lane(self, kernel: ir.OpView) -> bool:
        """A raw op may give each thread a vector or a struct, and there are no vectors of those."""
        ops = edit.walk(kernel)
        for op in ops:
            if op.regions and edit.name(op) not in ("scf.if", "scf.for", "scf.while"):
                raise Refusal.at(op, f"the cpu target cannot run {edit.name(op)}", 'use "cuda"')
            compound = any(str(r.type).startswith(("vector", "!llvm.st")) for r in op.results)
            if compound and edit.name(op) != "llvm.cmpxchg":
                if any(edit.name(each) in ("nvvm.shfl.sync", "nvvm.vote.sync") for each in ops):
                    raise Refusal.at(
                        op,
                        "the cpu target cannot run raw vector ops in a kernel that shuffles",
                        'run it on the "sim" or the "cuda" target',
                    )
                return True
        return False


def _interleave_registers(kernel: ir.OpView, lanes: int) -> None:
    """Element k of every lane's `pg.registers` lies together, so that `r[k]` is one vector."""
    private = llvm.PointerType.get(allocation.REGISTERS)
    for op in edit.find(kernel, {"llvm.getelementptr"}):
        if op.result.type == private:
            op.attributes["elem_type"] = ir.TypeAttr.get(
                ir.VectorType.get([lanes], op.elem_type.value)
            )


class _GangFunction:
    """Builds `pg_gang`, and gives ids, arguments and memory their meaning on the CPU."""

    def __init__(self, entry: ir.Block, kernel: ir.OpView, shape: GangShape) -> None:
        self.kernel, self.shape, self.gang = kernel, shape, Gang(shape.lanes)
        self.entry = entry
        self.parameters = dict(zip(scheduling.PARAMETERS, entry.arguments, strict=True))
        self.register_bytes = 0
        self._spare: ir.Value | None = None

    def build(self, strides: Strides) -> None:
        body = self.body = GangBody(self.gang, strides, self._special, self._spare_memory)
        with ir.InsertionPoint(self.entry):
            for number, argument in enumerate(edit.body(self.kernel).arguments):
                with argument.location:
                    body.values[argument] = Regular(self._cell("arguments", number, argument.type))
            mask = self._running_lanes()
            # A gang starts here, as it resumes at a barrier. What is above is redone each time.
            nvvm.barrier0()
            body.block(edit.body(self.kernel), mask)
            func.return_([edit.integer(-1, 32)])

    def _cell(self, record: str, number: int, type_: ir.Type) -> ir.Value:
        address = edit.offset_pointer(self.parameters[record], number, edit.integer_type())
        return llvm.load(type_, address)

    def _place(self, field: str, bits: int) -> ir.Value:
        """Something about the gang's first thread."""
        half = edit.integer_type(16)
        with ir.InsertionPoint.at_block_begin(self.entry):
            position = records.PLACE_FIELDS.index(field)
            found = llvm.load(half, edit.offset_pointer(self.parameters["place"], position, half))
            return arith.extui(edit.integer_type(bits), found)

    def _running_lanes(self) -> Mask:
        if self.shape.order in ("full", "tile") or self.shape.lanes == 1:
            return Mask()
        width = self._cell("plan", records.PLAN_WIDTH, edit.integer_type())
        left = arith.subi(width, self._place("tid.x", 64))
        count = arith.minui(left, edit.integer(self.gang.count))
        bits = arith.subi(arith.shli(edit.integer(1), count), edit.integer(1))
        return Mask(arith.trunci(edit.integer_type(self.gang.count), bits))

    def _take_registers(self, nbytes: int) -> ir.Value:
        start = self.register_bytes
        self.register_bytes += records.aligned(nbytes * self.gang.count)
        return edit.offset_pointer(self.parameters["registers"], start, edit.integer_type(8))

    def _spare_memory(self) -> ir.Value:
        if self._spare is None:
            with ir.InsertionPoint.at_block_begin(self.entry):
                self._spare = self._take_registers(4)
        return self._spare

    def _special(self, op: ir.OpView) -> list[Lanes] | None:
        name = edit.name(op)
        if name.startswith(REGISTER):
            register = name.removeprefix(REGISTER)
            if register == "laneid":  # Only a tile kernel still has this.
                return [Regular(edit.integer(0, 32), 1)]
            if register in self.parameters:
                return [Regular(self.parameters[register])]
            if register in records.PLACE_FIELDS:
                return [Regular(self._place(register, 32), self.body.strides[op.result])]
            first = records.PLAN_BLOCK if register.startswith("ntid") else records.PLAN_GRID
            with ir.InsertionPoint.at_block_begin(self.entry):
                return [Regular(self._cell("plan", first + "xyz".index(name[-1]), op.result.type))]
        if name == "llvm.mlir.addressof":
            return [Regular(self.parameters["shared"])]
        if name == "llvm.alloca":
            nbytes = edit.size_of(op.elem_type.value) * (edit.constant_of(op.operands[0]) or 0)
            return [Regular(self._take_registers(nbytes), self.body.strides[op.result])]
        if hooks.called(op) == hooks.WHO:
            first = arith.muli(self.parameters["block"], edit.integer(limits.BLOCK_THREADS))
            return [
                Regular(arith.addi(first, self._place("flat", 64)), self.body.strides[op.result])
            ]
        if hooks.called(op) == hooks.POLL:
            self._poll()
            return []
        return None

    def _poll(self) -> None:
        flag, status = edit.integer_type(1), list(edit.body(self.kernel).arguments)[-1]

        def leave() -> list[ir.Value]:
            nvvm.exit()
            return []

        def look() -> list[ir.Value]:
            stop = func.call([flag], SHOULD_STOP, [self.gang.lane(self.body[status], 0)])
            return branch(stop, [], leave, list)

        cost = records.TILE_FUEL if self.shape.order == "tile" else 1
        burn = [self.parameters["core"], self.parameters["fuel"], edit.integer(cost, 32)]
        branch(func.call([flag], "pg_burn", burn), [], look, list)
