"""wgmma: a warpgroup multiplies 64 rows of A by B, while its threads go on."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from playground.errors import KernelError
from playground.sim import diagnostics, memory
from playground.sim.batch import Batch
from playground.sim.hardware import accumulators, descriptors, fragments
from playground.sim.hardware.accumulators import Wgmmas
from playground.sim.hardware.async_proxy import AsyncProxy
from playground.sim.hardware.collectives import WARP, WARPGROUP
from playground.sim.hardware.shapes import Wgmma
from playground.sim.hardware.tensor_maps import CHUNK
from playground.sim.lanes import Group
from playground.sim.program import Instruction
from playground.sim.values import DTYPES, Ints, Value, stack

_WARPS = WARPGROUP // WARP


def attributes_of(statements: list[Wgmma], tied: Sequence[int | None] | None) -> dict[str, object]:
    """`tied` has the operand that each accumulator starts as, or is None if they are a struct."""
    flops = sum(each.n * each.k for each in statements)  # 2 * 64 * n * k over 128 threads.
    as_data = [each._asdict() for each in statements]
    return {"statements": as_data, "tied": tied, "unit": "wgmma", "team": WARPGROUP, "flops": flops}


def _column(batch: Batch, lane: int) -> int:
    return batch.clocks.column(("wgmma", lane % batch.width // WARPGROUP), lane)


class _Reader:
    """One warpgroup's reads of shared memory, for one instruction."""

    def __init__(self, instruction: Instruction, batch: Batch, lanes: Ints) -> None:
        self._instruction, self._batch, self._lane = instruction, batch, int(lanes[0])
        self._proxy, self._column = batch.state(AsyncProxy), _column(batch, self._lane)
        self._clocks = [batch.clocks.of(warp) for warp in lanes.reshape(_WARPS, WARP)]
        self._common = np.minimum.reduce(self._clocks)
        self._time = self._proxy.issue(instruction, self._lane)

    def _error(self, what: str, fix: str) -> KernelError:
        what = f"gives this wgmma a descriptor {what}"
        return diagnostics.misuse("bounds", self._batch, self._instruction, self._lane, what, fix)

    def matrix(self, given: Ints, statement: Wgmma, is_b: bool) -> fragments.Matrices:
        """A or B, of shape (M or N, K), from the descriptor that each thread has."""
        batch, descriptor = self._batch, int(given[0])
        if is_b:
            rows, type_, transposed = statement.n, statement.types[2], statement.transposed[1]
        else:
            rows, type_, transposed = 64, statement.types[1], statement.transposed[0]
        if (given != descriptor).any():
            what = "that other threads of its warpgroup do not"
            raise self._error(what, "compute it from the warpgroup's number, not the thread's")
        offsets = descriptors.offsets(descriptor, rows, transposed) - memory.FIRST_SHORT_ADDRESS
        if offsets.min() < 0 or offsets.max() + CHUNK > batch.pool.end:
            end = offsets.min() if offsets.min() < 0 else offsets.max() + CHUNK
            what = f"that reaches to byte {end} of shared memory, which has {batch.pool.end}"
            raise self._error(what, "check its start, its leading offset and its stride offset")
        chunks = (offsets + batch.pool_starts[self._lane]) // CHUNK
        if is_b:
            self._proxy.read(self._time, chunks.ravel(), self._common, self._column)
        else:  # Each warp reads only its own 16 rows of A.
            parts = np.split(chunks, _WARPS, axis=1 if transposed else 0)
            for part, clock in zip(parts, self._clocks, strict=True):
                self._proxy.read(self._time, part.ravel(), clock, self._column)
        lines = batch.pool.data.reshape(-1, CHUNK).take(chunks, axis=0).reshape(len(chunks), -1)
        matrix = fragments.numbers(lines, type_)
        return matrix.T if transposed else matrix


def _product(statement: Wgmma, readers: list[_Reader], inputs: dict[int, Value]) -> Value:
    def matrices(operand: int, is_b: bool) -> fragments.Matrices:
        given = inputs[operand].reshape(-1, WARPGROUP)
        pairs = zip(readers, given, strict=True)
        return np.array([reader.matrix(each, statement, is_b) for reader, each in pairs])

    if len(statement.a) == 1:
        a = matrices(statement.a[0], is_b=False)
    else:
        a = fragments.operand([inputs[each] for each in statement.a], statement.types[1], 16)
    a = a.reshape(len(readers), 64, statement.k)
    if statement.negates:
        a = a * -1
    product = fragments.product(a, matrices(statement.b, is_b=True))
    return fragments.accumulator(product.reshape(-1, 16, statement.n))


def multiply(instruction: Instruction, batch: Batch, group: Group) -> Value:
    wgmmas, tied = batch.state(Wgmmas), instruction.attributes["tied"]
    if not (fenced := wgmmas.has_fenced[group.lanes]).all():
        what = "starts a wgmma with no wgmma.fence before it"
        fix = "run wgmma.fence before the first wgmma, and whenever its registers have changed"
        lane = group.lanes[fenced.argmin()]
        raise diagnostics.misuse("race", batch, instruction, lane, what, fix)
    statements = [Wgmma(**each) for each in instruction.attributes["statements"]]
    operands = group.operands(instruction)
    inputs = {k: group.pick(operands[k]) for each in statements for k in (*each.a, each.b)}
    initial = operands[0] if tied is None else [None if k is None else operands[k] for k in tied]
    # As bits, since the statements of one asm may differ in their types.
    bits = [np.int32(0) if each is None else each.view(np.int32) for each in initial]
    registers = group.pick(stack(*bits))

    readers = [_Reader(instruction, batch, each) for each in group.lanes.reshape(-1, WARPGROUP)]
    for statement in statements:
        type_, total = statement.types[0], _product(statement, readers, inputs)
        if statement.accumulates:
            old = registers[statement.d]
            if statement.scale_d is not None:
                old *= group.pick(operands[statement.scale_d])
            total = total + fragments.unpack(old, type_)
        registers[statement.d] = fragments.pack(total, type_, statement.saturates)
        if batch.counters:
            a_rows = 64 if len(statement.a) == 1 else 0  # A may be in registers.
            nbytes = (a_rows + statement.n) * 2 * CHUNK
            batch.counters.stream(instruction, "load", nbytes, len(readers))
    wgmmas.pending.add((batch.simulation.time, group.lanes), group.lanes)
    accumulators.issue_tickets(instruction, group, len(registers), batch.simulation.time)
    if "fields" not in instruction.attributes:  # PTX's registers are results of their own.
        return group.spread(registers)
    dtypes = [DTYPES[name] for name in instruction.attributes["fields"]]
    return tuple(map(np.ndarray.view, group.spread(registers), dtypes))


def fence(instruction: Instruction, batch: Batch, group: Group) -> None:
    batch.state(Wgmmas).has_fenced |= group.mask


def commit(instruction: Instruction, batch: Batch, group: Group) -> None:
    batch.state(Wgmmas).pending.commit(group)


def wait(instruction: Instruction, batch: Batch, group: Group) -> None:
    """Each thread learns that the whole warpgroup's reads are over, so any one can free a slot."""
    wgmmas = batch.state(Wgmmas)
    for (time, lanes), done in wgmmas.pending.wait(group, instruction.attributes["keep"]):
        wgmmas.last_finished[lanes[done]] = time
    for lanes in group.lanes.reshape(-1, WARPGROUP):
        column = _column(batch, int(lanes[0]))
        batch.clocks.known[lanes, column] = wgmmas.last_finished[lanes]
