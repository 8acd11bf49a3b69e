"""The pass that adds a producer warpgroup, and settles the size of the block."""

from __future__ import annotations

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import gpu, nvvm, scf

from playground import limits
from playground.backends.nvidia.tiles import place_buffers, slices, tile_ir
from playground.backends.nvidia.tiles.assign_layouts import warps_of
from playground.backends.nvidia.tiles.integers import (
    WARPGROUP,
    Int,
    is_first,
    warpgroup_number,
    when,
)
from playground.backends.nvidia.tiles.machine import Machine
from playground.ir import edit
from playground.ir.pass_manager import Facts, Pass

_SM_REGISTERS, _PRODUCER_REGISTERS = 65536, 40
_CONSUMER_BARRIER = 1  # Barrier 0 is the whole block's.


@dataclass(frozen=True)
class SpecializeWarps(Pass):
    """Adds a producer warpgroup, whose one job is to keep the TMA rings full.

    It gets its own copy of the loops and of the index arithmetic, and runs ahead of the consumers.
    It needs few registers, so it hands the rest over for their sums.
    """

    name = "specialize-warps"
    machine: Machine

    def run(self, module: ir.Module, facts: Facts) -> str:
        kernel = edit.kernel_of(module)
        threads = limits.WARP_SIZE * warps_of(kernel)
        regions = [
            op for op in edit.find(kernel, {"scf.execute_region"}) if "pg.producer" in op.attributes
        ]
        note = f"{threads} threads, all with the same program"
        if edit.find(kernel, {tile_ir.DOT}):  # Or the assembler may spill sums to fit more blocks.
            _ask_for_blocks(kernel, 1)
        facts.target["threads"] = block = threads + WARPGROUP * bool(regions)
        kernel.attributes["known_block_size"] = ir.DenseI32ArrayAttr.get([block, 1, 1])
        if regions:
            note = f"{threads} consumer threads and {WARPGROUP} producer threads"
            self._split(kernel, regions, threads)
        return note

    def _split(self, kernel: ir.OpView, regions: list[ir.OpView], consumers: int) -> None:
        entry, needed = edit.body(kernel), _needed_by(regions)
        buffers = [op.result for op in entry if edit.name(op) == "memref.alloc"]
        registers = self._consumer_registers(kernel, buffers, consumers)
        for op in edit.find(kernel, {"gpu.barrier"}):
            with edit.before(op):
                which, count = (edit.integer(n, 32) for n in (_CONSUMER_BARRIER, consumers))
                nvvm.barrier(None, barrier_id=which, number_of_threads=count)
            op.erase()
        program = [op for op in list(entry)[:-1] if edit.name(op) != "memref.alloc"]
        with ir.InsertionPoint(edit.terminator(entry)), regions[0].location:
            _initialize_mbarriers(buffers)
            is_producer = warpgroup_number().compare("eq", consumers // WARPGROUP)
            roles = scf.IfOp(is_producer.value, has_else=True)
            with ir.InsertionPoint(roles.then_block):
                if registers:
                    nvvm.setmaxregister(_PRODUCER_REGISTERS, nvvm.SetMaxRegisterAction.decrease)
                with when(is_first(WARPGROUP - 1)):
                    _copy_needed(program, needed, {})
                scf.yield_([])
            with ir.InsertionPoint(roles.else_block):
                if registers:
                    nvvm.setmaxregister(registers, nvvm.SetMaxRegisterAction.increase)
                for op in program:
                    roles.else_block.append(op)
                scf.yield_([])
        for region in regions:
            region.erase()
        for variable in edit.find(kernel, {"llvm.alloca"}):  # LLVM looks for them at the top.
            with ir.InsertionPoint.at_block_begin(entry), variable.location:
                variable.operands[0] = one = edit.integer(1)
            variable.move_after(one.owner)
        for loop in edit.find(
            kernel, tile_ir.LOOPS
        ):  # If one side left early, the other would hang.
            tile_ir.mark(loop, "pg.safe")

    def _consumer_registers(
        self, kernel: ir.OpView, buffers: list[ir.Value], consumers: int
    ) -> int:
        """How many a consumer can have once the producer has given its own up, or 0 for no need."""
        nbytes = max(place_buffers.bytes_of(buffer).stop for buffer in buffers)
        # With two blocks on an SM, one can multiply while the other stores its result.
        small = 2 * (nbytes + limits.SHARED_ALIGNMENT) <= self.machine.chip.shared_bytes
        sums = sum(tile_ir.nbytes_of(op.result) for op in edit.find(kernel, {tile_ir.DOT}))
        blocks = 2 if small and consumers == WARPGROUP and sums <= 512 * consumers else 1
        _ask_for_blocks(kernel, blocks)
        at_start = registers_at_start(kernel)
        spare = at_start * (consumers + WARPGROUP) - _PRODUCER_REGISTERS * WARPGROUP
        return spare // consumers // 8 * 8 if at_start < 256 else 0


def registers_at_start(kernel: ir.OpView) -> int:
    """How many each thread of a kernel with a dot has, before any are handed over."""
    threads = kernel.attributes["known_block_size"][0] * kernel.attributes["pg.blocks_per_sm"].value
    return int(_SM_REGISTERS // threads // 8 * 8)


def _ask_for_blocks(kernel: ir.OpView, count: int) -> None:
    kernel.attributes["pg.blocks_per_sm"] = ir.IntegerAttr.get(edit.integer_type(32), count)


def _initialize_mbarriers(buffers: list[ir.Value]) -> None:
    with when(is_first()):
        for buffer in buffers:
            if (arrivals := buffer.owner.attributes.get("pg.arrivals")) is not None:
                for slot in range(buffer.type.shape[0]):
                    place = tile_ir.slot_pointer(buffer, Int.of(slot))
                    nvvm.mbarrier_init(place, edit.integer(arrivals.value, 32))
        nvvm.fence_mbarrier_init()
    gpu.barrier()


def _needed_by(regions: list[ir.OpView]) -> dict[ir.Operation, bool]:
    """What the producer must run: True for a whole op, False for a loop's or a branch's shell."""
    needed: dict[ir.Operation, bool] = {}
    waiting = [(region, True) for region in regions]
    while waiting:
        op, whole = waiting.pop()
        if needed.get(op.operation) in (True, whole) or edit.name(op) == "memref.alloc":
            continue
        needed[op.operation] = whole
        waiting += [(outer, False) for outer in tile_ir.ancestors(op)]
        inputs = list(op.operands)[: None if whole else 3]
        inputs += [value for each in edit.walk(op) if whole for value in each.operands]
        waiting += [(value.owner, True) for value in inputs if edit.producer(value)]
        if edit.name(op) == "llvm.alloca":  # A variable is nothing without its updates.
            waiting += [(use, True) for use in tile_ir.users(op.result) if not use.results]
    return needed


def _copy_needed(
    ops: list[ir.OpView], needed: dict[ir.Operation, bool], renamed: dict[ir.Value, ir.Value]
) -> None:
    for op in ops:
        if "pg.producer" in op.attributes:
            for inner in list(edit.body(op))[:-1]:
                slices.copy(inner, renamed)
        elif needed.get(op.operation):
            slices.copy(op, renamed)
        elif op.operation in needed:
            inputs = [renamed.get(value, value) for value in list(op.operands)[:3]]
            if edit.name(op) == "scf.for":
                shell = scf.ForOp(*inputs, loc=op.location)
                renamed[op.induction_variable] = shell.induction_variable
            else:
                shell = scf.IfOp(inputs[0], has_else=len(edit.blocks(op)) > 1, loc=op.location)
            for old, new in zip(edit.blocks(op), edit.blocks(shell), strict=True):
                with ir.InsertionPoint(new):
                    _copy_needed(list(old), needed, renamed)
                    scf.yield_([])
