"""Branches and loops for a gang. Where its lanes disagree it takes every path, under masks."""

from __future__ import annotations

from functools import partial, reduce

from mlir import ir
from mlir.dialects import arith, llvm, scf

from playground.backends.cpu.passes.gang_body import GangBody
from playground.backends.cpu.passes.lanes import Mask, Strided
from playground.ir import edit
from playground.ir.control_flow import LOOPS, branch, for_op, is_before_stop, is_unsigned
from playground.language import hooks


def emit_block(body: GangBody, block: ir.Block, mask: Mask) -> list[ir.Value]:
    """Emit the gang's form of a block's ops, and return the operands of its terminator."""
    *ops, end = block
    for op in ops:
        with op.location:
            if op.regions:
                emit = {"scf.if": _if, "scf.for": _for, "scf.while": _while}[edit.name(op)]
                body.receive(op.results, emit(body, op, mask))
            else:
                body.emit(op, mask)
    return list(end.operands)


def _side(body: GangBody, op: ir.OpView, number: int, mask: Mask) -> list[ir.Value]:
    """Emit side 0 of a branch, which is `then`, or side 1, which may be absent."""
    blocks = edit.blocks(op)
    if number == len(blocks):
        return []
    return body.carry(emit_block(body, blocks[number], mask), op.results)


def _if(body: GangBody, op: ir.OpView, mask: Mask) -> list[ir.Value]:
    gang, condition = body.gang, body[op.operands[0]]
    types = list(map(body.type_of, op.results))
    sides = [partial(_side, body, op, number, mask) for number in (0, 1)]
    if isinstance(condition, Strided) and edit.constant_of(condition.base):
        return sides[0]()
    if body.strides[op.operands[0]] == 0:
        return branch(gang.lane(condition, 0), types, *sides)
    if _is_check(op):
        passed = _likely(gang.agree(condition, True, mask))
        return branch(passed, types, sides[0], lambda: _lane_by_lane(body, op, mask))
    sizes = [sum(1 + len(edit.walk(each)) for each in block) for block in edit.blocks(op)]
    larger = sizes.index(max(sizes))
    if mask.bits is not None or sizes[larger] > body.spare_ops:
        return _both_sides(body, op, mask)
    # A guard such as `if i < n` holds in all gangs but the last, so it gets a copy with no mask.
    body.spare_ops -= sizes[larger]
    together = gang.agree(condition, larger == 0, mask)
    return branch(together, types, sides[larger], lambda: _both_sides(body, op, mask))


def _likely(test: ir.Value) -> ir.Value:
    """LLVM then gives the registers to the path on which the checks pass."""
    return edit.as_value(llvm.intr_expect(test, edit.integer(1, 1)))


def _is_check(op: ir.OpView) -> bool:
    """Whether a branch reports a failure on its `else` side, and is simple on both."""
    blocks = edit.blocks(op)
    if not any(hooks.called(each) == hooks.FAIL for block in blocks[1:] for each in block):
        return False
    inside = (each for block in blocks for each in block)
    return not any(each.regions or edit.name(each).startswith("nvvm.") for each in inside)


def _lane_by_lane(body: GangBody, check: ir.OpView, mask: Mask) -> list[ir.Value]:
    """Some lane fails a check. That is rare, so the code for it is small and not quick."""
    types = [result.type for result in check.results]

    def one(number: ir.Value) -> list[ir.Value]:
        sides = [
            partial(body.one_lane, ops, end.operands, number) for *ops, end in edit.blocks(check)
        ]
        return branch(body.gang.lane(body[check.operands[0]], number), types, *sides)

    return body.gang.for_each(mask, types, one)


def _has_barrier(block: ir.Block) -> bool:
    return any(edit.find(op, {"nvvm.barrier0"}) for op in block)


def _both_sides(body: GangBody, op: ir.OpView, mask: Mask) -> list[ir.Value]:
    gang, condition = body.gang, body[op.operands[0]]
    types = list(map(body.type_of, op.results))
    taken = gang.where_true(condition, mask)
    sides = list(enumerate((taken, arith.xori(taken, gang.bits(mask)))))
    if list(map(_has_barrier, edit.blocks(op))) == [True, False]:
        sides.reverse()  # The other lanes are about to return, and must do so before the barrier.
    results = {
        number: branch(
            gang.any(bits),
            types,
            partial(_side, body, op, number, Mask(bits)),
            lambda: [gang.zeros(result.type) for result in op.results],
        )
        for number, bits in sides
    }
    pairs = zip(results[0], results[1], strict=True)
    return [arith.select(gang.vector(condition), *pair) for pair in pairs]


