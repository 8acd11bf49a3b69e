"""The pass that deals a tile's elements out to SIMD lanes."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith, gpu

from playground.backends.cpu.passes.lanes import NO_UNROLLING
from playground.backends.cpu.tiles import nests
from playground.ir import attributes, edit
from playground.ir.control_flow import only_if
from playground.ir.pass_manager import Facts, Pass


@contextmanager
def in_lanes(start: ir.Value, size: int, lanes: int) -> Iterator[ir.Value]:
    """Lane k takes index `start + k`. On an axis shorter than the gang, the others are idle."""
    position = arith.addi(start, edit.as_i64(gpu.lane_id()))
    with only_if(edit.compare("ult", position, size) if size < lanes else None):
        yield nests.index(position)


@dataclass(frozen=True)
class DistributeLanes(Pass):
    """Makes each loop over a tile step along its rows a whole vector at a time, a lane per element.

    A reduction along a row keeps a partial result in each lane, and combines them at the end.
    """

    name = "distribute-lanes"
    lanes: int

    def run(self, module: ir.Module, facts: Facts) -> None:
        kernel = edit.kernel_of(module)
        for nest in edit.find(kernel, {"scf.parallel"}):
            shape = nests.shape_of(nest)
            along = max((axis for axis, size in enumerate(shape) if size > 1), default=None)
            for loop in edit.find(nest, {"scf.for"}):
                length = edit.constant_of(loop.operands[1]) or 0
                if attributes.REDUCE.is_on(loop) and length >= self.lanes:
                    self._reduce_across_lanes(loop)
                    along = None
            if along is None:  # The gang does this as one, so an atomic is done once.
                for op in edit.find(nest, edit.ATOMICS):
                    attributes.PER_LANE.remove(op)
            with edit.before(nest), ExitStack() as stack:
                self._loops(nest, shape, along, stack)
            nest.erase()
        edit.erase_unused(kernel, ["arith.constant"])

    def _loops(
        self, nest: ir.OpView, shape: list[int], along: int | None, stack: ExitStack
    ) -> None:
        for axis, (size, variable) in enumerate(zip(shape, edit.body(nest).arguments, strict=True)):
            step, start = self.lanes if axis == along else 1, edit.integer(0)
            if size > step:
                loop = stack.enter_context(nests.loop(size, step))
                start = loop.counter
                if edit.find(nest, {"scf.if", "scf.for"}):  # Copies of it would only cost time.
                    loop.op.attributes["loop_annotation"] = ir.Attribute.parse(NO_UNROLLING)
            if axis == along:
                position = stack.enter_context(in_lanes(start, size, self.lanes))
            else:
                position = nests.index(start)
            variable.replace_all_uses_with(position)
            if axis == along:
                self._keep_lanes_together(position, *edit.as_i64(position).owner.operands)
        for op in list(edit.body(nest))[:-1]:
            ir.InsertionPoint.current.insert(op.detach_from_parent())

    def _keep_lanes_together(self, position: ir.Value, start: ir.Value, lane: ir.Value) -> None:
        """Apply a reshape's shifts and masks to the `start` of a vector, and not to each lane.

        `position` is `start + lane`, and `start` is a multiple of the lanes. Later passes can then
        see that the lanes still read neighbours.
        """
        for user in edit.users(position):
            name = edit.name(user)
            if name == "arith.index_cast":
                self._keep_lanes_together(user.result, start, lane)
            elif name in ("arith.shrui", "arith.andi") and user.operands[0] == position:
                amount = edit.constant_of(user.operands[1]) or 0
                if name == "arith.shrui" and amount >= self.lanes.bit_length() - 1:
                    user.operands[0] = start
                elif name == "arith.andi" and (amount + 1) % self.lanes == 0:
                    user.operands[0] = start
                    with ir.InsertionPoint.after(user):
                        masked = arith.addi(user.result, lane)
                    user.result.replace_all_uses_except(masked, masked.owner.operation)
                    self._keep_lanes_together(masked, user.result, lane)

    def _reduce_across_lanes(self, loop: ir.OpView) -> None:
        """The loop starts from its operation's identity, so every lane can start from that too."""
        kind, body = attributes.REDUCE.of(loop), edit.body(loop)
        with edit.before(loop):
            loop.operands[2] = edit.integer(self.lanes)
        attributes.TRIPS.set(loop, attributes.TRIPS.of(loop) // self.lanes)
        with ir.InsertionPoint.at_block_begin(body), loop.location:
            position = arith.addi(body.arguments[0], edit.as_i64(gpu.lane_id()))
            body.arguments[0].replace_all_uses_except(position, position.owner.operation)
        with ir.InsertionPoint.after(loop), loop.location:
            operation = ir.Attribute.parse(f"#gpu<all_reduce_op {kind}>")
            total = gpu.subgroup_reduce(loop.result, operation)
            loop.result.replace_all_uses_except(total, total.owner.operation)
