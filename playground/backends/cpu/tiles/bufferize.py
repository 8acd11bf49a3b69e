"""The pass that gives each tile a place in memory."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from mlir import ir
from mlir.dialects import arith, memref, scf, vector

from playground.backends.cpu.gangs import vector_unit
from playground.backends.cpu.tiles import elements, nests, sorting
from playground.backends.cpu.tiles.prefetch import announce_next
from playground.ir import attributes, edit, tile_ops
from playground.ir.constants import constant
from playground.ir.control_flow import BRANCHES_AND_LOOPS, branch
from playground.ir.edit import is_vector
from playground.ir.pass_manager import Facts, Pass
from playground.language import hooks


@dataclass(frozen=True)
class Bufferize(Pass):
    """Gives each tile a buffer, and turns each op on tiles into a loop over its elements.

    On a CPU a tile is a block of cache, far too large for registers. An accumulator is updated
    where it lies whenever nothing needs its old value.
    """

    name = "bufferize"

    def run(self, module: ir.Module, facts: Facts) -> None:
        kernel = edit.kernel_of(module)
        tile_ops.require_known_forms(kernel)
        lowering = _Lowering(edit.body(kernel))
        lowering.block(lowering.entry)
        for op in reversed(lowering.dead):
            op.erase()
        for argument in reversed(lowering.dead_arguments):
            argument.owner.erase_argument(argument.arg_number)
        hooks.erase_sort_declarations(module)
        edit.erase_unused(kernel, ["arith.constant", "arith.index_cast"])


def _filled_size(tile: ir.Value, axis: int) -> ir.Value | None:
    """How many elements along an axis are not zero padding, if the tile comes from a load."""
    op = edit.defining_op(tile)
    if isinstance(op, arith.ExtFOp | arith.ExtSIOp | arith.ExtUIOp | arith.TruncFOp):
        return _filled_size(op.operands[0], axis)
    if isinstance(op, vector.TransposeOp):
        return _filled_size(op.operands[0], edit.ints_attr(op, "permutation")[axis])
    if not isinstance(op, vector.TransferReadOp) or edit.number_of(op.padding) != 0:
        return None
    left = arith.subi(edit.size_of_axis(op.base, axis), edit.as_i64(op.indices[axis]))
    inside = arith.minsi(left, edit.integer(edit.shape(tile)[axis]))
    return edit.as_value(arith.maxsi(inside, edit.integer(0)))


def _is_last_use(value: ir.Value, op: ir.OpView) -> bool:
    """Whether the value is defined in `op`'s block, and nothing after `op` uses it."""
    block = op.operation.block
    users = (edit.ancestor_in(block, user) for user in edit.users(value))
    later = (user for user in users if user and user != op and op.is_before_in_block(user))
    return edit.defining_block(value) == block and not any(later)


