"""A dot as `wgmma` instructions, which a warpgroup starts and later waits for.

One multiplies 64 rows by up to 256 columns, 32 bytes deep. Its sums lie as `mma.sync`'s do, with
16 rows for each warp. It reads B from shared memory by itself, and A from there or from registers.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from mlir import ir
from mlir.dialects import llvm, nvvm

from playground.backends.nvidia.tiles import integers, mma, registers, swizzles
from playground.backends.nvidia.tiles.dots import Dot
from playground.backends.nvidia.tiles.integers import Int
from playground.backends.nvidia.tiles.layouts import LANE_BITS, Bit, Layout, axis_bits, log2
from playground.backends.nvidia.tiles.shared_access import Stored
from playground.ir import edit

_ROWS, _MOST_COLUMNS, _DEPTH_BYTES = 64, 256, 32
_OTHER_REGISTERS = 32  # What the assembler wants besides an instruction's sums.
_WARPGROUP_BITS = LANE_BITS + 2
_SWIZZLE_CODES = {128: 1, 64: 2, 32: 3}
_LETTERS = {"f32": "f", "i32": "r", "i64": "l"}


def _descriptors(tile: Stored, threads: Sequence[Bit], along_k: bool) -> Callable[[int], ir.Value]:
    """Gives the descriptor of the part of an operand that starts at an element.

    It holds, in units of 16 bytes, the start (bit 0), the step from panel to panel (bit 16) and the
    step for eight rows (bit 32), and then the swizzle (bit 62). The start is not swizzled: the
    hardware does that to each address that it makes.
    """
    rows, columns = tile.shape[::-1] if tile.flipped else tile.shape
    span, plain = (
        swizzles.span_bytes([columns], tile.itemsize),
        swizzles.panels((rows, columns), tile.itemsize),
    )
    if tile.flipped:
        plain = plain[log2(columns) :] + plain[: log2(columns)]
    images = [0 if bit is None else plain[bit] for bit in threads[_WARPGROUP_BITS:]]
    start = Int(llvm.ptrtoint(edit.integer_type(32), tile.start))
    if any(images):
        start += integers.xor_of(integers.warpgroup_number(), images)
    leading = 16 if along_k else rows * span  # Along K, an instruction stays within one panel.
    fixed = leading >> 4 << 16 | 8 * span >> 4 << 32 | _SWIZZLE_CODES[span] << 62
    first = ((start & 0x3FFFF) >> 4).wide() | fixed
    return lambda element: (first + (swizzles.offset_of(element, plain) >> 4)).value


def _asm(text: str, sums: Sequence[ir.Value], others: Sequence[ir.Value] = ()) -> list[ir.Value]:
    """Inline PTX that updates `sums` in place."""
    type_, count = sums[0].type, len(sums)
    constraints = [f"={_LETTERS[str(type_)]}"] * count + list(map(str, range(count)))
    constraints += [_LETTERS[str(each.type)] for each in others]
    result = registers.struct_type(count, type_)
    updated = llvm.inline_asm(
        result, [*sums, *others], text, ",".join(constraints), has_side_effects=True
    )
    return registers.fields(updated, count, type_)


def _pinned(numbers: Sequence[ir.Value]) -> list[ir.Value]:
    """LLVM does not know that wgmma runs on, and would move arithmetic past a fence or a wait."""
    groups = (numbers[k : k + 8] for k in range(0, len(numbers), 8))  # Short types read better.
    return [number for group in groups for number in _asm("", group)]


def wait_for(share: ir.Value) -> ir.Value:
    nvvm.wgmma_wait_group_sync_aligned(0)
    return registers.pack(_pinned(registers.unpack(share)))


def with_wgmma(
    dot: Dot,
    a: Stored | ir.Value,
    b: Stored,
    share: ir.Value | None,
    total: ir.Type,
    layout: Layout,
    in_flight: bool,
    room: int,
) -> ir.Value:
    """A `share` of None stands for zeros. With `in_flight`, only the dot before is waited for.

    One instruction must fit in the `room` of registers that a thread starts with.
    """
    rows, columns = axis_bits((dot.m, dot.n))
    own_columns = dot.n >> sum(bit in columns for bit in layout.warps if bit is not None)
    width = min(own_columns, _MOST_COLUMNS, 2 << log2(room - _OTHER_REGISTERS))
    depths = range(0, dot.k, _DEPTH_BYTES // dot.itemsize)
    right = _descriptors(b, dot.operand_layout(1, layout).threads, along_k=b.flipped)
    own_rows = mma.own_steps(layout, rows, _ROWS)
    if isinstance(a, Stored):
        left = _descriptors(a, dot.operand_layout(0, layout).threads, along_k=not a.flipped)
        from_a = {(row, k): [left(row * dot.k + k)] for row in own_rows for k in depths}
    else:
        word = mma.words_in_registers(a, dot.operand_layout(0, layout), dot.itemsize)
        steps = [down * dot.k + half for half in (0, depths.step // 2) for down in (0, 8)]
        from_a = {
            (row, k): _pinned([word(row * dot.k + k + step) for step in steps])
            for row in own_rows
            for k in depths
        }
    if share is None:
        numbers = [llvm.mlir_undef(total)] * len(layout.elements)
    else:
        numbers = _pinned(registers.unpack(share))
    sums = dict(zip(layout.elements, numbers, strict=True))
    nvvm.wgmma_fence_aligned()
    for row in own_rows:
        for column in mma.own_steps(layout, columns, width):
            starts = range(row * dot.n + column, row * dot.n + column + width, 8)
            own = [start + down * dot.n + v for start in starts for down in (0, 8) for v in (0, 1)]
            chain = [(from_a[row, k], right(k * dot.n + column)) for k in depths]
            flips = isinstance(a, Stored) and a.flipped, b.flipped
            build = _from_shared if isinstance(a, Stored) else _from_registers
            after = build(dot, width, chain, [sums[e] for e in own], share is None, flips)
            sums |= zip(own, after, strict=True)
    nvvm.wgmma_commit_group_sync_aligned()
    result = registers.pack([sums[element] for element in layout.elements])
    if not in_flight:
        return wait_for(result)
    nvvm.wgmma_wait_group_sync_aligned(1)
    return result


_Chain = list[tuple[list[ir.Value], ir.Value]]


def _from_shared(
    dot: Dot, width: int, chain: _Chain, sums: list[ir.Value], fresh: bool, flips: tuple[bool, bool]
) -> list[ir.Value]:
    struct = llvm.mlir_undef(registers.struct_type(len(sums), sums[0].type))
    for k, number in enumerate([] if fresh else sums):
        struct = llvm.insertvalue(struct, number, [k])
    shape = ir.Attribute.parse(
        f"#nvvm.shape<m = {_ROWS}, n = {width}, k = {_DEPTH_BYTES // dot.itemsize}>"
    )
    kind, total = (nvvm.WGMMATypes[name] for name in (dot.ptx_type, dot.total.replace("i", "s")))
    orders = [nvvm.MMALayout.col if flipped else nvvm.MMALayout.row for flipped in flips]
    as_is = nvvm.WGMMAScaleIn.one
    for k, ((left,), right) in enumerate(chain):
        keep = nvvm.WGMMAScaleOut.zero if fresh and k == 0 else nvvm.WGMMAScaleOut.one
        struct = nvvm.wgmma_mma_async(
            struct.type, struct, left, right, shape, kind, kind, total, keep, as_is, as_is, *orders
        )
    return registers.fields(struct, len(sums), sums[0].type)


def _from_registers(
    dot: Dot, width: int, chain: _Chain, sums: list[ir.Value], fresh: bool, flips: tuple[bool, bool]
) -> list[ir.Value]:
    """MLIR 22 has no op for this form, so it is inline PTX."""

    def numbered(first: int, count: int) -> str:
        return ", ".join(f"${k}" for k in range(first, first + count))

    shape = f"m{_ROWS}n{width}k{_DEPTH_BYTES // dot.itemsize}"
    types = f"{dot.total.replace('i', 's')}.{dot.ptx_type}.{dot.ptx_type}"
    options = {1: "", 2: f", 1, 1, {int(not flips[1])}", 4: ", 1, 1"}[dot.itemsize]
    lines = []
    others: list[ir.Value] = []
    for k, (left, right) in enumerate(chain):
        first = 2 * len(sums) + len(others)
        operands = f"{{{numbered(0, len(sums))}}}, {{{numbered(first, 4)}}}, ${first + 4}"
        keep = int(k > 0 or not fresh)
        lines.append(f"wgmma.mma_async.sync.aligned.{shape}.{types} {operands}, {keep}{options};")
        others += [*left, right]
    return _asm("\n\t".join(lines), sums, others)
