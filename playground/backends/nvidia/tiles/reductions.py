"""Reductions and scans within a warp: one step for each bit of the axis."""

from __future__ import annotations

import functools
from collections.abc import Callable
from functools import partial

from mlir import ir
from mlir.dialects import arith, vector

from playground.backends.nvidia import thread_ir
from playground.backends.nvidia.tiles import fragments
from playground.backends.nvidia.tiles.layouts import Layout, combinations
from playground.ir import edit
from playground.ir.constants import constant
from playground.ir.pass_manager import Refusal

Combine = Callable[[ir.Value, ir.Value], ir.Value]
# A thread has 32 neighbours only in a tile from tensor memory. Eight chains then run side by side.
_LONG_ROW_BITS, _CHAIN_BITS = 5, 3


def combiner(op: ir.OpView) -> Combine:
    """The builder of the `arith` op that a reduction or a scan combines elements with."""
    return partial(edit.combine, edit.enum_name(op, "kind"))


def first_of(scan: vector.ScanOp) -> float | None:
    """The first number of an exclusive scan, or None for an inclusive one."""
    if scan.inclusive.value:
        return None
    if (first := edit.number_of(scan.initial_value)) is None:
        problem = "on a GPU, an exclusive vector.scan must start from a constant"
        raise Refusal.at(scan, problem, "combine the start with the scan's result yourself")
    return first


def _partners(fragment: ir.Value, layout: Layout, bit: int) -> ir.Value:
    """The fragment of the lane whose elements differ from this lane's only in `bit`."""
    mask = 1 << layout.lanes.index(bit)
    return fragments.pack([fragments.from_other_lane(x, mask) for x in fragments.unpack(fragment)])


def _halves(fragment: ir.Value, held: list[int], bit: int) -> tuple[ir.Value, ir.Value, list[int]]:
    lower = [element for element in held if not element >> bit & 1]
    upper = [element | 1 << bit for element in lower]
    return fragments.select(fragment, held, lower), fragments.select(fragment, held, upper), lower


def _chain(
    fragment: ir.Value, held: list[int], bits: list[int], combine: Combine
) -> tuple[ir.Value, list[int]]:
    """Reduce along these bits one element after another, and not as a tree.

    sm_100 then takes the maximum of three numbers at once, and adds two neighbours at once.
    """
    steps = combinations(bits)
    firsts = [element for element in held if not element & steps[-1]]
    parts = (fragments.select(fragment, held, [each | step for each in firsts]) for step in steps)
    return functools.reduce(combine, parts), firsts


def reduce(fragment: ir.Value, layout: Layout, bits: list[int], combine: Combine) -> ir.Value:
    """Reduce within each thread first, so few values are shuffled. Every lane gets the result."""
    held, own = layout.elements, [bit for bit in bits if bit in layout.registers]
    if layout.contiguous_bits >= _LONG_ROW_BITS and len(own) > _CHAIN_BITS:
        fragment, held = _chain(fragment, held, own[_CHAIN_BITS:], combine)
        own = own[:_CHAIN_BITS]
    for bit in own:
        lower, upper, held = _halves(fragment, held, bit)
        fragment = combine(lower, upper)
    for bit in (bit for bit in bits if bit in layout.lanes):
        fragment = combine(fragment, _partners(fragment, layout, bit))
    return fragment


def scan(
    fragment: ir.Value, layout: Layout, bits: list[int], add: Combine, first: float | None
) -> ir.Value:
    """Each step joins pairs of scanned runs: the upper run adds the total of the lower one.

    `first` is as `first_of` gives it.
    """
    sums = fragment if first is None else constant(first, fragment.type)
    totals, held = fragment, layout.elements
    count, done = len(layout.elements), 0
    for bit in bits:
        done |= 1 << bit
        runs = [element & ~done for element in layout.elements]
        if bit in layout.registers:
            lower, upper, held = _halves(totals, held, bit)
            added = add(fragments.select(lower, held, runs), sums)
            chosen = [k + count * (element >> bit & 1) for k, element in enumerate(layout.elements)]
            sums, totals = vector.shuffle(sums, added, chosen), add(lower, upper)
        else:
            other = _partners(totals, layout, bit)
            is_upper = (thread_ir.thread_number() & 1 << layout.lanes.index(bit)).compare("ne", 0)
            bools = fragments.vector_type(count, edit.integer_type(1))
            mask = vector.broadcast(bools, is_upper.value)
            sums = arith.select(mask, add(fragments.select(other, held, runs), sums), sums)
            totals = add(totals, other)
    return sums
