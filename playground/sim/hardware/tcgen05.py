"""`tcgen05.mma` and `tcgen05.cp`: one thread starts a product or a copy into tensor memory.

Row m of D is in lane m, with an element in each column. If M is 64, each 16 rows go in one half of
a warp's 32 lanes, and the address says which half. An A in tensor memory has its rows in the same
lanes, and its elements packed along K.

The scales of row r, of A or of B, are in lane r % 32 and column r / 32, a byte for each block along
K. Each 32 lanes have a copy of them all.

A thread's work runs in the order in which it is issued, but one product's D is not ready to be the
next one's A. `tcgen05.commit` has an mbarrier get one arrival when all the thread's work so far is
over, and nothing else tells any thread so.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from playground.sim import memory
from playground.sim.batch import Batch
from playground.sim.hardware import (
    clocks,
    collectives,
    descriptors,
    fragments,
    instruction_descriptors,
    mbarriers,
    small_floats,
    tensor_memory,
)
from playground.sim.hardware.async_proxy import AsyncProxy
from playground.sim.hardware.collectives import WARP
from playground.sim.hardware.fragments import Matrices
from playground.sim.hardware.instruction_descriptors import Operand, Product
from playground.sim.hardware.tensor_maps import CHUNK
from playground.sim.hardware.tensor_memory import BAND, LANES, Use
from playground.sim.lanes import Group
from playground.sim.program import Instruction
from playground.sim.values import Array, Ints

_K_BYTES = 32


def _pipeline(batch: Batch, lane: int) -> int:
    return batch.clocks.column(("tcgen05", lane % batch.width), lane)


def _by_thread(
    instruction: Instruction, batch: Batch, group: Group
) -> Iterator[tuple[Use, list[int]]]:
    lanes, operands = collectives.active_operands(instruction, group)
    for lane, *given in np.stack([lanes, *operands], axis=1).tolist():
        yield Use.begin(batch, instruction, np.array([lane]), _pipeline(batch, lane)), given


def _read_shared(use: Use, descriptor: int, offsets: Ints) -> Array:
    """The bytes of each row of `offsets`, which are those of 16-byte chunks."""
    batch, offsets = use.batch, offsets - memory.FIRST_SHORT_ADDRESS
    if descriptor >> 46 & 7 != 1:
        what = "a matrix descriptor whose bits 46 to 48 are not 0b001"
        raise use.error(what, "set bit 46, which a descriptor for wgmma does not have")
    if descriptor >> 61 & 1 or descriptor >> 52 & 1:
        what = "a matrix descriptor with bit 52 or bit 61 set, which the simulator does not have"
        raise use.error(what, "put 0, 2, 4 or 6 in bits 61 to 63, and clear bit 52")
    if offsets.min() < 0 or offsets.max() + CHUNK > batch.pool.end:
        end = offsets.min() if offsets.min() < 0 else offsets.max() + CHUNK
        what = (
            f"a descriptor that reaches to byte {end} of shared memory, which has {batch.pool.end}"
        )
        raise use.error(what, "check its start, its leading offset and its stride offset")
    chunks = (offsets + batch.pool_starts[use.lane]) // CHUNK
    batch.state(AsyncProxy).read(use.time, chunks.ravel(), use.clock, use.unit)
    if batch.counters:
        batch.counters.stream(use.instruction, "load", chunks.size * CHUNK)
    lines: Array = batch.pool.data.reshape(-1, CHUNK).take(chunks, axis=0)
    return lines.reshape(len(chunks), -1)


def _shared_matrix(use: Use, descriptor: int, operand: Operand, k: int) -> Matrices:
    """A or B, of shape (M or N, K)."""
    offsets = descriptors.offsets(descriptor, operand.rows, operand.is_transposed, k)
    lines = _read_shared(use, descriptor, offsets)
    if operand.type in small_floats.BITS:
        return small_floats.from_chunks(lines, operand.type, k // 2)
    matrix = fragments.numbers(lines, operand.type)
    return matrix.T if operand.is_transposed else matrix


def _rectangle(use: Use, address: int, rows: int, width: int) -> tuple[Ints, Ints]:
    """The lanes and the columns of a matrix of 64 or 128 rows."""
    lane, column = tensor_memory.split_address(address)
    if lane != 0 and (rows, lane) != (64, BAND):
        what = f"a matrix of {rows} rows that starts at lane {lane} of tensor memory"
        raise use.error(what, "start at lane 0, or for 64 rows at lane 0 or 16")
    numbers = np.arange(rows)
    lanes = numbers if rows == LANES else lane + numbers // BAND * WARP + numbers % BAND
    return lanes, column + np.arange(width)


def _tensor_matrix(use: Use, address: int, d: int, product: Product) -> Matrices:
    if product.a.is_transposed or address >> 16 != d >> 16:
        what = "an A in tensor memory that is transposed, or in other lanes than D"
        raise use.error(what, "store A with its rows in D's lanes, and K along the columns")
    cells = use.memory.read(use, *_rectangle(use, address, product.a.rows, _K_BYTES // 4))
    data = np.ascontiguousarray(cells).view(np.uint8)
    if product.a.type in small_floats.BITS:
        return small_floats.from_registers(data, product.a.type, product.k)
    return fragments.numbers(data, product.a.type)


def _scales(use: Use, address: int, operand: Operand, product: Product) -> Matrices:
    """The scale of each element of A or B."""
    count, first = use.instruction.attributes["scales"], operand.first_scale
    problem = small_floats.scale_problem(
        use.instruction.attributes["kind"], count, product.scale_type
    )
    if problem or first % count:
        what = problem or f"{count} scales that start at byte {first} of a cell"
        raise use.error(what, "check bits 4, 5, 23, 29 and 30 of the instruction descriptor")
    # The top two bits of such an address may repeat the number of the first byte.
    where = _rectangle(use, address & (1 << 30) - 1, LANES, -(-operand.rows // WARP))
    cells = np.ascontiguousarray(use.memory.read(use, *where))
    copies = cells.view(np.uint8).reshape(LANES // WARP, WARP, -1, 4).swapaxes(1, 2)
    copies = copies.reshape(LANES // WARP, -1, 4)[:, : operand.rows, first : first + count]
    if (copies != copies[0]).any():
        what = "scales that differ from one 32 lanes of tensor memory to another"
        raise use.error(what, "give all four a copy, as tcgen05.cp does with .warpx4")
    return small_floats.scales(copies[0], product.scale_type, product.k)


def multiply(instruction: Instruction, batch: Batch, group: Group) -> None:
    """The operands are D, A, B, the descriptor and whether to add to D.

    After them come the addresses of the scales, or else any masks of lanes to leave as they are.
    """
    attributes = instruction.attributes
    for use, (d, a, b, bits, accumulates, *rest) in _by_thread(instruction, batch, group):
        try:
            product = instruction_descriptors.decode(bits, attributes["kind"])
        except ValueError as error:
            what = f"the instruction descriptor {bits & 0xFFFF_FFFF:#x}, which asks for {error}"
            raise use.error(what, "check its fields against the PTX ISA") from None
        if attributes["a_in_tensor_memory"]:
            left = _tensor_matrix(use, a, d, product)
        else:
            left = _shared_matrix(use, a, product.a, product.k)
        right = _shared_matrix(use, b, product.b, product.k)
        if attributes["scales"]:
            left = left * _scales(use, rest[0], product.a, product)
            right = right * _scales(use, rest[1], product.b, product)
        total = fragments.product(-left if product.negates else left, right)
        masks = [] if attributes["scales"] else rest
        _add_to(use, d, product, total, bool(accumulates), masks)
        if batch.counters:
            batch.counters.add(instruction, flops=product.flops)


def _add_to(
    use: Use, d: int, product: Product, total: Matrices, accumulates: bool, masks: list[int]
) -> None:
    """An f16 takes the low half of its cell."""
    (lanes, columns), type_ = _rectangle(use, d, *total.shape), product.d_type
    if accumulates:
        old = use.memory.read(use, lanes, columns, to_add=True)
        old = old.astype(np.uint16) if type_ == "f16" else old
        weight = 0.5 ** use.instruction.attributes["halvings"]
        total = total + weight * old.view(fragments.ELEMENTS[type_]).astype(np.float64)
    if type_ == "f16":
        cells = total.astype(np.float16).view(np.uint16)
    else:
        cells = fragments.pack(total, type_, product.saturates).view(np.uint32)
    if any(masks):
        is_kept = np.array(masks)[lanes // WARP] >> lanes % WARP & 1
        cells = np.where(is_kept[:, None], use.memory.cells[lanes[:, None], columns], cells)
    use.memory.write(use, lanes, columns, cells)


def copy(instruction: Instruction, batch: Batch, group: Group) -> None:
    """Each row of a K-major matrix goes to a lane. If it has 32 rows, each warp gets a copy."""
    rows, nbytes = instruction.attributes["rows"], instruction.attributes["row_bytes"]
    for use, (address, descriptor) in _by_thread(instruction, batch, group):
        offsets = descriptors.offsets(descriptor, rows, False)[:, : nbytes // CHUNK]
        cells = np.tile(_read_shared(use, descriptor, offsets).view(np.uint32), (LANES // rows, 1))
        use.memory.write(use, *_rectangle(use, address, *cells.shape), cells)


def commit(instruction: Instruction, batch: Batch, group: Group) -> None:
    lanes, (addresses,) = collectives.active_operands(instruction, group)
    for lane, address in zip(lanes.tolist(), addresses.tolist(), strict=True):
        place = mbarriers.place(batch, instruction, lane, address)
        barrier = mbarriers.find(batch, instruction, np.array([lane]), *place)
        finished = np.zeros(_pipeline(batch, lane) + 1, np.int32)
        finished[-1] = batch.simulation.time
        barrier.gathered = clocks.joined(barrier.gathered, finished)
    mbarriers.arrive(instruction, batch, group)
