"""Decodes the statements of one function, and leaves its labels, jumps and calls to the linker."""

from __future__ import annotations

from dataclasses import dataclass, replace

from playground.ptx import syntax
from playground.ptx.syntax import Arguments, Function, Label, Not, Operand, Register, Statement
from playground.sim import counters
from playground.sim.isa import system_calls
from playground.sim.isa.decoder import Decoder
from playground.sim.isa.operands import Source
from playground.sim.loader.context import Context
from playground.sim.program import Instruction
from playground.sim.values import Value, blend


@dataclass
class Call:
    """`inputs` are for the callee's frame and `formals`. `outputs` take its register results."""

    origin: Instruction
    callee: Function
    formals: list[syntax.Variable | Register]
    inputs: list[int]
    outputs: list[tuple[int, Register]]


# The targets of a "jump" or a "branch" are labels here, and None is the next item.
Item = Instruction | Label | Call
RETURN = "return"


def bookkeeping(origin: Instruction, op: str, **attributes: object) -> Instruction:
    """An instruction that the loader adds. It has the line of `origin`, and is not counted."""
    attributes |= {"ptx_line": origin.attributes["ptx_line"], "uncounted": True}
    return Instruction(op, attributes=attributes, spans=origin.spans)


def decode_body(context: Context) -> list[Item]:
    body, items = context.function.body or [], _open_frame(context)
    for position, each in enumerate(body):
        if isinstance(each, Label):
            items.append(each)
            continue
        decoder = Decoder(context, each)
        if each.opcode == "bra":
            items.append(_branch(decoder))
            continue
        if each.opcode in _CONTROL:
            made = _CONTROL[each.opcode](decoder)
            decoder.finish()
        else:
            decoder.repeats_until_true = _repeats_until_true(body, position)
            made = list(_count_once(decoder.decode()))
        items += _guarded(decoder, made) if each.guard else made
    last_line = body[-1].line if body and isinstance(body[-1], Statement) else context.function.line
    return items + _leave(Decoder(context, Statement("ret", (), [], None, last_line, ())))


def _open_frame(context: Context) -> list[Item]:
    decoder = Decoder(context, Statement("mov", (), [], None, context.function.line, ()))
    size = context.layout.frame_bytes(context.function)
    top, frame = decoder.target(context.top, "s64"), decoder.source(context.frame, "s64")
    decoder.compute(lambda start: start + size, [top], [frame], uncounted=True)
    return list(decoder.made)


def _count_once(made: list[Instruction]) -> list[Instruction]:
    """A statement is one instruction to a profile, however many it is here."""
    ops = [each for each in made if not each.function and each.op not in counters.UNCOUNTED]
    for each in made:
        if each is not (ops or made)[-1]:
            each.attributes["uncounted"] = True
    return made


def _repeats_until_true(body: list[Statement | Label], position: int) -> bool:
    """Whether this statement is alone in a loop that ends when its result is true."""
    if position == 0 or not isinstance(label := body[position - 1], Label):
        return False
    test, *after = (each for each in body[position : position + 3] if isinstance(each, Statement))
    if not (test.operands and after) or test.guard or after[0].opcode != "bra":
        return False
    if after[0].operands == [label]:
        return isinstance(after[0].guard, Not) and after[0].guard.predicate is test.operands[0]
    goes_back = len(after) == 2 and after[1].operands == [label] and not after[1].guard
    return goes_back and after[0].guard is test.operands[0]


def _jump_if(
    decoder: Decoder, guard: Register | Not, targets: list[Label | None], **attributes: object
) -> Instruction:
    if isinstance(guard, Not):
        guard, targets = guard.predicate, targets[::-1]
    test = decoder.context.number(guard)
    return decoder.instruction("branch", [test], targets=targets, **attributes)


def _branch(decoder: Decoder) -> Instruction:
    decoder.flag("uni")
    decoder.finish()
    (label,), guard = decoder.operands(1), decoder.statement.guard
    if guard is None:
        return decoder.instruction("jump", [], targets=[_place(decoder, label)])
    return _jump_if(decoder, guard, [_place(decoder, label), None], is_implicit=False)


def _place(decoder: Decoder, label: Operand) -> Label:
    if not isinstance(label, Label) or label.targets is not None or label.is_prototype:
        raise decoder.refuse("it can only go to the label of a statement")
    return label


def _guarded(decoder: Decoder, made: list[Item]) -> list[Item]:
    """Arithmetic keeps the old values where the guard fails. Anything else is branched around.

    So is arithmetic that counts as flops, since only the lanes that pass the guard do those.
    """
    guard, only = decoder.statement.guard, made[0]
    assert guard
    is_plain = len(made) == 1 and isinstance(only, Instruction) and not only.attributes.get("flops")
    if not (is_plain and isinstance(only, Instruction) and only.function):
        after = Label("")
        skip = _jump_if(decoder, guard, [None, after], is_implicit=True, uncounted=True)
        return [skip, *made, after]
    function, count, negated = only.function, len(only.results), isinstance(guard, Not)

    def guarded(holds: Value, *values: Value) -> Value:
        holds = ~holds if negated else holds
        old, new = values[:count], function(*values[count:])
        pairs = zip([new] if count == 1 else new, old, strict=True)
        if holds.ndim:
            results = [blend(holds, *pair) for pair in pairs]
        else:
            results = [computed if holds else kept for computed, kept in pairs]
        return results[0] if count == 1 else results

    test = decoder.context.number(guard.predicate if isinstance(guard, Not) else guard)
    only.attributes["runs_if"] = not negated
    return [replace(only, operands=[test, *only.results, *only.operands], function=guarded)]


