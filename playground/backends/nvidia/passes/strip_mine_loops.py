"""The pass that takes the look at the stop flag out of the innermost loops."""

from __future__ import annotations

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import scf

from playground.backends.nvidia.passes.lower_polls import ITERATIONS_PER_READ
from playground.backends.nvidia.passes.version_loops import MOST_LOOPS, is_collective
from playground.backends.nvidia.thread_ir import Int
from playground.ir import attributes, edit, patterns
from playground.ir.control_flow import for_op, is_before_stop, is_unsigned, static_trip_count
from playground.ir.pass_manager import Facts, Pass, Unchanged
from playground.language import hooks

_SMALL_BODY = 48  # Ops, most of which are constants and casts.
_UNROLL = "#llvm.loop_annotation<unroll = <count = 16 : i32>>"


@dataclass(frozen=True)
class StripMineLoops(Pass):
    """Runs an innermost loop in strips of 256 iterations, and reads the stop flag between them.

    To count each iteration would take as many instructions as a small loop's own work, and its
    branch would keep the loads of an unrolled loop apart.
    """

    name = "strip-mine-loops"
    optional = True

    def run(self, module: ir.Module, facts: Facts) -> str:
        calls = patterns.matching(edit.kernel_of(module), ["func.call"])
        polls = [op for op in calls if hooks.called(op) == hooks.POLL and _can_move(op)]
        declined = len(polls[MOST_LOOPS:])
        for poll in polls[:MOST_LOOPS]:
            with edit.before(poll), ir.InsertionPoint(edit.parent(poll)):
                _strip_mine(edit.parent(poll), poll)
        note = f"{len(polls) - declined} loops run in strips"
        if declined:
            note += f"; {declined} do not, since the kernel would grow too large"
        return note if polls else Unchanged()


def _can_move(poll: ir.OpView) -> bool:
    loop = outer = edit.parent(poll)
    if edit.name(loop) != "scf.for" or loop.operands[0].type != edit.integer_type():
        return False
    # A raw loop's counter may wrap, and the loop then never ends, however short its strip is.
    never_wraps = attributes.NO_WRAP.is_on(loop) or is_unsigned(loop)
    if not (never_wraps or edit.constant_of(loop.operands[2]) == 1):
        return False
    while edit.name(outer) != "gpu.func":
        if attributes.FALLBACK.is_on(outer):
            return False
        outer = edit.parent(outer)
    return not any(_is_obstacle(op) for op in edit.walk(loop) if op != poll)


def _is_obstacle(op: ir.OpView) -> bool:
    """A shuffle in a loop of unknown length needs a vote in each iteration, to find its mask."""
    if is_collective(op):
        return edit.name(op) != "gpu.barrier"
    return hooks.called(op) == hooks.POLL


def _strip_mine(loop: ir.OpView, poll: ir.OpView) -> None:
    """Make this of the loop. The first poll is for the sake of any loop around it.

    poll()
    number, left = 0, max(stop - start, 0)
    while True:
        first = start + number * 256 * step
        for k in range(first, first + min(left, 256 * step), step): ...
        if left <= 256 * step: break
        poll(at_once=True)
        number, left = number + 1, left - 256 * step

    With `first` as a product, `widen-accesses` still sees what divides `k`. With `left` as a plain
    counter, `pg.estimate` can tell which strip is the last.
    """
    start, stop, step, *inits = loop.operands
    hooks.call(hooks.POLL, [])
    distance = Int(is_before_stop(loop, start)).select(Int(stop) - Int(start), 0)
    stride = Int(step) * ITERATIONS_PER_READ
    # With a step so large that the stride overflows, the whole loop is no longer than two strips.
    length = Int(step).compare("ult", 2**63 // ITERATIONS_PER_READ).select(stride, -1)
    variables = [edit.integer(0), distance.value, *inits]
    types = [each.type for each in variables]
    strips = ir.Operation.create("scf.while", types, variables, regions=2)
    strip, between = (region.blocks.append(*types) for region in strips.regions)
    with ir.InsertionPoint(strip):
        arguments = list(strip.arguments)
        number, left = map(Int, arguments[:2])
        has_more = left.compare("ugt", length)
        first = Int(start) + number * stride
        results = _strip(loop, first, has_more.select(length, left), arguments[2:])
        scf.condition(has_more.value, [(number + 1).value, (left - length).value, *results])
    between.append(poll)
    attributes.AT_ONCE.set(poll)
    with ir.InsertionPoint(between):
        scf.yield_(list(between.arguments))
    edit.replace(loop, list(strips.results)[2:])


def _strip(
    loop: ir.OpView, first: Int, length: Int, inits: list[ir.BlockArgument]
) -> list[ir.Value]:
    """A loop from `first` to `first + length`, which takes the ops of `loop`.

    If it can, it counts from 0 in 32 bits. That is cheaper, and LLVM unrolls such a loop.
    """
    step = edit.constant_of(loop.operands[2]) or 0
    is_narrow = 0 < step < 2**30 // ITERATIONS_PER_READ
    if is_narrow:
        trips = (length.to_i32() + (step - 1)) // step
        strip = for_op([Int.of(0).value, trips.value, Int.of(1).value], inits)
    else:
        bounds = [first.value, (first + length).value, loop.operands[2]]
        strip = for_op(bounds, inits, is_unsigned(loop))
    # NVIDIA's assembler unrolls a whole loop of known length further than it does a strip.
    if static_trip_count(loop) and len(edit.walk(loop)) <= _SMALL_BODY:
        strip.attributes["loop_annotation"] = ir.Attribute.parse(_UNROLL)
    body, old = edit.body(strip), edit.body(loop)
    counter, *carried = body.arguments
    with ir.InsertionPoint(body):
        k = (first + Int(counter).to_i64() * step).value if is_narrow else counter
    for argument, value in zip(old.arguments, [k, *carried], strict=True):
        argument.replace_all_uses_with(value)
    for op in list(old):
        body.append(op)
    return list(strip.results)
