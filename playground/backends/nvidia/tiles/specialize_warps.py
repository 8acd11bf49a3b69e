"""The pass that adds a producer warpgroup, and settles the size of the block."""

from __future__ import annotations

import itertools
from collections import defaultdict
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import gpu, nvvm, scf

from playground import limits
from playground.backends.nvidia.occupancy import register_budget
from playground.backends.nvidia.thread_ir import (
    WARPGROUP,
    Int,
    is_leader,
    one_lane_of,
    warpgroup_number,
    when,
)
from playground.backends.nvidia.tiles import dots, place_buffers, tensor_memory, tile_ir
from playground.backends.nvidia.tiles.machine import Machine
from playground.ir import attributes, edit, patterns
from playground.ir.control_flow import LOOPS, for_op, is_unsigned
from playground.ir.pass_manager import Facts, Pass

_CONSUMER_BARRIER = 1  # Barrier 0 is the whole block's.
# The ops that leave an accumulator in registers. The second loads one from tensor memory.
_ACCUMULATORS = (tile_ir.DOT, "vector.load")


@dataclass(frozen=True)
class SpecializeWarps(Pass):
    """Adds a producer warpgroup, whose one job is to keep the TMA rings full.

    It gets its own copy of the loops and of the index arithmetic, and runs ahead of the consumers.
    It needs few registers, so it hands the rest over for their accumulators.
    """

    name = "specialize-warps"
    machine: Machine

    def run(self, module: ir.Module, facts: Facts) -> str:
        kernel = edit.kernel_of(module)
        threads = limits.WARP_SIZE * attributes.WARPS.of(kernel)
        regions = list(filter(attributes.PRODUCER.is_on, edit.find(kernel, {"scf.execute_region"})))
        # Left to itself, the assembler may spill accumulators so that more blocks fit on an SM.
        if edit.find(kernel, _ACCUMULATORS):
            attributes.BLOCKS_PER_SM.set(kernel, 1)
        facts.target["threads"] = block = threads + WARPGROUP if regions else threads
        kernel.attributes["known_block_size"] = ir.DenseI32ArrayAttr.get([block, 1, 1])
        if not regions:
            buffers = edit.find(kernel, {"memref.alloc"})
            if any(map(attributes.ARRIVALS.is_on, buffers)):  # A `tcgen05` dot has some.
                with ir.InsertionPoint.after(buffers[-1]), kernel.location:
                    _initialize_mbarriers(kernel)
                    gpu.barrier()
            return f"{threads} threads, all with the same program"
        self._split(kernel, regions, threads, in_cluster="cluster" in facts.target)
        return f"{threads} consumer threads and {WARPGROUP} producer threads"

    def _split(
        self, kernel: ir.OpView, regions: list[ir.OpView], consumers: int, in_cluster: bool
    ) -> None:
        entry, needed, issuers = edit.body(kernel), _needed_by(regions), _issuers_regions(kernel)
        kept = _producer_registers(kernel, in_cluster)
        registers = self._consumer_registers(kernel, consumers, kept)
        patterns.rewrite(kernel, {"gpu.barrier"}, lambda op: _consumer_barrier(consumers))
        program = [op for op in list(entry)[:-1] if edit.name(op) != "memref.alloc"]
        with ir.InsertionPoint(edit.terminator(entry)), regions[0].location:
            _initialize_mbarriers(kernel)
            if in_cluster:
                _cluster_barrier()
            else:
                gpu.barrier()
            is_producer = warpgroup_number().compare("eq", consumers // WARPGROUP)
            producer, consumer = edit.blocks(edit.if_op(is_producer.value, has_else=True))
            with ir.InsertionPoint(producer):
                if registers:
                    nvvm.setmaxregister(kept, nvvm.SetMaxRegisterAction.decrease)
                with one_lane_of(consumers // limits.WARP_SIZE):
                    _copy_needed(program, needed, {})
                for number, own in issuers.items():
                    with one_lane_of(consumers // limits.WARP_SIZE + number):
                        _copy_needed(program, _needed_by(own), {})
                scf.yield_([])
            with ir.InsertionPoint(consumer):
                if registers:
                    nvvm.setmaxregister(registers, nvvm.SetMaxRegisterAction.increase)
                for op in program:
                    consumer.append(op)
                scf.yield_([])
            if in_cluster:  # Neither block ends with a copy under way.
                _cluster_barrier()
        for region in itertools.chain(regions, *issuers.values()):
            region.erase()
        for variable in edit.find(kernel, {"llvm.alloca"}):  # LLVM looks for them at the top.
            with ir.InsertionPoint.at_block_begin(entry), variable.location:
                variable.operands[0] = one = edit.integer(1)
            variable.move_after(one.owner)
        # No loop may poll for Interrupt: if one role left early, the other would hang.
        for loop in edit.find(kernel, LOOPS):
            attributes.SAFE.set(loop)

    def _consumer_registers(self, kernel: ir.OpView, consumers: int, kept: int) -> int:
        """The registers of a consumer once the producer keeps only `kept`, or 0 if none move."""
        if not self.machine.chip.has_specific_variant:  # `setmaxnreg` needs one.
            return 0
        buffers = edit.find(kernel, {"memref.alloc"})
        nbytes = max(place_buffers.bytes_of(op.result).stop for op in buffers)
        # With two blocks on an SM, one can multiply while the other stores its result.
        small = 2 * (nbytes + limits.SHARED_ALIGNMENT) <= self.machine.chip.shared_bytes
        small &= all(
            2 * (attributes.COLUMNS.get(op) or 0) <= tensor_memory.COLUMNS for op in buffers
        )
        # Those in tensor memory pass through the registers one at a time.
        held, loaded = (
            [tile_ir.nbytes_of(op.result) for op in edit.find(kernel, {name})]
            for name in _ACCUMULATORS
        )
        accumulator_bytes = sum(held) + max(loaded, default=0)
        if small and consumers == WARPGROUP and accumulator_bytes <= 512 * consumers:
            attributes.BLOCKS_PER_SM.set(kernel, 2)
        at_start = registers_at_start(kernel)
        spare = at_start * (consumers + WARPGROUP) - kept * WARPGROUP
        return spare // consumers // 8 * 8 if at_start < 256 else 0


def _producer_registers(kernel: ir.OpView, in_cluster: bool) -> int:
    if in_cluster:  # It also works out its peer's tiles.
        return 56
    methods = list(map(attributes.METHOD.of, edit.find(kernel, {tile_ir.DOT})))
    if methods.count(dots.WGMMA) > 1:  # As in attention, the consumers need all that they can get.
        return 24
    return 40


def registers_at_start(kernel: ir.OpView) -> int:
    """The registers of each thread in a kernel with a dot, before any are handed over."""
    threads = edit.ints_attr(kernel, "known_block_size")[0] * attributes.BLOCKS_PER_SM.of(kernel)
    return register_budget(threads)


def _issuers_regions(kernel: ir.OpView) -> dict[int, list[ir.OpView]]:
    """The code of each warp that issues `tcgen05` dots, by its number in the warpgroup."""
    found = defaultdict(list)
    for op in filter(attributes.ISSUER.is_on, edit.find(kernel, {"scf.execute_region"})):
        found[attributes.ISSUER.of(op)].append(op)
    return found


def _consumer_barrier(consumers: int) -> list[ir.Value]:
    which, count = (edit.integer(n, 32) for n in (_CONSUMER_BARRIER, consumers))
    nvvm.barrier(None, barrier_id=which, number_of_threads=count)
    return []


def _initialize_mbarriers(kernel: ir.OpView) -> None:
    tensor_memory.allocate(kernel)  # The barrier below serves for this too.
    with when(is_leader()):
        for op in filter(attributes.ARRIVALS.is_on, edit.find(kernel, {"memref.alloc"})):
            for slot in range(edit.shape(op.result)[0]):
                pointer = tile_ir.slot_pointer(op.result, Int.of(slot))
                nvvm.mbarrier_init(pointer, edit.integer(attributes.ARRIVALS.of(op), 32))
        nvvm.fence_mbarrier_init()


def _cluster_barrier() -> None:
    """It need not order any stores, since the mbarriers have a fence of their own."""
    nvvm.cluster_arrive_relaxed()
    nvvm.cluster_wait()


def _needed_by(regions: list[ir.OpView]) -> dict[ir.Operation, bool]:
    """The ops that the producer runs. False marks a loop or a branch of which it runs a part."""
    needed: dict[ir.Operation, bool] = {}
    worklist = [(region, True) for region in regions]
    while worklist:
        op, whole = worklist.pop()
        if needed.get(op.operation) in (True, whole) or edit.name(op) == "memref.alloc":
            continue
        needed[op.operation] = whole
        worklist += [(outer, False) for outer in tile_ir.ancestors(op)]
        if whole:
            inputs = [value for each in (op, *edit.walk(op)) for value in each.operands]
        else:
            inputs = list(op.operands)[:3]  # The condition of a branch, or the bounds of a loop.
        worklist += [(value.owner, True) for value in inputs if edit.producer(value)]
        if edit.name(op) == "llvm.alloca":  # A variable needs the stores that update it.
            worklist += [(use, True) for use in edit.users(op.result) if not use.results]
    return needed


def _copy_needed(
    ops: list[ir.OpView], needed: dict[ir.Operation, bool], mapping: dict[ir.Value, ir.Value]
) -> None:
    for op in ops:
        if op.operation not in needed:
            continue
        if attributes.PRODUCER.is_on(op) or attributes.ISSUER.is_on(op):
            for inner in list(edit.body(op))[:-1]:
                edit.clone(inner, mapping)
        elif needed[op.operation]:
            edit.clone(op, mapping)
        else:
            inputs = [mapping.get(value, value) for value in list(op.operands)[:3]]
            if edit.name(op) == "scf.for":
                with op.location:
                    copy = for_op(inputs, [], is_unsigned(op))
                mapping[edit.body(op).arguments[0]] = edit.body(copy).arguments[0]
            else:
                copy = edit.if_op(inputs[0], has_else=len(edit.blocks(op)) > 1, loc=op.location)
            for old, new in zip(edit.blocks(op), edit.blocks(copy), strict=True):
                with ir.InsertionPoint(new):
                    _copy_needed(list(old), needed, mapping)
                    scf.yield_([])
