"""The pass that gives each of a tile kernel's shared buffers its address."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from mlir import ir

from playground import limits
from playground.backends.nvidia.tiles import tile_ir
from playground.ir import attributes, edit
from playground.ir.allocator import first_fit
from playground.ir.locations import name_of
from playground.ir.pass_manager import Facts, Pass


class LiveRange(NamedTuple):
    first: int
    last: int
    nbytes: int

    def overlaps(self, other: LiveRange) -> bool:
        return other.first <= self.last and self.first <= other.last


class Liveness:
    """Numbers the kernel's ops in program order, and finds between which each buffer is live."""

    def __init__(self, kernel: ir.OpView) -> None:
        self._kernel = kernel
        self._positions = {op.operation: position for position, op in enumerate(edit.walk(kernel))}

    def span_of(self, op: ir.OpView) -> tuple[int, int]:
        first = self._positions[op.operation]
        return first, first + (len(edit.walk(op)) if op.regions else 0)

    def live_ranges(self) -> dict[ir.Value, LiveRange]:
        return {op.result: self._live_range(op) for op in edit.find(self._kernel, {"memref.alloc"})}

    def _live_range(self, alloc: ir.OpView) -> LiveRange:
        """From the first use to the last. A loop with only some of the uses is all included."""
        chains = [[op, *tile_ir.ancestors(op)] for op in edit.users(alloc.result)]
        whole_kernel = attributes.ARRIVALS.is_on(alloc)
        early = whole_kernel or attributes.FROM_START.is_on(alloc)
        late = whole_kernel or attributes.TO_END.is_on(alloc)
        # Skip the ops that enclose every use, unless the hardware uses the buffer in the
        # background: that goes on from one iteration of a loop into the next.
        while not (early or late) and all(len(c) > 1 and c[-1] == chains[0][-1] for c in chains):
            chains = [chain[:-1] for chain in chains]
        firsts, lasts = zip(*(self.span_of(chain[-1]) for chain in chains), strict=True)
        first, last = 0 if early else min(firsts), len(self._positions) if late else max(lasts)
        return LiveRange(first, last, tile_ir.nbytes_of(alloc.result))


def allocate(live: Mapping[ir.Value, LiveRange]) -> tuple[dict[ir.Value, int], int]:
    """An address for each buffer, and the bytes that they take in all. The largest go first."""
    requests = [
        (buffer, nbytes, min(1 << (nbytes - 1).bit_length(), limits.SHARED_ALIGNMENT))
        for buffer, (_, _, nbytes) in sorted(live.items(), key=lambda pair: -pair[1].nbytes)
    ]
    starts = first_fit(requests, lambda a, b: live[a].overlaps(live[b]))
    return starts, max((start + live[each].nbytes for each, start in starts.items()), default=0)


def bytes_of(buffer: ir.Value) -> range:
    start = attributes.ADDRESS.of(buffer.owner)
    return range(start, start + tile_ir.nbytes_of(buffer))


@dataclass(frozen=True)
class PlaceBuffers(Pass):
    """Gives each shared buffer an address. Those that are never in use together share bytes.

    For example, a matmul's result can be staged in the bytes that held its operands.
    """

    name = "place-buffers"

    def run(self, module: ir.Module, facts: Facts) -> str | None:
        live = Liveness(edit.kernel_of(module)).live_ranges()
        addresses, total = allocate(live)
        notes = []
        for buffer in sorted(live, key=lambda each: addresses[each]):
            attributes.ADDRESS.set(buffer.owner, addresses[buffer])
            notes.append(f"{name_of(buffer)} at {addresses[buffer]}")
        return f"{total:,} bytes: {', '.join(notes)}" if notes else None
