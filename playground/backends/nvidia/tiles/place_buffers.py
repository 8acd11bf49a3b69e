"""The pass that gives each of a tile kernel's shared buffers its address."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mlir import ir

from playground import limits
from playground.backends.nvidia.tiles import tile_ir
from playground.ir import edit
from playground.ir.locations import name_of
from playground.ir.pass_manager import Facts, Pass


class Life(NamedTuple):
    first: int
    last: int
    nbytes: int


class Timeline:
    """Numbers the kernel's ops in order."""

    def __init__(self, kernel: ir.OpView) -> None:
        self._kernel = kernel
        self._places = {op.operation: place for place, op in enumerate(edit.walk(kernel))}

    def span_of(self, op: ir.OpView) -> tuple[int, int]:
        first = self._places[op.operation]
        return first, first + (len(edit.walk(op)) if op.regions else 0)

    def lives(self) -> dict[ir.Value, Life]:
        return {op.result: self._life(op) for op in edit.find(self._kernel, {"memref.alloc"})}

    def _life(self, alloc: ir.OpView) -> Life:
        """From the first use to the last. A loop that has only some of the uses counts whole."""
        chains = [[op, *tile_ir.ancestors(op)] for op in tile_ir.users(alloc.result)]
        whole_kernel = "pg.arrivals" in alloc.attributes
        early = whole_kernel or "pg.from_start" in alloc.attributes
        late = whole_kernel or "pg.to_end" in alloc.attributes
        # What the hardware does in the background goes on from one turn into the next.
        while not (early or late) and all(len(c) > 1 and c[-1] == chains[0][-1] for c in chains):
            chains = [chain[:-1] for chain in chains]
        firsts, lasts = zip(*(self.span_of(chain[-1]) for chain in chains), strict=True)
        first, last = 0 if early else min(firsts), len(self._places) if late else max(lasts)
        return Life(first, last, tile_ir.nbytes_of(alloc.result))


def first_fit(lives: Sequence[Life]) -> tuple[list[int], int]:
    """An address for each, and the bytes that they take in all. The largest go first."""
    places: dict[int, int] = {}
    for k in sorted(range(len(lives)), key=lambda k: -lives[k].nbytes):
        own, start = lives[k], 0
        alignment = min(1 << (own.nbytes - 1).bit_length(), limits.SHARED_ALIGNMENT)
        for other in sorted(places, key=places.__getitem__):
            at_once = lives[other].first <= own.last and own.first <= lives[other].last
            if at_once and places[other] < start + own.nbytes:
                start = max(
                    start, -(-(places[other] + lives[other].nbytes) // alignment) * alignment
                )
        places[k] = start
    total = max((start + lives[k].nbytes for k, start in places.items()), default=0)
    return [places[k] for k in range(len(lives))], total


def bytes_of(buffer: ir.Value) -> range:
    start = buffer.owner.attributes["pg.address"].value
    return range(start, start + tile_ir.nbytes_of(buffer))


@dataclass(frozen=True)
class PlaceBuffers(Pass):
    """Gives each shared buffer an address. Those that are never in use together share bytes.

    So the result of a matmul can leave through the memory that its operands came in by.
    """

    name = "place-buffers"

    def run(self, module: ir.Module, facts: Facts) -> str | None:
        lives = Timeline(edit.kernel_of(module)).lives()
        addresses, total = first_fit(list(lives.values()))
        notes = []
        for buffer, address in sorted(zip(lives, addresses, strict=True), key=lambda p: p[1]):
            buffer.owner.attributes["pg.address"] = ir.IntegerAttr.get(edit.integer_type(), address)
            notes.append(f"{name_of(buffer)} at {address}")
        return f"{total:,} bytes: {', '.join(notes)}" if notes else None
