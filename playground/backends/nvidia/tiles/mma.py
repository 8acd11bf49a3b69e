"""A dot as `mma.sync` instructions, or as plain multiply-adds.

For `mma.sync` a warp multiplies 16 rows by 8 columns. With g = lane // 4 and t = lane % 4, a lane
has word t of row g of A, and of column g of B, in each 16 bytes along K. Its accumulators are
columns 2t and 2t + 1 of rows g and g + 8.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable

from mlir import ir
from mlir.dialects import arith, math, scf

from playground.backends.nvidia import thread_ir
from playground.backends.nvidia.thread_ir import Int
from playground.backends.nvidia.tiles import fragments
from playground.backends.nvidia.tiles.block_scales import ScaledMma
from playground.backends.nvidia.tiles.dots import Dot
from playground.backends.nvidia.tiles.layouts import Layout, axis_bits, combinations, log2
from playground.backends.nvidia.tiles.machine import Machine
from playground.backends.nvidia.tiles.shared_access import OperandReader, SharedTile
from playground.ir import attributes, edit
from playground.ir.control_flow import for_op
from playground.language.nv.warp_matrices import as_pair, mma_sync

# Gives the 32-bit word that starts at an element of an operand.
Words = Callable[[int], ir.Value]
Operand = SharedTile | ir.Value  # A tile in a buffer, or a fragment.


def words_in_registers(fragment: ir.Value, layout: Layout, itemsize: int) -> Words:
    numbers = dict(zip(layout.elements, fragments.unpack(fragment), strict=True))

    @functools.cache
    def word(first: int) -> ir.Value:
        return fragments.as_word([numbers[first + k] for k in range(4 // itemsize)])

    return word


def instruction_offsets(layout: Layout, bits: range, least: int) -> list[int]:
    """Where a thread's instructions start along one axis, if each covers `least` elements."""
    return combinations(b - bits.start for b in bits[log2(least) :] if b in layout.registers)


def _words(dot: Dot, side: int, operand: Operand, result: Layout, depth: int) -> Words:
    layout = dot.operand_layout(side, result)
    if not isinstance(operand, SharedTile):
        return words_in_registers(operand, layout, dot.itemsize)
    outer, along_k = (axis_bits(operand.shape)[axis] for axis in (side, 1 - side))
    packed, others = log2(4 // dot.itemsize), [bit for bit in outer if bit in layout.registers]
    # Fetch together the four words that consecutive instructions use.
    deeper = list(along_k[packed + 2 : log2(depth)])
    group = [*deeper, *others] if side else [others[0], *deeper, *others[1:]]
    return OperandReader(operand, layout, along_k[:packed], group[:2])


def _as_pairs(words: Words) -> Words:
    return functools.cache(lambda first: as_pair(words(first)))


def emit_mma(
    dot: Dot,
    a: Operand,
    b: SharedTile,
    fragment: ir.Value,
    layout: Layout,
    machine: Machine,
    scaled: ScaledMma | None = None,
) -> ir.Value:
    depth, sum_type = dot.depth(machine), edit.element_type(fragment)
    left, right = (_words(dot, side, x, layout, depth) for side, x in enumerate((a, b)))
    if dot.element == "f16":
        left, right = _as_pairs(left), _as_pairs(right)
    accumulators = dict(zip(layout.elements, fragments.unpack(fragment), strict=True))
    rows, columns = axis_bits((dot.m, dot.n))
    for k in range(0, dot.k, depth):
        halves = range(k, k + depth, 16 // dot.itemsize)
        for row in instruction_offsets(layout, rows, 16):
            from_a = [left((row + down) * dot.k + half) for half in halves for down in (0, 8)]
            for column in instruction_offsets(layout, columns, 8):
                from_b = [right(half * dot.n + column) for half in halves]
                own = [(row + down) * dot.n + column + v for down in (0, 8) for v in (0, 1)]
                before = [accumulators[element] for element in own]
                if scaled:
                    after = scaled(row, column, k, [*from_a, *from_b, *before])
                else:
                    after = mma_sync(depth, dot.ptx_type, dot.ptx_type, from_a, from_b, before)
                accumulators |= zip(own, fragments.fields(after, 4, sum_type), strict=True)
    return fragments.pack([accumulators[element] for element in layout.elements])


def emit_fma(
    dot: Dot, a: SharedTile, b: SharedTile, fragment: ir.Value, layout: Layout
) -> ir.Value:
    """A loop along K, which reads a few columns of A and rows of B and adds their products."""
    depth, sum_type = min(dot.k, 4), edit.element_type(fragment)
    rows, columns = axis_bits((dot.m, dot.n))
    loop = for_op([edit.integer(n, 32) for n in (0, dot.k, depth)], [fragment])
    attributes.SAFE.set(loop)
    with ir.InsertionPoint(body := edit.body(loop)):
        k = Int(body.arguments[0])
        accumulators: ir.Value = body.arguments[1]
        left, down = _strip(a.transpose(), layout.dropping(columns), k, depth, sum_type)
        right, across = _strip(b, layout.dropping(rows), k, depth, sum_type)
        for step in range(depth):
            x = fragments.select(left, down, [step * dot.m + e // dot.n for e in layout.elements])
            y = fragments.select(right, across, [step * dot.n + e % dot.n for e in layout.elements])
            if isinstance(sum_type, ir.FloatType):
                accumulators = math.fma(x, y, accumulators)
            else:
                accumulators = arith.addi(arith.muli(x, y), accumulators)
        scf.yield_([accumulators])
    return loop.result


def _strip(
    tile: SharedTile, own: Layout, k: Int, depth: int, sum_type: ir.Type
) -> tuple[ir.Value, list[int]]:
    """Load the thread's part of rows k to k + depth of a tile, and list its elements."""
    layout = Layout(own.bits + log2(depth), own.threads)
    images = [0] * log2(depth) + list(tile.swizzle[layout.bits :])
    extra = thread_ir.xor_of(k, images), functools.reduce(operator.or_, images, 0)
    fragment = tile.load(layout, extra)
    if tile.element != sum_type:
        widen = arith.extf if isinstance(sum_type, ir.FloatType) else arith.extsi
        fragment = widen(fragments.vector_type(len(layout.elements), sum_type), fragment)
    return fragment, layout.elements