def _leave(decoder: Decoder) -> list[Item]:
    decoder.flag("uni")
    decoder.operands(0)
    if decoder.name == "ret" and not decoder.context.function.is_entry:
        return [decoder.instruction(RETURN, [])]
    # Our compiler writes `exit` for a `return`, and only that excuses a thread from barriers.
    falls_off = decoder.name == "ret" and decoder.context.is_ours
    return [decoder.instruction("gpu.return" if falls_off else "nvvm.exit", [])]


def _if_equal(
    decoder: Decoder, value: Source, number: int, targets: list[Label | None]
) -> list[Item]:
    test = decoder.temporary("pred")
    decoder.compute(lambda x: x == number, [decoder.target(test, "pred")], [value], uncounted=True)
    return [decoder.made.pop(), _jump_if(decoder, test, targets, is_implicit=True, uncounted=True)]


def _trap(decoder: Decoder, what: str) -> list[Item]:
    return [decoder.instruction("trap", [], what=what), decoder.instruction("nvvm.exit", [])]


def _switch(decoder: Decoder) -> list[Item]:
    decoder.require("idx")
    decoder.flag("uni")
    index, table = decoder.operands(2)
    if not isinstance(table, Label) or table.targets is None:
        raise decoder.refuse("it needs the label of a `.branchtargets` list")
    labels = [_place(decoder, each) for each in table.targets]
    value = decoder.source(index, "u32")
    items: list[Item] = list(decoder.made)
    for number, label in enumerate(labels):
        items += _if_equal(decoder, value, number, [label, None])
    return items + _trap(decoder, "gives `brx.idx` an index past the end of its list")


def _call(decoder: Decoder) -> list[Item]:
    decoder.flag("uni")
    given = decoder.operands(1, 2, 3, 4)
    results = given.pop(0) if isinstance(given[0], Arguments) and len(given) > 1 else Arguments(())
    callee = given.pop(0)
    arguments = given.pop(0) if given and isinstance(given[0], Arguments) else Arguments(())
    assert isinstance(results, Arguments) and isinstance(arguments, Arguments)
    actuals = [*results.items, *arguments.items]
    if isinstance(callee, syntax.Symbol) and isinstance(callee.of, Function) and not given:
        if not _suits(callee.of, len(results.items), actuals):
            raise decoder.refuse(f"its arguments are not those that `{callee.of.name}` declares")
        return _direct_call(decoder, callee.of, actuals)
    if len(given) != 1 or not isinstance(given[0], Label | syntax.Symbol):
        raise decoder.refuse("it needs a function, or a register and then a prototype")
    pointer, done, layout = decoder.source(callee, "u64"), Label(""), decoder.context.layout
    items: list[Item] = list(decoder.made)
    for function in layout.address_taken:
        if function.body is not None and _suits(function, len(results.items), actuals):
            other = Label("")
            items += _if_equal(decoder, pointer, layout.addresses[function], [None, other])
            items += _direct_call(decoder, function, actuals)
            items += [decoder.instruction("jump", [], targets=[done]), other]
    return [*items, *_trap(decoder, "calls an address at which there is no such function"), done]


def _suits(function: Function, results: int, actuals: list[Operand]) -> bool:
    formals = [*function.results, *function.parameters]
    if function.is_entry or len(function.results) != results or len(formals) != len(actuals):
        return False
    for formal, actual in zip(formals, actuals, strict=True):
        variable = actual.of if isinstance(actual, syntax.Symbol) else None
        if isinstance(variable, syntax.Variable) and variable.space == "param":
            if not isinstance(formal, syntax.Variable) or formal.size not in (0, variable.size):
                return False
    return True


def _direct_call(decoder: Decoder, callee: Function, actuals: list[Operand]) -> list[Item]:
    context = decoder.context
    decoder.made = []
    if callee.body is None:
        system_calls.decode(decoder, callee, actuals)
        return list(_count_once(decoder.made))
    alignment, top = context.layout.frame_alignment, decoder.source(context.top, "s64")
    inputs = [decoder.hold(lambda end: end + -end % alignment, [top])]
    formals, outputs = [], []
    for formal, actual in zip([*callee.results, *callee.parameters], actuals, strict=True):
        if isinstance(formal, Register) and formal in callee.results:
            outputs.append((decoder.target(actual, formal.type).number, formal))
            continue
        formals.append(formal)
        if isinstance(formal, Register):
            copy = decoder.temporary(formal.type)
            source, target = decoder.source(actual, formal.type), decoder.target(copy, formal.type)
            decoder.compute(lambda x: x, [target], [source])
            inputs.append(target.number)
        elif isinstance(actual, syntax.Symbol) and isinstance(actual.of, syntax.Variable):
            if context.space_of(actual.of) != "local":
                raise decoder.refuse(f"`{actual.of.name}` must first be copied to a new `.param`")
            inputs.append(decoder.hold(lambda x: x, [decoder.source(actual, "s64")]))
        else:
            raise decoder.refuse(f"`{formal.name}` must be given in a `.param` variable")
    for each in decoder.made:
        each.attributes["uncounted"] = True
    return [*decoder.made, Call(decoder.instruction("call", []), callee, formals, inputs, outputs)]


_CONTROL = {"ret": _leave, "exit": _leave, "brx": _switch, "call": _call}
