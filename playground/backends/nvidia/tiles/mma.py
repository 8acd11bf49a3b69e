"""A dot as `mma.sync` instructions, or as plain multiply-adds.

For `mma.sync` a warp multiplies 16 rows by 8 columns. With g = lane // 4 and t = lane % 4, a lane
has word t of row g of A, and of column g of B, in each 16 bytes along K. Its sums are columns 2t
and 2t + 1 of rows g and g + 8.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable

from mlir import ir
from mlir.dialects import arith, llvm, math, nvvm, scf

from playground.backends.nvidia.tiles import integers, registers, shared_access, tile_ir
from playground.backends.nvidia.tiles.dots import Dot
from playground.backends.nvidia.tiles.integers import Int
from playground.backends.nvidia.tiles.layouts import Layout, axis_bits, combinations, log2
from playground.backends.nvidia.tiles.machine import Machine
from playground.backends.nvidia.tiles.shared_access import Stored
from playground.ir import edit

# Gives the 32-bit word that starts at an element of an operand.
Words = Callable[[int], ir.Value]


def words_in_registers(share: ir.Value, layout: Layout, itemsize: int) -> Words:
    numbers = dict(zip(layout.elements, registers.unpack(share), strict=True))

    @functools.cache
    def word(first: int) -> ir.Value:
        return registers.as_word([numbers[first + k] for k in range(4 // itemsize)])

    return word


def own_steps(layout: Layout, bits: range, least: int) -> list[int]:
    """The coordinates along one axis at which a thread's instructions start."""
    return combinations(b - bits.start for b in bits[log2(least) :] if b in layout.registers)


def _words(dot: Dot, side: int, operand: Stored | ir.Value, result: Layout, depth: int) -> Words:
    layout = dot.operand_layout(side, result)
    if not isinstance(operand, Stored):
        return words_in_registers(operand, layout, dot.itemsize)
    outer, along_k = (axis_bits(operand.shape)[axis] for axis in (side, 1 - side))
    packed, others = log2(4 // dot.itemsize), [bit for bit in outer if bit in layout.registers]
    # The four words of one fetch should be neighbours in the instructions that use them.
    deeper = list(along_k[packed + 2 : log2(depth)])
    group = [*deeper, *others] if side else [others[0], *deeper, *others[1:]]
    return shared_access.Fragments(operand, layout, along_k[:packed], group[:2])


def _as_pairs(words: Words) -> Words:
    pair = registers.vector_type(2, ir.F16Type.get())
    return functools.cache(lambda first: llvm.bitcast(pair, words(first)))


def with_mma(
    dot: Dot, a: Stored | ir.Value, b: Stored, share: ir.Value, layout: Layout, machine: Machine
) -> ir.Value:
    depth, total = dot.depth(machine), share.type.element_type
    left, right = (_words(dot, side, x, layout, depth) for side, x in enumerate((a, b)))
    if dot.element == "f16":  # The op wants these as pairs, and every other type as words.
        left, right = _as_pairs(left), _as_pairs(right)
    shape = ir.Attribute.parse(f"#nvvm.shape<m = 16, n = 8, k = {depth}>")
    orders = [ir.Attribute.parse(f"#nvvm.mma_layout<{order}>") for order in ("row", "col")]
    kind = ir.Attribute.parse(f"#nvvm.mma_type<{dot.ptx_type}>")
    options = {"multiplicand_a_ptx_type": kind, "multiplicand_b_ptx_type": kind}
    if dot.element == "i8":
        options["int_overflow_behavior"] = ir.Attribute.parse("#nvvm.mma_int_overflow<wrapped>")
    sums = dict(zip(layout.elements, registers.unpack(share), strict=True))
    rows, columns = axis_bits((dot.m, dot.n))
    four = registers.struct_type(4, total)
    for k in range(0, dot.k, depth):
        halves = range(k, k + depth, 16 // dot.itemsize)
        for row in own_steps(layout, rows, 16):
            from_a = [left((row + down) * dot.k + half) for half in halves for down in (0, 8)]
            for column in own_steps(layout, columns, 8):
                from_b = [right(half * dot.n + column) for half in halves]
                own = [(row + down) * dot.n + column + v for down in (0, 8) for v in (0, 1)]
                before = [sums[element] for element in own]
                after = nvvm.mma_sync(four, shape, *orders, from_a, from_b, before, **options)
                sums |= zip(own, registers.fields(after, 4, total), strict=True)
    return registers.pack([sums[element] for element in layout.elements])


def with_fma(dot: Dot, a: Stored, b: Stored, share: ir.Value, layout: Layout) -> ir.Value:
    """A loop along K. Each turn reads a few columns of A and rows of B, and adds their products."""
    depth, total = min(dot.k, 4), share.type.element_type
    rows, columns = axis_bits((dot.m, dot.n))
    loop = scf.ForOp(*(edit.integer(n, 32) for n in (0, dot.k, depth)), [share])
    tile_ir.mark(loop, "pg.safe")
    with ir.InsertionPoint(loop.body):
        sums, k = loop.inner_iter_args[0], Int(loop.induction_variable)
        left, down = _strip(a.transposed(), layout.dropping(columns), k, depth, total)
        right, across = _strip(b, layout.dropping(rows), k, depth, total)
        for step in range(depth):
            x = registers.pick(left, down, [step * dot.m + e // dot.n for e in layout.elements])
            y = registers.pick(right, across, [step * dot.n + e % dot.n for e in layout.elements])
            if isinstance(total, ir.FloatType):
                sums = math.fma(x, y, sums)
            else:
                sums = arith.addi(arith.muli(x, y), sums)
        scf.yield_([sums])
    return loop.result


def _strip(
    tile: Stored, own: Layout, k: Int, depth: int, total: ir.Type
) -> tuple[ir.Value, list[int]]:
    """The thread's columns of `depth` rows of a tile, from row k on, and which those are."""
    layout = Layout(own.bits + log2(depth), own.threads)
    images = [0] * log2(depth) + list(tile.swizzle[layout.bits :])
    extra = integers.xor_of(k, images), functools.reduce(operator.or_, images, 0)
    share = shared_access.load(tile, layout, extra)
    if tile.element != total:
        widen = arith.extf if isinstance(total, ir.FloatType) else arith.extsi
        share = widen(registers.vector_type(len(layout.elements), total), share)
    return share, layout.elements
