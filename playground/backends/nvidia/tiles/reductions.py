"""Reductions and scans within a warp: one step for each bit of the axis."""

from __future__ import annotations

from collections.abc import Callable

from mlir import ir
from mlir.dialects import arith, vector

from playground.backends.nvidia.tiles import integers, registers
from playground.backends.nvidia.tiles.layouts import Layout
from playground.language.constants import constant

Combine = Callable[[ir.Value, ir.Value], ir.Value]


def combiner(op: ir.OpView) -> Combine:
    kind = str(op.attributes["kind"]).removeprefix("#vector.kind<").removesuffix(">")
    is_float = isinstance(op.operands[0].type.element_type, ir.FloatType)
    suffix = "" if kind.startswith(("min", "max")) else "f" if is_float else "i"
    combine: Combine = getattr(arith, kind + suffix)
    return combine


def _partners(share: ir.Value, layout: Layout, bit: int) -> ir.Value:
    mask = 1 << layout.lanes.index(bit)
    return registers.pack([registers.from_other_lane(x, mask) for x in registers.unpack(share)])


def _halves(share: ir.Value, holds: list[int], bit: int) -> tuple[ir.Value, ir.Value, list[int]]:
    lower = [element for element in holds if not element >> bit & 1]
    upper = [element | 1 << bit for element in lower]
    return registers.pick(share, holds, lower), registers.pick(share, holds, upper), lower


def reduce(share: ir.Value, layout: Layout, bits: list[int], combine: Combine) -> ir.Value:
    """First within the thread, so that few values are shuffled. Every lane gets the result."""
    holds = layout.elements
    for bit in (bit for bit in bits if bit in layout.registers):
        lower, upper, holds = _halves(share, holds, bit)
        share = combine(lower, upper)
    for bit in (bit for bit in bits if bit in layout.lanes):
        share = combine(share, _partners(share, layout, bit))
    return share


def scan(
    share: ir.Value, layout: Layout, bits: list[int], add: Combine, inclusive: bool
) -> ir.Value:
    """Runs double in length: the upper of two neighbouring runs adds the lower one's total."""
    sums, totals, holds = share if inclusive else constant(0, share.type), share, layout.elements
    count, done = len(layout.elements), 0
    for bit in bits:
        done |= 1 << bit
        runs = [element & ~done for element in layout.elements]
        if bit in layout.registers:
            lower, upper, holds = _halves(totals, holds, bit)
            added = add(registers.pick(lower, holds, runs), sums)
            chosen = [k + count * (element >> bit & 1) for k, element in enumerate(layout.elements)]
            sums, totals = vector.shuffle(sums, added, chosen), add(lower, upper)
        else:
            other = _partners(totals, layout, bit)
            is_upper = (integers.thread_number() & 1 << layout.lanes.index(bit)).compare("ne", 0)
            mask = vector.broadcast(
                registers.vector_type(count, is_upper.value.type), is_upper.value
            )
            sums = arith.select(mask, add(registers.pick(other, holds, runs), sums), sums)
            totals = add(totals, other)
    return sums
