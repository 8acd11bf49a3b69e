"""The pass that makes a block's threads wait for each other where they share memory."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith, gpu

from playground.backends.nvidia.tiles import place_buffers, tensors, tile_ir
from playground.backends.nvidia.tiles.machine import Machine
from playground.ir import attributes, edit
from playground.ir.control_flow import LOOPS
from playground.ir.pass_manager import Facts, Pass


@dataclass(frozen=True, eq=False)
class _Access:
    memory: ir.Value
    shared: range | None  # Its bytes, if it is in shared memory.
    writes: bool
    ordered: bool  # A ring's own waits already order it after all earlier accesses.
    synchronizes: bool  # An atomic that may tell other blocks that earlier stores are done.
    # Two accesses with equal patterns need no barrier, as when a thread has the same elements in
    # both. None is equal to no pattern.
    pattern: Hashable


@dataclass(frozen=True)
class PlaceBarriers(Pass):
    """Puts a barrier between two accesses to the same memory, if either of them writes.

    The block's program reads as if one thread ran it, but one warp may be far ahead of another.
    Global memory counts too, unless each element is touched by the same thread both times.
    """

    name = "place-barriers"
    machine: Machine

    def run(self, module: ir.Module, facts: Facts) -> str:
        kernel = edit.kernel_of(module)
        placer = _Placer(kernel, self.machine)
        placer.block(edit.body(kernel), set())
        return f"barriers placed: {placer.count}"


class _Placer:
    def __init__(self, kernel: ir.OpView, machine: Machine) -> None:
        self.machine, self.count = machine, 0
        self._uses_atomic_results = tensors.uses_atomic_results(kernel)
        self._accesses: dict[ir.Operation, set[_Access]] = defaultdict(set)
        for op in edit.find(kernel, tensors.ACCESSES):
            user = tile_ir.dot_of(op) if tile_ir.is_dot_operand(op) else op
            self._accesses[user.operation].add(self._access(op))

    def _access(self, op: ir.OpView) -> _Access:
        memory = tensors.memory_of(op)
        shared = None if tensors.is_global(op) else place_buffers.bytes_of(memory)
        ordered = attributes.ORDERED.is_on(op)
        synchronizes = self._uses_atomic_results and edit.name(op) in edit.ATOMICS
        return _Access(memory, shared, tensors.writes(op), ordered, synchronizes, self._pattern(op))

    def _pattern(self, op: ir.OpView) -> Hashable:
        if not tensors.is_global(op):
            if attributes.OWN_ROWS.is_on(op):
                return "own rows", hash(tensors.memory_of(op))
            return "fills a ring" if attributes.FILLS_RING.is_on(op) else None
        if isinstance(op, tile_ir.Transfer):
            tile, memory = tile_ir.tile_of(op), op.base
            layout = tile_ir.layout_of(tile)
            one_owner = tensors.writes(op) or not layout.replicas
            on_grid = tensors.starts_on_tiles(op) and not tensors.may_slide(memory)
            if one_owner and on_grid and not attributes.ASYNC.is_on(op):
                return hash(memory), tile_ir.shape_of(tile), layout
        elif edit.name(op) == "memref.atomic_rmw" and not self._uses_atomic_results:
            kind = edit.int_attr(op, "kind")  # Sums, say, come out the same in any order.
            return None if kind == arith.AtomicRMWKind.assign else kind
        return None

    def _conflict(self, earlier: _Access, later: _Access) -> bool:
        if later.ordered or (later.pattern is not None and later.pattern == earlier.pattern):
            return False
        writes = earlier.writes or later.writes
        if earlier.shared is not None and later.shared is not None:
            a, b = earlier.shared, later.shared
            return writes and a.start < b.stop and b.start < a.stop
        if earlier.shared is not None or later.shared is not None:
            return False
        same = tensors.may_alias(earlier.memory, later.memory, self.machine)
        return earlier.synchronizes or later.synchronizes or (same and writes)

    def block(self, block: ir.Block, pending: set[_Access]) -> set[_Access]:
        """Place a block's barriers. It takes and returns the accesses since the last barrier."""
        for op in list(block):
            inside = [op, *(edit.find(op, (*tensors.ACCESSES, tile_ir.DOT)) if op.regions else ())]
            own = {access for each in inside for access in self._accesses.get(each.operation, ())}
            if edit.name(op) == "gpu.barrier":
                pending = set()
            elif any(self._conflict(earlier, later) for later in own for earlier in pending):
                with edit.before(op):
                    gpu.barrier()
                self.count, pending = self.count + 1, set()
            if edit.name(op) in LOOPS:
                pending = self._loop(op, pending)
            elif edit.name(op) == "scf.if":
                sides = [self.block(side, pending) for side in edit.blocks(op)]
                pending = set().union(*sides, pending if len(sides) < 2 else ())
            else:
                pending = pending | own
        return pending

    def _loop(self, loop: ir.OpView, entering: set[_Access]) -> set[_Access]:
        """Repeat until nothing changes, since one iteration's accesses are pending in the next."""
        while True:
            pending = leaving = entering
            for block in edit.blocks(loop):
                pending = self.block(block, pending)
                leaving = leaving | pending
            if pending <= entering:
                return leaving
            entering = entering | pending
