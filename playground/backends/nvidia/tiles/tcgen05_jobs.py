"""How a `tcgen05` dot's work is shared between the thread that issues it and the consumers.

A *job* is what the issuing thread multiplies before the consumers look at the result: one dot, or
a whole loop of them. Each dot has two mbarriers, `ready` and `done`, through which they take turns.

    the consumers:  store what the job needs; arrive at ready; ...; wait for done; load the result
    the issuer:     wait for ready; multiply; commit to done

The earlier the consumers arrive and the later they wait, the more of their work overlaps the job.
"""

from __future__ import annotations

from mlir import ir
from mlir.dialects import llvm, nvvm, vector

from playground import limits
from playground.backends.nvidia.thread_ir import Int, Variable, when
from playground.backends.nvidia.tiles import dots, exits, tcgen05, tensor_memory, tile_ir
from playground.backends.nvidia.tiles import scales_in_tensor_memory as images
from playground.backends.nvidia.tiles.block_scales import Scales
from playground.backends.nvidia.tiles.dots import Dot
from playground.backends.nvidia.tiles.shared_access import SharedTile
from playground.backends.nvidia.tiles.tensor_memory import columns_of
from playground.backends.nvidia.tiles.tma_ring import Mbarriers
from playground.ir import attributes, edit
from playground.ir.control_flow import is_before_stop

_MOST_REGISTERS = 128  # For a result that is loaded whole, which frees its columns sooner.


class Columns:
    """The block's one allocation, whose address `tcgen05.alloc` leaves in shared memory."""

    def __init__(self, kernel: ir.OpView, products: list[ir.OpView]) -> None:
        self._kernel, self._taken, word = kernel, 0, edit.integer_type(32)
        in_registers = [op.operands[0] for op in products if _read_of(op.operands[0]) is None]
        needed = sum(map(columns_of, [*in_registers, *(op.result for op in products)]))
        self.spare = tensor_memory.COLUMNS - needed - images.columns_for(products)
        self._buffer = tile_ir.new_buffer(kernel, "tensor_memory", [1], word, ())
        attributes.FROM_START.set(self._buffer.owner)
        attributes.TO_END.set(self._buffer.owner)
        with ir.InsertionPoint.after(edit.find(kernel, {"memref.alloc"})[-1]):
            self._start = Int(llvm.load(word, tile_ir.pointer_to(self._buffer)))

    def take(self, count: int) -> Int:
        """The address of so many new columns."""
        with ir.InsertionPoint.after(self._start.value.owner):
            address = self._start + self._taken
        self._taken += count
        return address

    def settle(self) -> int:
        """Fix the allocation's size, which must be a power of two, and free it on each way out."""
        total = 1 << (self._taken - 1).bit_length()
        attributes.COLUMNS.set(self._buffer.owner, total)
        for way_out in exits.after(self._buffer.owner):
            with ir.InsertionPoint(way_out):
                tensor_memory.free(self._start, total)
        return total


def _read_of(operand: ir.Value) -> vector.TransferReadOp | None:
    """The read of a buffer that gives a dot this operand, or None if it comes from registers."""
    op = dots.untransposed(operand)[0].owner
    return op if isinstance(op, vector.TransferReadOp) and tile_ir.is_dot_operand(op) else None


def _in_shared(operand: ir.Value) -> SharedTile:
    read = _read_of(operand)
    assert read is not None
    tile = SharedTile.at(read)
    return tile if operand.owner == read else tile.transpose()


