"""A dot as `tcgen05.mma` instructions, which one thread *issues* for the whole block.

One multiplies 128 rows by up to 256 columns, 32 bytes deep, and adds the product to tensor memory.
It reads B from shared memory, and A from there or from tensor memory. The thread does not wait for
it. Instead, `tcgen05.commit` has an mbarrier get an arrival once all its products so far are done.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from mlir import ir
from mlir.dialects import llvm, nvvm, scf

from playground.backends.nvidia.thread_ir import Int, inline_ptx, one_lane_of
from playground.backends.nvidia.tiles import (
    scales_in_tensor_memory,
    swizzles,
    tensor_memory,
    tile_ir,
)
from playground.backends.nvidia.tiles.block_scales import Scales
from playground.backends.nvidia.tiles.dots import TCGEN05, Dot
from playground.backends.nvidia.tiles.shared_access import SharedTile
from playground.backends.nvidia.tiles.tensor_memory import LANES
from playground.ir import attributes, edit

_MOST_COLUMNS, _DEPTH_BYTES = 256, 32
_ISSUERS = 3  # The warps of the producer's warpgroup, other than the one that starts TMA's copies.
_SWIZZLE_CODES = {128: 2, 64: 4, 32: 6}
# For each input type: the instruction's kind, and the type's code within that kind.
_KINDS = {
    "f16": ("f16", 0),
    "bf16": ("f16", 1),
    "tf32": ("tf32", 2),
    "e4m3": ("f8f6f4", 0),
    "e5m2": ("f8f6f4", 1),
    "s8": ("i8", 1),
}
_ACCUMULATOR_CODES = {"f32": 1, "i32": 2}


def dots_in(kernel: ir.OpView) -> list[ir.OpView]:
    products = edit.find(kernel, {tile_ir.DOT})
    return [op for op in products if attributes.METHOD.of(op) == TCGEN05]


def assign_issuer(op: ir.OpView) -> None:
    """Have a warp of the producer's warpgroup issue a dot. Three dots in a row get one each."""
    attributes.ISSUER.set(op, 1 + dots_in(tile_ir.kernel_around(op)).index(op) % _ISSUERS)


@contextmanager
def issuing(op: ir.OpView) -> Iterator[None]:
    """Build ops for the thread that issues a dot. If it has no warp of its own, the first does."""
    if not attributes.ISSUER.is_on(op):
        with one_lane_of(0):
            yield
        nvvm.bar_warp_sync(Int.of(-1).value)
        return
    region = ir.Operation.create("scf.execute_region", regions=1)
    attributes.ISSUER.set(region, attributes.ISSUER.of(op))
    with ir.InsertionPoint(region.regions[0].blocks.append()):
        yield
        scf.yield_([])


def commit(mbarrier: ir.Value) -> None:
    name = "tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64"
    inline_ptx([f"{name} [$0];"], Int(llvm.ptrtoint(edit.integer_type(32), mbarrier)))


def instruction_descriptor(dot: Dot, width: int, along_k: tuple[bool, bool]) -> int:
    """The word that gives an instruction its types and its shape.

    It has the types of D (bit 4), A (7) and B (10), whether the rows of A (15) and B (16) in memory
    run across K, and then N / 8 (bit 17) and M / 16 (bit 24).
    """
    code = _KINDS[dot.ptx_type][1]
    types = _ACCUMULATOR_CODES[dot.accumulator] << 4 | code << 7 | code << 10
    across = (not along_k[0]) << 15 | (not along_k[1]) << 16
    return types | across | (width // 8) << 17 | (LANES // 16) << 24


def matrix_descriptors(tile: SharedTile, along_k: bool) -> Callable[[int], Int]:
    """A function from an element to the descriptor of the part of the operand that starts there.

    It is as for wgmma, except that bit 46 is set, and the swizzle has other codes at bit 61.
    """
    (rows, columns), span, plain = tile.panels()
    # An instruction along K stays within one panel, and so does one on a tile that has only one.
    leading = 0 if along_k or span == columns * tile.itemsize else rows * span
    start = Int(llvm.ptrtoint(edit.integer_type(32), tile.start))
    low = (start & 0x3FFFF) >> 4 | (leading // 16) << 16
    high = (8 * span // 16) << 32 | 1 << 46 | _SWIZZLE_CODES[span] << 61
    high -= (high >> 63) << 64  # MLIR takes a constant as a signed number.
    return lambda element: (low + (swizzles.offset_of(element, plain) >> 4)).to_i64() | high


def multiply(
    dot: Dot,
    a: SharedTile | Int,
    b: SharedTile,
    d: Int,
    adds: Int | bool,
    scaled: tuple[Scales, Int] | None = None,
) -> None:
    """Start the product. It replaces the tile at address `d`, or is added to it if `adds`.

    An `a` that is an `Int` is an address in tensor memory. `scaled` has any scales' address there.
    """
    width, depth = min(dot.n, _MOST_COLUMNS), _DEPTH_BYTES // dot.itemsize
    along_k = isinstance(a, Int) or not a.transposed, b.transposed
    right = matrix_descriptors(b, along_k[1])
    left = _addresses(a, dot) if isinstance(a, Int) else matrix_descriptors(a, along_k[0])
    name = f"tcgen05.mma.cta_group::1.kind::{_KINDS[dot.ptx_type][0]}"
    text = f"{name} [$0], {'[$1]' if isinstance(a, Int) else '$1'}, $2, $3, $4;"
    word = instruction_descriptor(dot, width, along_k)
    always = Int(edit.integer(1, 1))
    first = adds if isinstance(adds, Int) else Int(edit.integer(int(adds), 1))
    inline_ptx([tensor_memory.AFTER_SYNC])
    for row in range(0, dot.m, LANES):
        for column in range(0, dot.n, width):
            target = d + (row // LANES * dot.n + column)
            for k in range(0, dot.k, depth):
                operands = left(row * dot.k + k), right(k * dot.n + column)
                if scaled:
                    given = target, *operands, always if k else first
                    scales_in_tensor_memory.multiply(dot, *scaled, (row, column, k), word, *given)
                else:
                    inline_ptx([text], target, *operands, Int.of(word), always if k else first)


def _addresses(start: Int, dot: Dot) -> Callable[[int], Int]:
    steps = tensor_memory.offsets((dot.m, dot.k), dot.itemsize)
    return lambda element: start + swizzles.offset_of(element, steps)