def _for(body: GangBody, op: ir.OpView, mask: Mask) -> list[ir.Value]:
    """Its bounds are the same in every lane. Other counted loops have become `scf.while`.

    Checks that no iteration can change are made once, in front of a copy of the loop that has none.
    """
    inside = edit.walk(op)
    settled = _invariant_checks(op, inside)
    if not settled or len(inside) > body.spare_ops:
        return _plain_for(body, op, mask)
    body.spare_ops -= len(inside)

    def unchecked() -> list[ir.Value]:
        tests = {test: body[test] for test in settled}
        body.values.update(dict.fromkeys(settled, Strided(edit.integer(1, 1))))
        results = _plain_for(body, op, mask)
        body.values.update(tests)
        return results

    passed = reduce(arith.andi, (body.gang.agree(body[test], True, mask) for test in settled))
    types = list(map(body.type_of, op.results))
    return branch(_likely(passed), types, unchecked, partial(_plain_for, body, op, mask))


def _invariant_checks(loop: ir.OpView, inside: list[ir.OpView]) -> list[ir.Value]:
    """The parts of an innermost loop's check conditions that are computed outside the loop."""
    if any(edit.name(op) in (*LOOPS, "nvvm.barrier0") for op in inside):
        return []
    found, seen, block = [], set(), edit.body(loop)
    tests = [op.operands[0] for op in block if edit.name(op) == "scf.if" and _is_check(op)]
    while tests:
        if (test := tests.pop()) in seen:
            continue
        seen.add(test)
        if edit.producer(test) and test.owner.operation.block != block:
            found.append(test)
        elif edit.producer(test) == "arith.andi":
            tests += test.owner.operands
    return found


def _plain_for(body: GangBody, op: ir.OpView, mask: Mask) -> list[ir.Value]:
    block, operands = edit.body(op), list(op.operands)
    carried = list(block.arguments)[1:]
    bounds = [body.gang.lane(body[bound], 0) for bound in operands[:3]]
    loop = for_op(bounds, body.carry(operands[3:], carried), is_unsigned(op))
    if "loop_annotation" in op.attributes:
        loop.attributes["loop_annotation"] = op.attributes["loop_annotation"]
    with ir.InsertionPoint(edit.body(loop)):
        body.receive(block.arguments, edit.body(loop).arguments)
        scf.yield_(body.carry(emit_block(body, block, mask), carried))
    return list(loop.results)


def _while(body: GangBody, op: ir.OpView, mask: Mask) -> list[ir.Value]:
    """If lanes leave in different iterations, the loop also carries a mask and their results."""
    gang, (test, after) = body.gang, edit.blocks(op)
    diverges = body.strides[edit.terminator(test).operands[0]] != 0
    extra = [gang.bits(mask), *(gang.zeros(r.type) for r in op.results)] if diverges else []
    inits = [*body.carry(op.operands, test.arguments), *extra]
    types = [*map(body.type_of, after.arguments), *(value.type for value in extra)]
    loop = scf.WhileOp(types, inits)

    def enter(old: ir.Block, new: ir.Block) -> tuple[list[ir.Value], Mask, list[ir.Value]]:
        arguments, count = list(new.arguments), len(old.arguments)
        body.receive(old.arguments, arguments[:count])
        inner = Mask(arguments[count]) if diverges else mask
        return emit_block(body, old, inner), inner, arguments[count:]

    with ir.InsertionPoint(block := loop.before.blocks.append(*(each.type for each in inits))):
        (condition, *forwarded), inner, extra = enter(test, block)
        if diverges:
            pairs = zip(forwarded, extra[1:], strict=True)
            latest = [arith.select(gang.flags(inner), gang.vector(body[a]), b) for a, b in pairs]
            extra = [gang.where_true(body[condition], inner), *latest]
        go_on = gang.any(extra[0]) if diverges else gang.lane(body[condition], 0)
        scf.condition(go_on, [*body.carry(forwarded, after.arguments), *extra])
    with ir.InsertionPoint(block := loop.after.blocks.append(*types)):
        yielded, _, extra = enter(after, block)
        scf.yield_([*body.carry(yielded, test.arguments), *extra])
    return list(loop.results)[len(op.results) + 1 :] if diverges else list(loop.results)


def for_to_while(loop: ir.OpView) -> None:
    """Turn an `scf.for` into an `scf.while`, which its lanes can leave in different iterations."""
    start, _, step, *inits = loop.operands
    types = [value.type for value in (start, *inits)]
    block = edit.body(loop)
    with edit.before(loop):
        new = scf.WhileOp(types, [start, *inits])
        with ir.InsertionPoint(test := new.before.blocks.append(*types)):
            scf.condition(is_before_stop(loop, test.arguments[0]), list(test.arguments))
        end = edit.terminator(block)
        with ir.InsertionPoint(end):
            scf.yield_([arith.addi(block.arguments[0], step), *end.operands])
    end.erase()
    block.append_to(new.after)
    edit.replace(loop, list(new.results)[1:])
