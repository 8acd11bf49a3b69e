"""A dot as `wgmma` instructions, which a warpgroup starts and later waits for.

One multiplies 64 rows by up to 256 columns, 32 bytes deep. Its accumulators are laid out like
those of `mma.sync`. It reads B from shared memory, and A from there or from registers.

With 8-bit floats, an H100 keeps only about 14 bits of the running sum, so the error would grow with
the length of the sum. Such a dot is cut into stretches along K. Each starts from zero, and ordinary
f32 adds put its result into the accumulators.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from mlir import ir
from mlir.dialects import arith, llvm, nvvm

from playground.backends.nvidia import thread_ir
from playground.backends.nvidia.thread_ir import Int
from playground.backends.nvidia.tiles import fragments, mma, swizzles, tile_ir
from playground.backends.nvidia.tiles.dots import Dot
from playground.backends.nvidia.tiles.layouts import LANE_BITS, Bit, Layout, axis_bits, log2
from playground.backends.nvidia.tiles.shared_access import SharedTile
from playground.backends.nvidia.tiles.specialize_warps import registers_at_start
from playground.ir import attributes, edit

_ROWS, _MOST_COLUMNS, _DEPTH_BYTES = 64, 256, 32
# A stretch of 8-bit floats is this many instructions long, which is 128 numbers. Its sums need
# registers of their own, so it covers fewer columns.
_STRETCH_STEPS, _STRETCH_COLUMNS = 4, 128
_OTHER_REGISTERS = 32  # What the assembler needs besides an instruction's accumulators.
_WARPGROUP_BITS = LANE_BITS + 2
_SWIZZLE_CODES = {128: 1, 64: 2, 32: 3}
_CONSTRAINTS = {"f32": "f", "i32": "r", "i64": "l"}


def _descriptors(
    tile: SharedTile, threads: Sequence[Bit], along_k: bool
) -> Callable[[int], ir.Value]:
    """A function from an element to the descriptor of the part of the operand that starts there.

    A descriptor has, in units of 16 bytes, the start (bit 0), the step from panel to panel (bit 16)
    and the step for eight rows (bit 32), and then the swizzle (bit 62). The start is not swizzled:
    the hardware swizzles each address that it makes.
    """
    (rows, _), span, plain = tile.panels()
    images = [0 if bit is None else plain[bit] for bit in threads[_WARPGROUP_BITS:]]
    start = Int(llvm.ptrtoint(edit.integer_type(32), tile.start))
    if any(images):
        start += thread_ir.xor_of(thread_ir.warpgroup_number(), images)
    leading = 16 if along_k else rows * span  # Along K, an instruction stays within one panel.
    fixed = (leading // 16) << 16 | (8 * span // 16) << 32 | _SWIZZLE_CODES[span] << 62
    first = ((start & 0x3FFFF) >> 4).to_i64() | fixed
    return lambda element: (first + (swizzles.offset_of(element, plain) >> 4)).value


def _asm(text: str, acc: Sequence[ir.Value], others: Sequence[ir.Value] = ()) -> list[ir.Value]:
    """Inline PTX that updates the accumulators in place."""
    type_, count = acc[0].type, len(acc)
    constraints = [f"={_CONSTRAINTS[str(type_)]}"] * count + list(map(str, range(count)))
    constraints += [_CONSTRAINTS[str(each.type)] for each in others]
    result = fragments.struct_type(count, type_)
    updated = llvm.inline_asm(
        result, [*acc, *others], text, ",".join(constraints), has_side_effects=True
    )
    return fragments.fields(updated, count, type_)


def _pinned(numbers: Sequence[ir.Value]) -> list[ir.Value]:
    """Pass numbers through empty assembly, so LLVM cannot move their uses past a fence or wait."""
    groups = (numbers[k : k + 8] for k in range(0, len(numbers), 8))  # Short types read better.
    return [number for group in groups for number in _asm("", group)]


def wait_for(fragment: ir.Value, still_running: int = 0) -> ir.Value:
    nvvm.wgmma_wait_group_sync_aligned(still_running)
    return fragments.pack(_pinned(fragments.unpack(fragment)))


def emit_wgmma(
    op: ir.OpView, dot: Dot, a: mma.Operand, b: SharedTile, fragment: ir.Value, layout: Layout
) -> ir.Value:
    """Add the product to `fragment`. A dot that is left in flight waits for the previous one."""
    zero = tile_ir.is_zero(op.operands[2])  # Then the first instruction ignores its accumulators.
    # One instruction must fit in the registers that a thread starts with.
    registers = registers_at_start(tile_ir.kernel_around(op))
    rows, columns = axis_bits((dot.m, dot.n))
    own_columns = dot.n >> sum(bit in columns for bit in layout.warps if bit is not None)
    depths = range(0, dot.k, _DEPTH_BYTES // dot.itemsize)
    in_stretches = dot.is_fp8 and (not zero or len(depths) > _STRETCH_STEPS)
    most_columns = _STRETCH_COLUMNS if in_stretches else _MOST_COLUMNS
    width = min(own_columns, most_columns, 2 << log2(registers - _OTHER_REGISTERS))
    right = _descriptors(b, dot.operand_layout(1, layout).threads, along_k=b.transposed)
    own_rows = mma.instruction_offsets(layout, rows, _ROWS)
    if isinstance(a, SharedTile):
        left = _descriptors(a, dot.operand_layout(0, layout).threads, along_k=not a.transposed)
        from_a = {(row, k): [left(row * dot.k + k)] for row in own_rows for k in depths}
    else:
        word = mma.words_in_registers(a, dot.operand_layout(0, layout), dot.itemsize)
        steps = [down * dot.k + half for half in (0, depths.step // 2) for down in (0, 8)]
        from_a = {
            (row, k): _pinned([word(row * dot.k + k + step) for step in steps])
            for row in own_rows
            for k in depths
        }
    flips = isinstance(a, SharedTile) and a.transposed, b.transposed
    build = _from_shared if isinstance(a, SharedTile) else _from_registers

    def parts() -> Iterator[tuple[list[int], _Chain]]:
        """The accumulators that one instruction covers, and the operands of each step along K."""
        for row in own_rows:
            for column in mma.instruction_offsets(layout, columns, width):
                starts = range(row * dot.n + column, row * dot.n + column + width, 8)
                own = [at + down * dot.n + v for at in starts for down in (0, 8) for v in (0, 1)]
                yield own, [(from_a[row, k], right(k * dot.n + column)) for k in depths]

    def multiply(chain: _Chain, acc: list[ir.Value], zero: bool) -> list[ir.Value]:
        return build(dot, width, chain, acc, zero, flips)

    if in_stretches:
        return _add_stretches(multiply, parts(), fragment, layout)
    if zero:
        numbers = [llvm.mlir_undef(edit.element_type(fragment))] * len(layout.elements)
    else:
        numbers = _pinned(fragments.unpack(fragment))
    acc = dict(zip(layout.elements, numbers, strict=True))
    nvvm.wgmma_fence_aligned()
    for own, chain in parts():
        after = multiply(chain, [acc[element] for element in own], zero)
        acc |= zip(own, after, strict=True)
    nvvm.wgmma_commit_group_sync_aligned()
    result = fragments.pack([acc[element] for element in layout.elements])
    if not attributes.IN_FLIGHT.is_on(op):
        return wait_for(result)
    nvvm.wgmma_wait_group_sync_aligned(1)
    return result


# A (a descriptor, or four registers) and the descriptor of B, for each step along K.
_Chain = list[tuple[list[ir.Value], ir.Value]]


def _add_stretches(
    multiply: Callable[[_Chain, list[ir.Value], bool], list[ir.Value]],
    parts: Iterator[tuple[list[int], _Chain]],
    fragment: ir.Value,
    layout: Layout,
) -> ir.Value:
    """Multiply each stretch from zero, wait for it, and add it to `fragment` in f32."""
    acc = dict(zip(layout.elements, fragments.unpack(fragment), strict=True))
    unset = llvm.mlir_undef(edit.element_type(fragment))
    for own, chain in parts:
        for k in range(0, len(chain), _STRETCH_STEPS):
            nvvm.wgmma_fence_aligned()
            sums = multiply(chain[k : k + _STRETCH_STEPS], [unset] * len(own), True)
            nvvm.wgmma_commit_group_sync_aligned()
            nvvm.wgmma_wait_group_sync_aligned(0)
            for element, number in zip(own, _pinned(sums), strict=True):
                acc[element] = arith.addf(acc[element], number)
    return fragments.pack([acc[element] for element in layout.elements])


def _from_shared(
    dot: Dot, width: int, chain: _Chain, acc: list[ir.Value], zero: bool, flips: tuple[bool, bool]
) -> list[ir.Value]:
    struct = llvm.mlir_undef(fragments.struct_type(len(acc), acc[0].type))
    for k, number in enumerate([] if zero else acc):
        struct = llvm.insertvalue(struct, number, [k])
    depth = _DEPTH_BYTES // dot.itemsize
    shape = ir.Attribute.parse(f"#nvvm.shape<m = {_ROWS}, n = {width}, k = {depth}>")
    kind, total = (nvvm.WGMMATypes[name] for name in (dot.ptx_type, dot.ptx_accumulator))
    orders = [nvvm.MMALayout.col if each else nvvm.MMALayout.row for each in flips]
    as_is = nvvm.WGMMAScaleIn.one
    for k, ((left,), right) in enumerate(chain):
        keep = nvvm.WGMMAScaleOut.zero if zero and k == 0 else nvvm.WGMMAScaleOut.one
        struct = nvvm.wgmma_mma_async(
            struct.type, struct, left, right, shape, kind, kind, total, keep, as_is, as_is, *orders
        )
    return fragments.fields(struct, len(acc), acc[0].type)


def _from_registers(
    dot: Dot, width: int, chain: _Chain, acc: list[ir.Value], zero: bool, flips: tuple[bool, bool]
) -> list[ir.Value]:
    """MLIR 22 has no op for this form, so it is inline PTX."""

    def numbered(first: int, count: int) -> str:
        return ", ".join(f"${k}" for k in range(first, first + count))

    shape = f"m{_ROWS}n{width}k{_DEPTH_BYTES // dot.itemsize}"
    types = f"{dot.ptx_accumulator}.{dot.ptx_type}.{dot.ptx_type}"
    options = "" if dot.element == "i8" else ", 1, 1"  # A float's A and B can be negated.
    if dot.itemsize == 2:
        options += f", {int(not flips[1])}"
    lines = []
    others: list[ir.Value] = []
    for k, (left, right) in enumerate(chain):
        first = 2 * len(acc) + len(others)
        operands = f"{{{numbered(0, len(acc))}}}, {{{numbered(first, 4)}}}, ${first + 4}"
        keep = int(k > 0 or not zero)
        lines.append(f"wgmma.mma_async.sync.aligned.{shape}.{types} {operands}, {keep}{options};")
        others += [*left, right]
    return _asm("\n\t".join(lines), acc, others)
