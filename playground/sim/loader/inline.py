"""Inline PTX: a few statements that stand in a program which was read from MLIR.

They are read as the body of a function, whose results and parameters are the operands' registers.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from playground.errors import CompileError
from playground.ptx import reader
from playground.ptx.lines import LineTable
from playground.ptx.syntax import Function, Label, Module, Register
from playground.sim import steps
from playground.sim.hardware import fragments
from playground.sim.isa import operands
from playground.sim.loader import bodies
from playground.sim.loader.context import Context
from playground.sim.loader.layout import Layout
from playground.sim.program import Instruction, Program
from playground.sim.values import DType, Value, parse_type
from playground.sources import Sources

OP = "inline_ptx"
Declaration = Sequence[str]  # A register's name and its PTX type.
_CONTROL = "bra", "brx", "call", "ret", "exit"
_CHECK_THE_TEXT = (
    "check it against the PTX ISA. Each operand's register has its dtype, so cast one that is of "
    "the wrong size, as in pg.i32(i)"
)


def newest_chip(text: str) -> str:
    """The chip to read a text for, if none is known yet. It has all that the text may use."""
    return "sm_100a" if "tcgen05" in text else "sm_121a"


class Snippet:
    """Decoded statements. A mistake raises a CompileError that quotes no line of Python."""

    def __init__(
        self, text: str, results: Sequence[Declaration], inputs: Sequence[Declaration], chip: str
    ) -> None:
        self.numbers: dict[Hashable, int] = {}
        try:
            module = reader.read(_module_text(text, results, inputs, chip))
            function = module.functions[OP]
            _require_straight_line(module, function)
            entry = module.entry(None)
            lines = LineTable(module, entry, Sources())
            context = Context(Layout(module, entry), lines, function, self.numbers)
            self.results = list(map(context.number, function.results))
            self.inputs = list(map(context.number, function.parameters))
            # The first item would open the function's frame, and the last would return.
            self.items = bodies.decode_body(context)[1:-1]
        except CompileError as error:
            raise _reworded(error, text) from None
        self.instructions = [each for each in self.items if isinstance(each, Instruction)]
        self.registers = {n: key for key, n in self.numbers.items() if isinstance(key, Register)}
        self._require_sound_registers()

    @property
    def is_pure(self) -> bool:
        """Whether it only computes its results from its inputs."""
        return all(each.function or each.op == "branch" for each in self.instructions)

    @property
    def reads_memory(self) -> bool:
        return any(x.op == "llvm.load" or x.attributes.get("observed") for x in self.instructions)

    @property
    def writes_memory(self) -> bool:
        accesses = (each.attributes for each in self.instructions)
        return any(
            x.get("access") == "store" or x.get("atomic", "load") != "load" for x in accesses
        )

    def _require_sound_registers(self) -> None:
        """On a GPU, each of these mistakes would give junk in silence."""
        written = set(self.inputs)
        for each in self.instructions:
            read = each.operands
            if "runs_if" in each.attributes:  # Its guard is followed by its results' old values.
                read = [read[0], *read[1 + len(each.results) :]]
            for number in read:
                if number not in written:
                    name = self.registers[number].name
                    raise CompileError(
                        f"this PTX reads `{name}` before anything writes it",
                        "number the results first and then the inputs. No register, and no carry, "
                        "is kept from one pg.inline_ptx to the next",
                    )
            for number in set(each.results).intersection(self.inputs):
                raise CompileError(
                    f"this PTX writes to `{self.registers[number].name}`, which is an input",
                    "give the dtype of each result, as in result=pg.f32; they are numbered first",
                )
            written.update(each.results)
        for number in self.results:
            if number not in written:
                raise CompileError(
                    f"this PTX never writes its result `{self.registers[number].name}`",
                    "write it, or take its dtype out of `result`",
                )


def _module_text(
    text: str, results: Sequence[Declaration], inputs: Sequence[Declaration], chip: str
) -> str:
    def declared(registers: Sequence[Declaration]) -> str:
        return ", ".join(f".reg .{type_} {name}" for name, type_ in registers)

    header = f".version 8.0 .target {chip} .address_size 64 .entry caller() {{}}"
    return f"{header} .func ({declared(results)}) {OP}({declared(inputs)}) {{\n{text}\n}}"


def _require_straight_line(module: Module, function: Function) -> None:
    for each in function.body or ():
        if isinstance(each, Label) or each.opcode in _CONTROL:
            raise CompileError(
                "inline PTX cannot have labels, branches, calls or exits",
                "write the control flow in Python, or guard an instruction, as in `@p add.s32`",
            )
        if each.opcode == "wgmma":
            raise CompileError("inline PTX cannot have a wgmma", "use the one in pg.nv")
    if module.variables or function.frame_bytes:
        raise CompileError(
            "inline PTX can declare only registers", "make an array with pg.shared, and pass it in"
        )


def _reworded(error: CompileError, text: str) -> CompileError:
    """The reader quotes the module that was made for it, in which the text starts on line 2."""
    if not error.quotes:
        return error
    lines = text.split("\n")
    line = lines[min(max(error.quotes[0].line - 2, 0), len(lines) - 1)].strip()
    message = error.message.replace("the simulator cannot run", "cannot use")
    fix = _CHECK_THE_TEXT if '"cuda"' in (error.fix or "") else error.fix
    return CompileError(f"{message}\n  in the PTX: {line[:120]}", fix)


def expand(program: Program) -> Program:
    """The program, with the instructions of each piece of inline PTX in the place of its op."""
    if not any(each.op == OP for each in program.instructions()):
        return program
    defined = (number for each in program.instructions() for number in each.results)
    splicer = _Splicer(1 + max([len(program.parameters), *defined]))
    for number, block in enumerate(program.blocks):
        splicer.begin(number)
        for each in block:
            if each.op == OP:
                splicer.splice(each)
            else:
                splicer.blocks[-1].append(each)
    expanded = replace(program, blocks=splicer.blocks)
    for position, each in enumerate(expanded.instructions()):
        each.position, found = position, each.attributes
        if each.op == "branch":
            found["targets"] = [splicer.starts[target] for target in found["targets"]]
        elif each.op in ("jump", "repeat", "enter"):
            found["target"] = splicer.starts[found["target"]]
    return expanded


def _as_register(held: DType, value: Value) -> Value:
    """An input may be a float, a short vector, or a pointer of which a register takes 32 bits."""
    if value.dtype == held and value.ndim < 2:
        return value
    if value.ndim == 2 or value.itemsize == held.itemsize:
        return fragments.bits_of(value)
    return value.astype(held)


def _as_result(origin: Instruction, *registers: Value) -> Value:
    """The registers in the types of MLIR's op, which gives several in one struct."""
    fields = []
    for register, type_ in zip(registers, origin.attributes["fields"], strict=True):
        count, dtype = parse_type(type_)
        fields.append(
            np.reshape(register, (-1, 1)).view(dtype).T if count else register.view(dtype)
        )
    return tuple(fields) if origin.types == ["struct"] else fields[0]


