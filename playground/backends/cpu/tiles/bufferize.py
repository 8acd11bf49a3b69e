"""The pass that gives each tile a place in memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from mlir import ir
from mlir.dialects import arith, memref, scf

from playground.backends.cpu.tiles import elements, nests
from playground.backends.cpu.tiles.elements import is_tile
from playground.backends.cpu.tiles.prefetch import announce_next
from playground.ir import edit
from playground.ir.pass_manager import Facts, Pass


@dataclass(frozen=True)
class Bufferize(Pass):
    """Gives each tile a buffer, and turns each op on tiles into a loop over its elements.

    On a CPU a tile is a block of cache, far too large for registers. An accumulator is updated
    where it lies whenever nothing needs its old value.
    """

    name = "bufferize"

    def run(self, module: ir.Module, facts: Facts) -> None:
        kernel = edit.kernel_of(module)
        lowering = _Lowering(edit.body(kernel))
        lowering.block(lowering.entry)
        for op in reversed(lowering.dead):
            op.erase()
        for argument in reversed(lowering.dead_arguments):
            argument.owner.erase_argument(argument.arg_number)
        edit.erase_unused(kernel, ["arith.constant", "arith.index_cast"])


def _is_zero(value: ir.Value) -> bool:
    if edit.producer(value) != "arith.constant":
        return False
    attribute = value.owner.attributes["value"]
    return not (attribute.get_splat_value() if is_tile(value) else attribute).value


def _filled_size(tile: ir.Value, axis: int) -> ir.Value | None:
    """How far along an axis a tile can be other than zero, if a ragged load says so."""
    op, name = tile.owner, edit.producer(tile)
    if name in ("arith.extf", "arith.extsi", "arith.extui", "arith.truncf"):
        return _filled_size(op.operands[0], axis)
    if name == "vector.transpose":
        return _filled_size(op.operands[0], op.permutation[axis])
    if name != "vector.transfer_read" or not _is_zero(op.padding):
        return None
    left = arith.subi(elements.size_of_axis(op.base, axis), edit.as_i64(op.indices[axis]))
    return arith.maxsi(arith.minsi(left, edit.integer(tile.type.shape[axis])), edit.integer(0))


def _is_last_use(value: ir.Value, op: ir.OpView) -> bool:
    """Whether, in `op`'s block, nothing after `op` uses a value that is defined there."""
    block = op.operation.block
    home = value.owner if isinstance(value.owner, ir.Block) else value.owner.operation.block
    users = (edit.ancestor_in(block, use.owner) for use in value.uses)
    return home == block and not any(op.is_before_in_block(user) for user in users if user != op)