def _variables(loop: ir.OpView, block: ir.Block) -> list[ir.Value]:
    """The values that a loop carries into one of its blocks, without a counter."""
    arguments: list[ir.Value] = list(block.arguments)
    return arguments[1:] if edit.name(loop) == "scf.for" else arguments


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
            element = element or edit.element_type(like)
            return nests.new_buffer(self.entry, edit.shape(like), element)

    def _place(self, tile: ir.Value) -> ir.Value:
        self.buffers[tile] = self.homes[tile] if tile in self.homes else self._new(tile)
        return self.buffers[tile]

    def _read(self, tile: ir.Value, at: Sequence[ir.Value]) -> ir.Value:
        return nests.load(self.buffers[tile], at, edit.element_type(tile))

    def _copy(self, source: ir.Value, target: ir.Value) -> ir.Value:
        """Copy one buffer to another, widening the elements if that is wider."""
        if source != target:
            wide = edit.element_type(target)
            extend = arith.extf if isinstance(wide, ir.FloatType) else arith.extsi
            with nests.nest(edit.shape(target)) as at:
                value = nests.load(source, at)
                if value.type != wide:
                    value = extend(wide, value)
                nests.store(value, target, at)
        return target

    def block(self, block: ir.Block) -> None:
        for op in list(block)[:-1]:
            name = edit.name(op)
            with edit.before(op):
                if name in BRANCHES_AND_LOOPS:
                    self._structured(op)
                elif attributes.EACH.is_on(op) or any(map(is_vector, (*op.operands, *op.results))):
                    self._op(op, name)
                    self.dead.append(op)

    def _op(self, op: ir.OpView, name: str) -> None:
        if isinstance(op, elements.Transfer) and not elements.can_stream(op):
            announce_next(op)
        if name == "vector.contract":
            self._dot(op)
        elif name == "vector.scan":
            self._scan(op)
        elif attributes.SCAN_AXIS.is_on(op):
            self._scan_by_function(op)
        elif hooks.is_sort(op):
            source, target = self.buffers[op.operands[0]], self._place(op.result)
            sorting.sort_rows(self.entry, source, target, vector_unit().lanes)
        elif name == "vector.extract":
            position = list(map(nests.index, edit.ints_attr(op, "static_position")))
            op.result.replace_all_uses_with(self._read(op.operands[0], position))
        elif not op.results:
            shape = attributes.EACH.of(op) if op.regions else edit.shape(op.operands[0])
            with nests.nest(shape) as at:
                elements.element(op, at, self._read)
        elif is_vector(op.results[0]):
            self._fill(list(map(self._place, op.results)), op)
        else:
            buffer = nests.new_buffer(self.entry, [], op.result.type)
            self._fill([buffer], op)
            op.result.replace_all_uses_with(nests.load(buffer, []))

    def _fill(self, buffers: list[ir.Value], op: ir.OpView) -> None:
        with nests.nest(edit.shape(buffers[0])) as at:
            for value, buffer in zip(elements.element(op, at, self._read), buffers, strict=True):
                nests.store(value, buffer, at)

    def _scan(self, op: ir.OpView) -> None:
        source, axis = op.operands[0], edit.int_attr(op, "reduction_dim")
        buffer, shape = self._place(op.results[0]), edit.shape(source)
        kind, inclusive = edit.enum_name(op, "kind"), ir.BoolAttr(op.attributes["inclusive"]).value
        with nests.nest(shape[:axis] + shape[axis + 1 :]) as at:
            first = self._read(op.operands[1], at)
            if inclusive:  # MLIR's inclusive scan ignores its start.
                first = constant(tile_ops.identity(op), first.type)
            with nests.loop(shape[axis], inits=[first]) as loop:
                here = [*at[:axis], nests.index(loop.counter), *at[axis:]]
                total = edit.combine(kind, loop.carried[0], self._read(source, here))
                nests.store(total if inclusive else loop.carried[0], buffer, here)
                scf.yield_([total])

    def _scan_by_function(self, op: ir.OpView) -> None:
        """The function has no identity to start from, so the first element is taken as it is."""
        region, axis = tile_ops.Combining(op), attributes.SCAN_AXIS.of(op)
        buffers, shape = list(map(self._place, op.results)), edit.shape(op.results[0])
        types = list(map(edit.element_type, op.results))
        with nests.nest(shape[:axis] + shape[axis + 1 :]) as at:
            with nests.loop(shape[axis], inits=[constant(0, each) for each in types]) as loop:
                position = loop.counter
                if attributes.REVERSE.is_on(op):
                    position = arith.subi(edit.integer(shape[axis] - 1), position)
                here = [*at[:axis], nests.index(position), *at[axis:]]
                own = [self._read(tile, here) for tile in region.tiles]
                is_first = edit.compare("eq", loop.counter, 0)
                totals = branch(
                    is_first, types, lambda: own, lambda: region.inline(loop.carried, own)
                )
                for total, buffer in zip(totals, buffers, strict=True):
                    nests.store(total, buffer, here)
                scf.yield_(totals)

    def _dot(self, op: ir.OpView) -> None:
        a, b, acc = op.operands
        wide, from_zero = edit.element_type(acc), edit.number_of(acc) == 0
        left = self.buffers[a]
        in_place = acc not in (a, b) and not from_zero and _is_last_use(acc, op)
        if in_place:
            result = self.buffers[op.result] = self.buffers[acc]
        else:
            result = self._place(op.result)
        if edit.element_type(a) != wide or left == result:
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
            term = arith.mulf(x, y) if isinstance(wide, ir.FloatType) else arith.muli(x, y)
            ir.Operation.create("linalg.yield", operands=[edit.combine("add", total, term)])
        if from_zero:
            attributes.FROM_ZERO.set(product)

    def _structured(self, op: ir.OpView) -> None:
        """Tiles no longer cross the edges of a branch or a loop: they stay in their buffers."""
        name, blocks = edit.name(op), edit.blocks(op)
        is_loop = name != "scf.if"
        crossing = _variables(op, blocks[0]) if is_loop else list(op.results)
        places = [self._new(each) if is_vector(each) else None for each in crossing]
        if is_loop:
            self._move(list(op.operands)[len(op.operands) - len(crossing) :], places)
        else:
            self._reuse_unchanged(op, places)
        self._bind(op.results, places)
        for block in blocks:
            end = edit.terminator(block)
            if is_loop:
                # The front end's loops hand their variables from region to region unchanged.
                self._bind(_variables(op, block), places)
                if edit.name(end) == "scf.yield":
                    self._find_homes(block, _variables(op, block))
            self.block(block)
            with edit.before(end):
                if edit.name(end) == "scf.yield":
                    self._move(list(end.operands), places)
                ir.Operation.create(edit.name(end), operands=_scalars(end.operands))
            end.erase()
            self.dead_arguments += [each for each in block.arguments if is_vector(each)]
        if any(map(is_vector, op.results)):
            kept = _scalars(op.results)
            types, operands = [each.type for each in kept], _scalars(op.operands)
            new = edit.with_regions_of(op, types, operands)
            for old, result in zip(kept, new.results, strict=True):
                old.replace_all_uses_with(result)
            self.dead.append(op)

    def _bind(self, values: Iterable[ir.Value], places: list[ir.Value | None]) -> None:
        for value, place in zip(values, places, strict=True):
            if place is not None:
                self.buffers[value] = place

    def _reuse_unchanged(self, op: ir.OpView, places: list[ir.Value | None]) -> None:
        """A tile that only one side replaces stays where it is, so the other copies nothing."""
        ends = [list(edit.terminator(block).operands) for block in edit.blocks(op)]
        if sum(place is not None for place in places) == 1:
            for k, value in ((k, value) for end in ends for k, value in enumerate(end)):
                if is_vector(value) and edit.producer(value) and _is_last_use(value, op):
                    places[k] = self.buffers[value]

    def _find_homes(self, block: ir.Block, variables: list[ir.Value]) -> None:
        """Find the new values of a loop's variables that can overwrite the old ones at once."""
        for variable, value in zip(variables, edit.terminator(block).operands, strict=True):
            if "vector.contract" in map(edit.name, edit.users(variable)):
                continue  # A product may be growing in that buffer.
            while is_vector(value) and isinstance(dot := value.owner, vector.ContractionOp):
                if len(edit.users(dot.acc)) > 1:
                    break
                value = dot.acc
            elementwise = edit.producer(value).startswith(("arith.", "math."))
            if is_vector(value) and elementwise and value.owner.operation.block == block:
                if _is_last_use(variable, value.owner):
                    self.homes.setdefault(value, self.buffers[variable])

    def _move(self, values: list[ir.Value], places: list[ir.Value | None]) -> None:
        """A parallel copy. A source that is also a destination, as in a swap, is set aside."""
        moves = []
        for value, place in zip(values, places, strict=True):
            if place is not None:
                source = self.buffers[value]
                if source != place and any(source == each for each in places if each is not None):
                    source = self._copy(source, self._new(value))
                moves.append((source, place))
        for source, place in moves:
            self._copy(source, place)


def _scalars(values: Iterable[ir.Value]) -> list[ir.Value]:
    return [value for value in values if not is_vector(value)]


def _corner(buffer: ir.Value, *sizes: ir.Value | None) -> ir.Value:
    """A view of the buffer's top left corner. A size of None is the whole axis."""
    if all(size is None for size in sizes):
        return buffer
    whole, dynamic = edit.memref_type(buffer), ir.ShapedType.get_dynamic_size()
    pairs = zip(sizes, whole.shape, strict=True)
    wanted = [full if size is None else nests.index(size) for size, full in pairs]
    shape = [size if isinstance(size, int) else dynamic for size in wanted]
    rows = ir.StridedLayoutAttr.get(0, [whole.shape[1], 1])
    type_ = ir.MemRefType.get(shape, whole.element_type, rows, whole.memory_space)
    given = [size for size in wanted if not isinstance(size, int)]
    view = memref.SubViewOp(type_, buffer, [], given, [], [0, 0], shape, [1, 1])
    return edit.as_value(view.result)