class _Splicer:
    """Builds the new blocks. `starts` has the new number for each old number and each label."""

    def __init__(self, first_free_value: int) -> None:
        self.blocks: list[list[Instruction]] = []
        self.starts: dict[int | Label, int] = {}
        self._free_values = itertools.count(first_free_value)

    def begin(self, target: int | Label) -> None:
        self.starts[target] = len(self.blocks)
        self.blocks.append([])

    def _fall_through(self, origin: Instruction, label: Label) -> None:
        jump = Instruction("jump", attributes={"target": label}, spans=origin.spans)
        self.blocks[-1].append(jump)
        self.begin(label)

    def splice(self, origin: Instruction) -> None:
        snippet = Snippet(*origin.attributes["snippet"])
        given = dict(zip(snippet.inputs, origin.operands, strict=True))
        numbers = {number: next(self._free_values) for number in snippet.numbers.values()}
        for number, register in snippet.registers.items():
            first = Instruction("copy", [numbers[number]], spans=origin.spans)
            held = operands.held_as(register.type)
            if number in given:
                first.operands, first.function = [given[number]], partial(_as_register, held)
            else:  # A guarded instruction may leave it as it is.
                first.function = partial(held.type, 0)
            self.blocks[-1].append(first)
        for item in snippet.items:
            if isinstance(item, Label):
                self._fall_through(origin, item)
            elif isinstance(item, Instruction):
                item.results = [numbers[each] for each in item.results]
                item.operands = [numbers[each] for each in item.operands]
                item.spans = origin.spans
                self._append(item)
        results = [numbers[each] for each in snippet.results]
        dead = [*origin.dead, *numbers.values()]
        last = Instruction("copy", origin.results, results, spans=origin.spans, dead=dead)
        if results:
            last.function = partial(_as_result, origin)
        self.blocks[-1].append(last)

    def _append(self, instruction: Instruction) -> None:
        """An op at which threads wait is a block of its own, and a branch ends its block."""
        synchronizes = instruction.op in steps.SYNC_OPS
        if synchronizes:
            self._fall_through(instruction, Label(""))
        self.blocks[-1].append(instruction)
        if synchronizes:
            self._fall_through(instruction, Label(""))
        elif instruction.op == "branch":
            following, found = Label(""), instruction.attributes
            found["targets"] = [target or following for target in found["targets"]]
            self.begin(following)