class Product:
    """One dot, which is replaced by its issuer's code, and by the consumers' loads and stores."""

    def __init__(self, op: ir.OpView, columns: Columns) -> None:
        self.op, self.dot, self.layout = op, Dot.of(op), tile_ir.own_layout(op)
        self.kernel, self.loop, self.columns = tile_ir.kernel_around(op), edit.parent(op), columns
        self.reads = [read for side in (0, 1) if (read := _read_of(op.operands[side]))]
        # The address of A, if the consumers have it in their registers.
        self.a = columns.take(columns_of(op.operands[0])) if len(self.reads) == 1 else None
        # Whether the issuer can be left alone with the buffers while the consumers go on.
        self.is_async = attributes.ISSUER.is_on(op) and not any(map(self._is_rewritten, self.reads))
        self.jobs = Variable(self.kernel, "job")
        self.scales = Scales.detach(op)
        self._scaled: tuple[Scales, Int] | None = None  # With their address, once they are stored.

    def _is_rewritten(self, read: vector.TransferReadOp) -> bool:
        writes = (op for op in edit.users(read.base) if edit.name(op) == tile_ir.WRITE)
        return any(edit.ancestor_in(self.op.operation.block, op) for op in writes)

    def lower(self) -> str:
        op, uses = self.op, list(self.op.result.uses)
        in_loop = edit.name(self.loop) == "scf.for"
        if in_loop and len(uses) == 1 and uses[0].owner == edit.terminator(edit.body(self.loop)):
            position = uses[0].operand_number
            carried = edit.body(self.loop).arguments[position + 1]
            only_adds = op.operands[2] == carried and len(edit.users(carried)) == 1
            if only_adds and self.is_async and self.scales:
                how = self._lower_scaled_loop(position)
            elif only_adds and self.is_async and self.a is None:
                how = self._lower_whole_loop(position)
            else:
                how = self._lower_carried(position)
            edit.terminator(edit.body(self.loop)).operands[position] = carried
        else:
            how = self._lower_alone()
        operands = list(op.operands)[:2]
        op.erase()
        for operand in operands:
            if read := _read_of(operand):
                if operand.owner != read:
                    operand.owner.erase()
                read.erase()
        return f"the {self.dot.m}x{self.dot.n}x{self.dot.k} dot {how}"

    def _lower_whole_loop(self, position: int) -> str:
        """The loop only adds products up, so all of it is one job."""
        loop, first = self.loop, self.loop.operands[position + 3]
        from_zero, count = tile_ir.is_zero(first), columns_of(first)
        # A job that needs nothing from the consumers can start as soon as its columns are free.
        buffers = (read.base.owner for read in self.reads)
        runs_ahead = from_zero and all(map(attributes.FROM_START.is_on, buffers))
        slots = 2 if runs_ahead and tile_ir.is_in_loop(loop) and count <= self.columns.spare else 1
        self.columns.spare -= (slots - 1) * count
        ready, done = self._mbarriers(slots)
        with ir.InsertionPoint(loop):
            job = self._next_job()
            d = self.columns.take(slots * count) + job % slots * count
            if not from_zero:
                tensor_memory.store(first, d)
            if not runs_ahead:
                nvvm.mbarrier_arrive(None, ready.at(job))
            with tcgen05.issuing(self.op):
                ready.wait(job, flip=int(runs_ahead))
        with tcgen05.issuing(self.op):
            is_later = Int(edit.body(loop).arguments[0]).compare("ne", Int(loop.operands[0]))
            self._multiply(d, is_later if from_zero else True)
        with ir.InsertionPoint.after(loop):
            with tcgen05.issuing(self.op):
                tcgen05.commit(done.at(job))
            done.wait(job)
            if from_zero:  # An empty loop has written nothing.
                with when(Int(is_before_stop(loop, loop.operands[0])) ^ 1):
                    tensor_memory.store(first, d)
            last_load = self._load_total(loop.results[position], d)
        if runs_ahead:
            with tile_ir.after(last_load):
                nvvm.mbarrier_arrive(None, ready.at(job))
        twice = ", with two accumulators so that the next loop starts at once" if slots == 2 else ""
        return f"is left to its own warp for the whole loop{twice}"

    def _lower_scaled_loop(self, position: int) -> str:
        """Each iteration is a job, whose scales the consumers store while the last one runs."""
        loop, d = self.loop, self.columns.take(columns_of(self.op.result))
        ready, done = self._mbarriers(images.SLOTS)
        with ir.InsertionPoint(loop):
            tensor_memory.store(loop.operands[position + 3], d)
        job = self._next_job()
        done.wait(job, flip=1)  # For the job that last had this slot.
        self._store_scales(job % images.SLOTS)
        nvvm.mbarrier_arrive(None, ready.at(job))
        self._issue(job, ready, done, d, adds=True)
        with ir.InsertionPoint.after(loop):
            done.wait(self.jobs.get() + (images.SLOTS - 1), flip=1)  # For the last job.
            loop.results[position].replace_all_uses_with(self._load(d))
        return "keeps its accumulator there, and gets each iteration's scales during the one before"

    def _lower_carried(self, position: int) -> str:
        """The result stays in tensor memory until the next iteration needs it."""
        op, loop, body = self.op, self.loop, edit.body(self.loop)
        carried, d = body.arguments[position + 1], self.columns.take(columns_of(op.result))
        ready, done = self._mbarriers(1)

        def wait_for_last_job() -> None:
            if self.is_async:  # A new mbarrier treats the phase before its first as complete.
                done.wait(self.jobs.get(), flip=1)

        with ir.InsertionPoint(loop):
            tensor_memory.store(loop.operands[position + 3], d)
        wait_for_last_job()
        self._store_a()
        self._store_scales()
        # Rescale the accumulator last, when A's registers are free and the last job has ended.
        if edit.users(carried) == [maker := op.operands[2].owner] and tile_ir.is_elementwise(maker):
            if edit.users(maker.result) == [op] and maker.operation.block == body:
                maker.move_before(op)
        uses = [use for use in carried.uses if (use.owner, use.operand_number) != (op, 2)]
        if uses:
            readers = [edit.ancestor_in(body, use.owner) for use in uses]
            with ir.InsertionPoint(next(each for each in body if each in (op, *readers))):
                wait_for_last_job()
                loaded = self._load(d)
            carried.replace_all_uses_with(loaded)
        if op.operands[2] != carried:
            tensor_memory.store(op.operands[2], d)
        job = self._next_job()
        nvvm.mbarrier_arrive(None, ready.at(job))
        with self._issue(job, ready, done, d, adds=True):
            if not self.is_async:
                done.wait(job)
        with ir.InsertionPoint.after(loop):
            wait_for_last_job()
            loop.results[position].replace_all_uses_with(self._load(d))
        if self.is_async:
            return "keeps its accumulator there, and runs on into the next iteration"
        return "keeps its accumulator there"

    def _lower_alone(self) -> str:
        """The result is loaded at once."""
        op, loop = self.op, self.loop
        adds, d = not tile_ir.is_zero(op.operands[2]), self.columns.take(columns_of(op.result))
        ready, done = self._mbarriers(1)
        starts_early = self.is_async and self.a is None and not adds and not self.scales
        job = self._next_job()

        def arrive_for(counter: Int) -> None:
            with when(Int(is_before_stop(loop, counter.value))):
                nvvm.mbarrier_arrive(None, ready.at(Int.of(0)))

        if starts_early:
            with ir.InsertionPoint(loop):
                arrive_for(Int(loop.operands[0]))
        else:
            self._store_a()
            self._store_scales()
            if adds:
                tensor_memory.store(op.operands[2], d)
            nvvm.mbarrier_arrive(None, ready.at(job))
        with self._issue(job, ready, done, d, adds):
            done.wait(job)
            op.result.replace_all_uses_with(self._load(d))
            if starts_early:
                arrive_for(Int(edit.body(loop).arguments[0]) + Int(loop.operands[2]))
        return "starts one iteration early" if starts_early else "is waited for at once"

    def _mbarriers(self, slots: int) -> tuple[Mbarriers, Mbarriers]:
        name = tile_ir.display_name(self.op.result)
        consumers = attributes.WARPS.of(self.kernel) * limits.WARP_SIZE
        ready = Mbarriers(self.kernel, f"{name}_ready", slots, consumers)
        return ready, Mbarriers(self.kernel, f"{name}_done", slots, 1)

    def _next_job(self) -> Int:
        job = self.jobs.get()
        self.jobs.set(job + 1)
        return job

    def _load(self, d: Int) -> ir.Value:
        return tensor_memory.load(d, self.op.result.type, self.layout)

    def _load_total(self, total: ir.Value, d: Int) -> ir.Value:
        """Load a loop's result, in its epilogue's parts if it is large. Return the last load."""
        parts = [
            op
            for op in self.loop.operation.block
            if isinstance(op, vector.ExtractStridedSliceOp) and op.source == total
        ]
        is_large = len(self.layout.elements) > _MOST_REGISTERS
        if not (is_large and 0 < len(parts) == len(edit.users(total))):
            total.replace_all_uses_with(loaded := self._load(d))
            return loaded
        for part in parts:
            with edit.before(part):
                edit.replace(part, [loaded := tensor_memory.load_part(d, part)])
        return loaded

    def _store_a(self) -> None:
        if self.a is not None:
            tensor_memory.store(self.op.operands[0], self.a)

    def _store_scales(self, slot: Int | int = 0) -> None:
        if self.scales:
            start = self.columns.take(images.COLUMNS) + slot * (images.COLUMNS // images.SLOTS)
            for side, image in enumerate(self.scales.tiles):
                tensor_memory.store(image, start + side * images.IMAGE_COLUMNS)
            self._scaled = self.scales, start

    def _multiply(self, d: Int, adds: Int | bool) -> None:
        a = self.a or _in_shared(self.op.operands[0])
        tcgen05.multiply(self.dot, a, _in_shared(self.op.operands[1]), d, adds, self._scaled)

    def _issue(
        self, job: Int, ready: Mbarriers, done: Mbarriers, d: Int, adds: bool
    ) -> ir.InsertionPoint:
        """Build a job of one dot, and return the place after it."""
        with tcgen05.issuing(self.op):
            ready.wait(job)
            self._multiply(d, adds)
            if not attributes.ISSUER.is_on(self.op):
                tcgen05.commit(done.at(job))
                return ir.InsertionPoint(self.op)
        # `done` comes after the commits that free the rings, or the block could end before them.
        ops = list(self.op.operation.block)
        following = next(x for x in ops[ops.index(self.op) + 1 :] if not attributes.ISSUER.is_on(x))
        with ir.InsertionPoint(following), tcgen05.issuing(self.op):
            tcgen05.commit(done.at(job))
        return ir.InsertionPoint(following)
