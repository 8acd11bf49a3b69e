"""The pass that gives each shared buffer its place."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import reduce

from mlir import ir
from mlir.dialects import arith, memref

from playground import limits
from playground.ir import edit, launch_values
from playground.ir.locations import name_of, spans_of
from playground.ir.pass_manager import Facts, Pass, Refusal
from playground.language import allocation, dtypes
from playground.passes.insert_polls import static_trip_count
from playground.passes.shared_addresses import (
    INLINE_PTX,
    is_reference,
    is_shared_pointer,
    kind_given_by,
)

# The ops that can reach shared memory through an integer.
_RAW_ACCESSES = (
    *INLINE_PTX,
    "llvm.inttoptr",
    "llvm.call_intrinsic",
    "memref.view",
    "nvvm.wgmma",
    "nvvm.tcgen05",
)


@dataclass(eq=False)
class _Buffer:
    op: ir.OpView
    # Positions, in program order, between which it may be touched. A loop counts whole.
    first: float = math.inf
    last: float = -math.inf

    @property
    def nbytes(self) -> int | None:
        type_ = self.op.result.type
        if not type_.has_static_shape:
            return None
        return int(math.prod(type_.shape)) * edit.size_of(type_.element_type)


@dataclass
class _Timeline:
    """Numbers the ops, finds when each buffer is live, and notes what each barrier comes before."""

    aliases: dict[ir.Value, set[_Buffer]]
    # The position of each barrier outside loops, and that of the end of its block.
    barriers: list[tuple[int, int]] = field(default_factory=list)
    position: int = 0
    # Whether the kernel could use an address, and the buffers whose addresses it then lets out.
    has_raw_accesses: bool = False
    escaped: set[_Buffer] = field(default_factory=set)

    def scan_kernel(self, kernel: ir.OpView) -> None:
        self.has_raw_accesses = any(
            edit.name(op).startswith(_RAW_ACCESSES) for op in edit.walk(kernel)
        )
        self.scan(edit.body(kernel))
        for buffer in self.escaped:
            buffer.last = self.position

    def scan(self, block: ir.Block) -> None:
        here = []
        for op in block:
            self.position += 1
            if edit.name(op) == "gpu.barrier":
                here.append(self.position)
            elif edit.name(op) == "scf.if" and not any(map(is_reference, op.results)):
                for inner in edit.blocks(op):
                    self.scan(inner)
            else:
                self._touch(op, self.position)
                here += [self.position] * self._ends_with_barrier(op)
        self.barriers += [(position, self.position) for position in here]

    def _reached(self, op: ir.OpView) -> set[_Buffer]:
        return {buffer for each in op.operands for buffer in self.aliases.get(each, ())}

    def _touch(self, op: ir.OpView, position: int) -> None:
        ops = [op, *edit.walk(op)] if op.regions else [op]
        reached = set().union(*map(self._reached, ops))
        views = [result for result in op.results if is_reference(result)]
        for view in views:
            self.aliases.setdefault(view, reached)
        escapes = bool(reached) and any(map(self._lets_out, ops))
        if escapes:
            self.escaped |= reached
        if escapes or op.regions or not (views or edit.name(op) in ("llvm.ptrtoint", "memref.dim")):
            for buffer in reached:
                buffer.first, buffer.last = min(buffer.first, position), position

    def _lets_out(self, op: ir.OpView) -> bool:
        """Whether the op puts a shared pointer where it cannot be followed, yet might be used."""
        if edit.name(op) == "llvm.store":
            return is_shared_pointer(op.operands[0])
        if edit.name(op) in ("llvm.insertvalue", "llvm.addrspacecast"):
            return any(map(is_shared_pointer, op.operands))
        return self.has_raw_accesses and kind_given_by(op) is not None

    def _ends_with_barrier(self, op: ir.OpView) -> bool:
        """Whether this is a loop that surely runs, and whose last act in each turn is a barrier."""
        if not static_trip_count(op):
            return False
        return [edit.name(each) for each in edit.body(op)][-2:-1] == ["gpu.barrier"]

    def apart(self, a: _Buffer, b: _Buffer) -> bool:
        """Whether every thread is done with one buffer before any thread touches the other."""
        return any(
            early.first <= early.last <= position < late.first <= late.last <= end
            for position, end in self.barriers
            for early, late in ((a, b), (b, a))
        )


@dataclass(frozen=True)
class PlanSharedMemory(Pass):
    """Lays the shared buffers out in the block's one pool of shared memory.

    Two buffers share bytes when a barrier lies between the last use of one and the first use of
    the other. Less shared memory lets more blocks run at once. A buffer whose address is handed to
    raw ops may be used at any time after that.
    """

    name = "plan-shared-memory"
    looks_for = ("memref.alloc",)
    alignment: int = limits.VECTOR_BYTES

    def run(self, module: ir.Module, facts: Facts) -> str | None:
        entry = edit.body(edit.kernel_of(module))
        found = edit.find(module.operation, {"memref.alloc"})
        for op in found:
            if (
                op.operation.block != entry
                or allocation.space_of(op.result.type) != allocation.SHARED
            ):
                raise Refusal.at(op, "a kernel has no heap to allocate from", "use pg.shared")
        buffers = [_Buffer(op) for op in reversed(found) if edit.is_used(op.result)]
        for op in found:
            if not edit.is_used(op.result):
                op.erase()
        if not buffers:
            return None
        timeline = _Timeline({buffer.op.result: {buffer} for buffer in buffers})
        if not all("pg.address" in buffer.op.attributes for buffer in buffers):
            timeline.scan_kernel(edit.kernel_of(module))
        largest = max(buffers, key=lambda each: math.inf if each.nbytes is None else each.nbytes)
        facts.shared_spans = spans_of(largest.op.location)
        places = _place_static(
            [each for each in buffers if each.nbytes is not None], timeline, self.alignment
        )
        with ir.InsertionPoint.at_block_begin(entry), largest.op.location:
            notes = _rewrite(entry, buffers, places, timeline, facts)
        for buffer in buffers:
            buffer.op.erase()
        return "; ".join(notes)


def _place_static(
    buffers: list[_Buffer], timeline: _Timeline, alignment: int
) -> dict[_Buffer, int]:
    """First fit, above all that was placed by hand."""

    def end(buffer: _Buffer) -> int:
        return -(-(places[buffer] + (buffer.nbytes or 0)) // alignment) * alignment

    by_hand = [each for each in buffers if "pg.address" in each.op.attributes]
    places = {each: int(each.op.attributes["pg.address"].value) for each in by_hand}
    floor = max([0, *map(end, by_hand)])
    for buffer in buffers:
        if buffer in places:
            continue
        start = floor
        for other in sorted(places, key=places.__getitem__):
            in_the_way = places[other] < start + (buffer.nbytes or 0)
            if in_the_way and not timeline.apart(buffer, other):
                start = max(start, end(other))
        places[buffer] = start
    return places


def _rewrite(
    entry: ir.Block,
    buffers: list[_Buffer],
    places: dict[_Buffer, int],
    timeline: _Timeline,
    facts: Facts,
) -> list[str]:
    """Replace each allocation with a view of the pool. Sizes known at launch go after the rest."""
    ends = [start + (buffer.nbytes or 0) for buffer, start in places.items()]
    total = edit.integer(max([0, *ends]))
    offsets = {buffer: edit.integer(start) for buffer, start in places.items()}
    sizes = {b: [launch_values.hoist(size, entry) for size in b.op.operands] for b in buffers}
    groups: list[list[_Buffer]] = []
    for buffer in buffers:
        if buffer not in places:
            fits = (g for g in groups if all(timeline.apart(buffer, other) for other in g))
            if (group := next(fits, None)) is None:
                groups.append(group := [])
            group.append(buffer)
    for group in groups:
        start = arith.andi(
            arith.addi(total, edit.integer(limits.VECTOR_BYTES - 1)),
            edit.integer(-limits.VECTOR_BYTES),
        )
        offsets.update(dict.fromkeys(group, start))
        total = arith.addi(start, reduce(arith.maxsi, (_nbytes(b, sizes[b]) for b in group)))
    dynamic = [size for each in sizes.values() for size in each]
    facts.shared = [launch_values.formula(value) for value in (total, *dynamic)]

    index = ir.IndexType.get()
    pool_type = allocation.memref_type(dtypes.i8, [None], allocation.SHARED)
    named = ir.Location.name("shared_memory", ir.Location.current)
    pool = memref.alloc(pool_type, [arith.index_cast(index, total)], [], loc=named)
    notes = []
    for buffer in buffers:
        old, shift = buffer.op.result, arith.index_cast(index, offsets[buffer])
        view = memref.view(old.type, pool, shift, sizes[buffer], loc=old.location)
        if "pg.address" not in buffer.op.attributes:
            # The simulator must not take what an earlier buffer left in these bytes for data.
            name, type_ = ir.StringAttr.get(name_of(old) or ""), ir.TypeAttr.get(old.type)
            view.owner.attributes["pg.buffer"] = ir.DictAttr.get({"name": name, "type": type_})
        old.replace_all_uses_with(view)
        if buffer in places and (label := name_of(old)):
            itemsize = edit.size_of(old.type.element_type)
            facts.buffers.append((label, places[buffer], list(old.type.shape), itemsize))
        where = f"byte {places[buffer]}" if buffer in places else "an offset known at launch"
        notes.append(f"{name_of(old) or 'a buffer'} is at {where}")
    return notes


def _nbytes(buffer: _Buffer, sizes: list[ir.Value]) -> ir.Value:
    type_ = buffer.op.result.type
    fixed = math.prod(size for size in type_.shape if size >= 0) * edit.size_of(type_.element_type)
    return reduce(arith.muli, map(edit.as_i64, sizes), edit.integer(fixed))
