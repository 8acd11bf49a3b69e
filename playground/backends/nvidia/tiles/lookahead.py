"""Copies of a loop's loads, which load the tiles of another iteration."""

from __future__ import annotations

from collections.abc import Sequence

from mlir import ir
from mlir.dialects import arith, vector

from playground.backends.nvidia.thread_ir import Int
from playground.backends.nvidia.tiles import slices, tile_ir
from playground.backends.nvidia.tiles.machine import Machine
from playground.ir import edit
from playground.ir.control_flow import is_unsigned


class Lookahead:
    """Builds a loop's `loads` again, along with the ops that work out their addresses."""

    def __init__(self, loop: ir.OpView, loads: Sequence[ir.OpView], machine: Machine) -> None:
        self._loop, self._loads = loop, loads
        self._counter = Int(edit.body(loop).arguments[0])
        addresses = [value for load in loads for value in slices.inputs_of(load)]
        needed = slices.backward_slice(addresses, loop, machine, tiles=True)
        assert needed is not None
        self._needed = needed

    def at(self, counter: Int) -> list[ir.OpView]:
        """The loads of an iteration that the loop does run."""
        mapping = {self._counter.value: counter.value}
        for op in self._needed:
            edit.clone(op, mapping)
        return [edit.clone(load, mapping) for load in self._loads]

    def ahead(self, distance: int) -> list[ir.OpView]:
        """The loads of the iteration that is so far ahead of this one, if the loop runs that far.

        Otherwise they are masked, and read nothing. A branch would keep the assembler from putting
        their instructions among those of the dot.
        """
        start, stop, step = map(Int, list(self._loop.operands)[:3])
        reach = step * distance
        # Unlike the counter that is ahead, this limit cannot overflow.
        limit = stop - Int(arith.minui(reach.value, (stop - start).value))
        wanted = self._counter.compare("ult" if is_unsigned(self._loop) else "slt", limit)
        counter = self._counter + reach
        if any(map(slices.may_fail, (*self._needed, *self._loads))):
            # Only the indices of an iteration that does run are known to pass their checks.
            counter = wanted.select(counter, self._counter)
        return [_masked(load, wanted) for load in self.at(counter)]


def _masked(read: ir.OpView, wanted: Int) -> ir.OpView:
    """A gather is left as it is, and so reads the present iteration's tile again."""
    if not isinstance(read, vector.TransferReadOp):
        return read
    type_ = ir.VectorType.get(edit.shape(read.result), wanted.value.type)
    mask = tile_ir.with_layout(vector.broadcast(type_, wanted.value), tile_ir.own_layout(read))
    parts = read.base, read.indices, read.permutation_map, read.padding, read.in_bounds
    new = vector.TransferReadOp(read.result.type, *parts, mask=mask, loc=read.location)
    tile_ir.set_layout(new, tile_ir.own_layout(read))
    read.erase()
    return new
