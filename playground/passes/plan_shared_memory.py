"""The pass that gives each shared buffer its offset in the block's shared memory."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import reduce

from mlir import ir
from mlir.dialects import arith, memref

from playground import dtypes, limits
from playground.ir import attributes, edit, launch_values, patterns
from playground.ir.allocator import first_fit
from playground.ir.control_flow import static_trip_count
from playground.ir.locations import name_of, spans_of
from playground.ir.pass_manager import Facts, Pass, Refusal, Unchanged
from playground.language import allocation
from playground.passes import shared_addresses
from playground.passes.shared_addresses import is_reference, is_shared_pointer

# The ops that can reach shared memory through an integer.
_RAW_ACCESSES = (
    *shared_addresses.INLINE_PTX,
    "llvm.inttoptr",
    "llvm.getelementptr",
    "llvm.call_intrinsic",
    "memref.view",
    "nvvm.wgmma",
    "nvvm.tcgen05",
)
# Raw ops that are done with a pointer when they end, or that give one which can be followed. Any
# other may keep it, as an asynchronous copy does.
_DONE_AT_ONCE = (
    *("llvm.load", "llvm.atomicrmw", "llvm.cmpxchg", "llvm.intr.mem"),
    *("llvm.getelementptr", "llvm.select", "llvm.icmp", "llvm.ptrtoint"),
    *("nvvm.ldmatrix", "nvvm.stmatrix", "nvvm.wmma", "nvgpu.ldmatrix"),
)


def _is_in_shared_memory(value: ir.Value) -> bool:
    if isinstance(value.type, ir.MemRefType):
        return allocation.space_of(value.type) == allocation.SHARED
    return is_shared_pointer(value)


@dataclass(eq=False)
class _Buffer:
    op: ir.OpView
    # The first and last positions at which it may be used. A whole loop is one position.
    first: float = math.inf
    last: float = -math.inf

    @property
    def is_static(self) -> bool:
        return not len(self.op.operands)

    @property
    def nbytes(self) -> int:
        """Its size, leaving out the axes whose lengths are known only at launch."""
        count = math.prod(size for size in edit.shape(self.op.result) if size >= 0)
        return count * edit.size_of(edit.element_type(self.op.result))

    @property
    def alignment(self) -> int:
        """What its start must be a multiple of. `pg.nv` sets this for TMA and wgmma."""
        asked = edit.int_attr(self.op, "alignment") if "alignment" in self.op.attributes else 0
        return max(asked, limits.VECTOR_BYTES)


@dataclass
class _Liveness:
    """Numbers the ops in program order, and finds where each buffer is live and each barrier is."""

    aliases: dict[ir.Value, set[_Buffer]]
    # The position of each barrier outside loops, and that of the end of its block.
    barriers: list[tuple[int, int]] = field(default_factory=list)
    position: int = 0
    # Whether the kernel has ops that take raw addresses, and the buffers whose addresses escape.
    has_raw_accesses: bool = False
    escaped: set[_Buffer] = field(default_factory=set)

    def scan_kernel(self, kernel: ir.OpView) -> None:
        names = map(edit.name, edit.walk(kernel))
        self.has_raw_accesses = any(name.startswith(_RAW_ACCESSES) for name in names)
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
                self._record_uses(op, self.position)
                if self._ends_with_barrier(op):
                    here.append(self.position)
        self.barriers += [(position, self.position) for position in here]

    def _buffers_used_by(self, op: ir.OpView) -> set[_Buffer]:
        return {buffer for each in op.operands for buffer in self.aliases.get(each, ())}

    def _record_uses(self, op: ir.OpView, position: int) -> None:
        ops = [op, *edit.walk(op)] if op.regions else [op]
        reached = set().union(*map(self._buffers_used_by, ops))
        views = [result for result in op.results if is_reference(result)]
        for view in views:
            self.aliases.setdefault(view, reached)
        escapes = bool(reached) and any(map(self._escapes, ops))
        if escapes:
            self.escaped |= reached
        if escapes or op.regions or not (views or edit.name(op) in ("llvm.ptrtoint", "memref.dim")):
            for buffer in reached:
                buffer.first, buffer.last = min(buffer.first, position), position
        for each in ops:
            is_multicast = getattr(each, "multicastMask", None) is not None
            if is_multicast or edit.name(each) == "nvvm.mapa":  # Another block may be ahead.
                for buffer in reached:
                    buffer.first = 0

    def _escapes(self, op: ir.OpView) -> bool:
        """Whether the op puts a shared pointer where it cannot be followed, yet might be used."""
        name = edit.name(op)
        if name == "llvm.store":
            return is_shared_pointer(op.operands[0])
        if name.startswith((*edit.MACHINE_DIALECTS, "nvgpu.")) and not name.startswith(
            _DONE_AT_ONCE
        ):
            return any(map(_is_in_shared_memory, op.operands))
        return self.has_raw_accesses and shared_addresses.kind_given_by(op) is not None

    def _ends_with_barrier(self, op: ir.OpView) -> bool:
        """Whether this is a loop that surely runs, and whose body ends with a barrier."""
        if not static_trip_count(op):
            return False
        return [edit.name(each) for each in edit.body(op)][-2:-1] == ["gpu.barrier"]

    def can_share(self, a: _Buffer, b: _Buffer) -> bool:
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
    alignment: int = limits.VECTOR_BYTES

    def run(self, module: ir.Module, facts: Facts) -> str | None:
        kernel = edit.kernel_of(module)
        if not (allocs := patterns.matching(module.operation, {"memref.alloc"})):
            return Unchanged()
        for op in allocs:
            space = allocation.space_of(edit.memref_type(op.result))
            if op.operation.block != edit.body(kernel) or space != allocation.SHARED:
                raise Refusal.at(op, "a kernel has no heap to allocate from", "use pg.shared")
        # A pointer that is made from a plain number may reach a buffer that no op names.
        keeps_all = any(is_shared_pointer(op.result) for op in edit.find(kernel, {"llvm.inttoptr"}))
        buffers = [_Buffer(op) for op in reversed(allocs) if keeps_all or edit.is_used(op.result)]
        notes = self._plan(kernel, buffers, facts) if buffers else []
        for op in allocs:
            op.erase()
        return "; ".join(notes)

    def _plan(self, kernel: ir.OpView, buffers: list[_Buffer], facts: Facts) -> list[str]:
        fixed = [each for each in buffers if each.is_static and attributes.ADDRESS.is_on(each.op)]
        liveness = _Liveness({buffer.op.result: {buffer} for buffer in buffers})
        if len(fixed) < len(buffers):
            liveness.scan_kernel(kernel)
        # The buffers that have no address yet go above all those that have one.
        placed = {each: attributes.ADDRESS.of(each.op) for each in fixed}
        floor = max([0, *(start + each.nbytes for each, start in placed.items())])
        movable = [each for each in buffers if each.is_static and each not in placed]
        movable.sort(key=lambda each: -each.alignment)  # This order leaves the fewest gaps.
        requests = [(each, each.nbytes, max(each.alignment, self.alignment)) for each in movable]
        placed |= first_fit(requests, lambda a, b: not liveness.can_share(a, b), floor)
        largest = max(buffers, key=lambda each: each.nbytes if each.is_static else math.inf)
        facts.shared_spans = spans_of(largest.op.location)
        with ir.InsertionPoint.at_block_begin(edit.body(kernel)), largest.op.location:
            return _rewrite(edit.body(kernel), buffers, placed, liveness, facts)


def _rewrite(
    entry: ir.Block,
    buffers: list[_Buffer],
    placed: dict[_Buffer, int],
    liveness: _Liveness,
    facts: Facts,
) -> list[str]:
    """Replace each buffer with a view of the pool. Those sized at launch go after the rest."""
    total = edit.integer(max([0, *(start + buffer.nbytes for buffer, start in placed.items())]))
    offsets = {buffer: edit.integer(start) for buffer, start in placed.items()}
    sizes = {b: [launch_values.hoist(size, entry) for size in b.op.operands] for b in buffers}
    groups: list[list[_Buffer]] = []  # The buffers of a group start at the same byte.
    for buffer in buffers:
        if buffer not in placed:
            fits = (g for g in groups if all(liveness.can_share(buffer, other) for other in g))
            if (group := next(fits, None)) is None:
                groups.append(group := [])
            group.append(buffer)
    for group in groups:
        alignment = max(buffer.alignment for buffer in group)
        start = arith.andi(arith.addi(total, edit.integer(alignment - 1)), edit.integer(-alignment))
        offsets |= {buffer: start for buffer in group}
        total = arith.addi(start, reduce(arith.maxsi, (_dynamic_bytes(b, sizes[b]) for b in group)))
    dynamic = [size for each in sizes.values() for size in each]
    facts.shared = [launch_values.formula(value) for value in (total, *dynamic)]

    index = ir.IndexType.get()
    pool_type = allocation.memref_type(dtypes.i8, [None], allocation.SHARED)
    named = ir.Location.name("shared_memory", ir.Location.current)
    pool = memref.alloc(pool_type, [arith.index_cast(index, total)], [], loc=named)
    if (alignment := max(buffer.alignment for buffer in buffers)) > limits.VECTOR_BYTES:
        pool.owner.attributes["alignment"] = ir.IntegerAttr.get(edit.integer_type(), alignment)
    notes = []
    for buffer in buffers:
        old, shift = buffer.op.result, arith.index_cast(index, offsets[buffer])
        view = memref.view(old.type, pool, shift, sizes[buffer], loc=old.location)
        if not attributes.ADDRESS.is_on(buffer.op):
            # The simulator must not take what an earlier buffer left in these bytes for data.
            attributes.BUFFER.set(view.owner, (name_of(old) or "", edit.memref_type(old)))
        old.replace_all_uses_with(view)
        if buffer in placed and (label := name_of(old)):
            itemsize = edit.size_of(edit.element_type(old))
            facts.buffers.append((label, placed[buffer], list(edit.shape(old)), itemsize))
        where = f"byte {placed[buffer]}" if buffer in placed else "an offset known at launch"
        notes.append(f"{name_of(old) or 'a buffer'} is at {where}")
    return notes


def _dynamic_bytes(buffer: _Buffer, sizes: list[ir.Value]) -> ir.Value:
    return reduce(arith.muli, map(edit.as_i64, sizes), edit.integer(buffer.nbytes))