@dataclass
class _Lowering:
    entry: ir.Block
    buffers: dict[ir.Value, ir.Value] = field(default_factory=dict)
    # Results that may be written straight into the buffer of a loop's variable.
    homes: dict[ir.Value, ir.Value] = field(default_factory=dict)
    dead: list[ir.OpView] = field(default_factory=list)
    dead_arguments: list[ir.BlockArgument] = field(default_factory=list)

    def _new(self, like: ir.Value, element: ir.Type | None = None) -> ir.Value:
        with like.location:
            return nests.new_buffer(self.entry, like.type.shape, element or like.type.element_type)

    def _place(self, tile: ir.Value) -> ir.Value:
        self.buffers[tile] = self.homes[tile] if tile in self.homes else self._new(tile)
        return self.buffers[tile]

    def _read(self, tile: ir.Value, at: Sequence[ir.Value]) -> ir.Value:
        return nests.load(self.buffers[tile], at, tile.type.element_type)

    def _copy(self, source: ir.Value, target: ir.Value) -> ir.Value:
        """Copy one buffer to another, widening the elements if that is wider."""
        if source != target:
            wide = target.type.element_type
            with nests.nest(target.type.shape) as at:
                value = nests.load(source, at)
                if value.type != wide:
                    value = (arith.extf if isinstance(wide, ir.FloatType) else arith.extsi)(
                        wide, value
                    )
                nests.store(value, target, at)
        return target

    def block(self, block: ir.Block) -> None:
        for op in list(block)[:-1]:
            name = edit.name(op)
            with edit.before(op):
                if name in ("scf.if", "scf.for", "scf.while"):
                    self._structured(op)
                elif "pg.each" in op.attributes or any(map(is_tile, (*op.operands, *op.results))):
                    self._op(op, name)
                    self.dead.append(op)

    def _op(self, op: ir.OpView, name: str) -> None:
        if name.startswith("vector.transfer") and not elements.can_stream(op):
            announce_next(op)
        if name == "vector.contract":
            self._dot(op)
        elif name == "vector.scan":
            self._scan(op)
        elif name == "vector.extract":
            position = list(map(nests.index, op.static_position))
            op.result.replace_all_uses_with(self._read(op.operands[0], position))
        elif not op.results:
            shape = op.attributes["pg.each"] if op.regions else op.operands[0].type.shape
            with nests.nest(list(shape)) as at:
                elements.element(op, at, self._read)
        elif is_tile(op.result):
            buffer = self._place(op.result)
            with nests.nest(op.result.type.shape) as at:
                nests.store(elements.element(op, at, self._read), buffer, at)
        else:
            buffer = nests.new_buffer(self.entry, [], op.result.type)
            with nests.nest([]):
                nests.store(elements.element(op, [], self._read), buffer, [])
            op.result.replace_all_uses_with(nests.load(buffer, []))

    def _scan(self, op: ir.OpView) -> None:
        source, axis = op.operands[0], op.reduction_dim.value
        buffer, shape = self._place(op.results[0]), source.type.shape
        with nests.nest(shape[:axis] + shape[axis + 1 :]) as at:
            with nests.loop(0, shape[axis], 1, [self._read(op.operands[1], at)]) as loop:
                here = [*at[:axis], nests.index(loop.induction_variable), *at[axis:]]
                total = elements.combine("add", loop.inner_iter_args[0], self._read(source, here))
                nests.store(total, buffer, here)
                scf.yield_([total])

    def _dot(self, op: ir.OpView) -> None:
        a, b, acc = op.operands
        wide, from_zero = acc.type.element_type, _is_zero(acc)
        left = self.buffers[a]
        in_place = acc not in (a, b) and not from_zero and _is_last_use(acc, op)
        if in_place:
            result = self.buffers[op.result] = self.buffers[acc]
        else:
            result = self._place(op.result)
        if a.type.element_type != wide or left == result:
            left = self._copy(left, self._new(a, wide))
        right = self._copy(self.buffers[b], self._new(b, wide))  # Its own, so it can be packed.
        if not from_zero:
            self._copy(self.buffers[acc], result)
        # The zeros that pad a ragged edge add nothing, so they are not multiplied.
        m, n = (None, None) if from_zero else (_filled_size(a, 0), _filled_size(b, 1))
        depths = _filled_size(a, 1), _filled_size(b, 0)
        k = None if any(each is None for each in depths) else arith.maxsi(*depths)
        corners = [_corner(left, m, k), _corner(right, k, n), _corner(result, m, n)]
        product = ir.Operation.create(
            "linalg.matmul",
            operands=corners,
            attributes={"operandSegmentSizes": ir.DenseI32ArrayAttr.get([2, 1])},
            regions=1,
        )
        with ir.InsertionPoint(body := product.regions[0].blocks.append(wide, wide, wide)):
            x, y, total = body.arguments
            term = (arith.mulf if isinstance(wide, ir.FloatType) else arith.muli)(x, y)
            ir.Operation.create("linalg.yield", operands=[elements.combine("add", total, term)])
        if from_zero:
            product.attributes["pg.from_zero"] = ir.UnitAttr.get()

    def _structured(self, op: ir.OpView) -> None:
        """Tiles no longer cross the edges of a branch or a loop: they stay in their buffers."""
        name, blocks = edit.name(op), edit.blocks(op)
        crossing = list(op.results) if name == "scf.if" else list(blocks[0].arguments)
        crossing = crossing[name == "scf.for" :]
        places = [self._new(each) if is_tile(each) else None for each in crossing]
        if name == "scf.if":
            self._reuse_unchanged(op, places)
        self.buffers.update({v: p for v, p in zip(crossing, places, strict=True) if p is not None})
        if name != "scf.if":
            self._move(list(op.operands)[len(op.operands) - len(crossing) :], places)
        for block in blocks:
            end = edit.terminator(block)
            if name != "scf.if":
                # The front end's loops hand their variables from region to region unchanged.
                for aliases in (list(block.arguments)[name == "scf.for" :], op.results):
                    pairs = zip(aliases, places, strict=True)
                    self.buffers.update({v: p for v, p in pairs if p is not None})
                if edit.name(end) == "scf.yield":
                    self._find_homes(block, list(block.arguments)[name == "scf.for" :])
            self.block(block)
            with edit.before(end):
                if edit.name(end) == "scf.yield":
                    self._move(list(end.operands), places)
                ir.Operation.create(edit.name(end), operands=_scalars(end.operands))
            end.erase()
            self.dead_arguments += [each for each in block.arguments if is_tile(each)]
        if any(map(is_tile, op.results)):
            kept = _scalars(op.results)
            types, operands = [each.type for each in kept], _scalars(op.operands)
            new = ir.Operation.create(name, types, operands, regions=len(op.regions))
            for block, region in zip(blocks, new.regions, strict=True):
                block.append_to(region)
            for old, result in zip(kept, new.results, strict=True):
                old.replace_all_uses_with(result)
            self.dead.append(op)

    def _reuse_unchanged(self, branch: ir.OpView, places: list[ir.Value | None]) -> None:
        """A tile that only one side replaces stays where it is, and the other side is free."""
        ends = [list(edit.terminator(block).operands) for block in edit.blocks(branch)]
        if sum(place is not None for place in places) == 1:
            for k, value in ((k, value) for end in ends for k, value in enumerate(end)):
                if is_tile(value) and edit.producer(value) and _is_last_use(value, branch):
                    places[k] = self.buffers[value]

    def _find_homes(self, block: ir.Block, variables: list[ir.Value]) -> None:
        for variable, value in zip(variables, edit.terminator(block).operands, strict=True):
            if any(edit.name(use.owner) == "vector.contract" for use in variable.uses):
                continue  # A product may be growing in that buffer.
            while is_tile(value) and edit.producer(value) == "vector.contract":
                if len(list(value.owner.acc.uses)) > 1:
                    break
                value = value.owner.acc
            elementwise = edit.producer(value).startswith(("arith.", "math."))
            if is_tile(value) and elementwise and value.owner.operation.block == block:
                if _is_last_use(variable, value.owner):
                    self.homes.setdefault(value, self.buffers[variable])

    def _move(self, values: list[ir.Value], places: list[ir.Value | None]) -> None:
        """All at once: a source that is also a destination, as in a swap, is set aside first."""
        moves = [
            (self.buffers[v], p, v) for v, p in zip(values, places, strict=True) if p is not None
        ]
        taken = [place for _, place, _ in moves]
        moves = [
            (self._copy(source, self._new(v)) if source != p and source in taken else source, p, v)
            for source, p, v in moves
        ]
        for source, place, _ in moves:
            self._copy(source, place)


def _scalars(values: Sequence[ir.Value]) -> list[ir.Value]:
    return [value for value in values if not is_tile(value)]


def _corner(buffer: ir.Value, *sizes: ir.Value | None) -> ir.Value:
    if all(size is None for size in sizes):
        return buffer
    pairs = zip(sizes, buffer.type.shape, strict=True)
    wanted = [whole if size is None else nests.index(size) for size, whole in pairs]
    whole, dynamic = buffer.type, ir.ShapedType.get_dynamic_size()
    shape = [size if isinstance(size, int) else dynamic for size in wanted]
    rows = ir.StridedLayoutAttr.get(0, [whole.shape[1], 1])
    type_ = ir.MemRefType.get(shape, whole.element_type, rows, whole.memory_space)
    given = [size for size in wanted if not isinstance(size, int)]
    return memref.SubViewOp(type_, buffer, [], given, [], [0, 0], shape, [1, 1]).result
