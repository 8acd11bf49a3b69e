"""Flattens nested branches and loops into the basic blocks of a `Program`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from mlir import ir

from playground.backends.nvidia.chips import find_chip, real_name
from playground.backends.nvidia.passes.check_inline_ptx import text_and_registers
from playground.backends.sim import decode
from playground.backends.sim import decode_hardware as hardware
from playground.errors import CompileError
from playground.ir import edit
from playground.ir.attributes import CHECK
from playground.ir.control_flow import is_unsigned
from playground.ir.locations import spans_of
from playground.ir.pass_manager import Refusal
from playground.language import hooks
from playground.sim import spins, steps
from playground.sim.loader import inline
from playground.sim.program import TENSOR_MAP, Instruction, Program


def flatten(kernel: ir.OpView, chip: str | None = None) -> Program:
    """Ops that `chip`, such as "sm_80", lacks are refused. With no chip, all are allowed."""
    entry, flattener = edit.body(kernel), _Flattener(chip)
    flattener.define(entry.arguments)
    flattener.block(entry, ())
    flattener.emit(edit.terminator(entry), "gpu.return")
    for number, dead in flattener.last_use.items():
        dead.append(number)
    facts = edit.argument_facts(kernel) if "arg_attrs" in kernel.attributes else []
    maps = {number for number, each in enumerate(facts) if "llvm.byval" in each}
    types = [
        TENSOR_MAP if number in maps else decode.type_name(argument.type, kernel)
        for number, argument in enumerate(entry.arguments)
    ]
    return Program(types, flattener.blocks)


class _Flattener:
    def __init__(self, chip: str | None) -> None:
        self._chip = chip
        self.blocks: list[list[Instruction]] = [[]]
        # A value is an array with an element for each thread, so it is freed as early as possible:
        # after the last op, in the block that defines it, that uses it or contains a use.
        self.last_use: dict[int, list[int]] = {}
        self._dying: list[list[int]] = []  # The `dead` list of the current op at each depth.
        self._depths: list[int] = []
        self._numbers: dict[ir.Value, int] = {}
        self._iterations: list[int] = []  # The iteration counter of each loop around a barrier.

    def _fresh(self) -> int:
        self._depths.append(max(len(self._dying) - 1, 0))
        number = len(self._depths) - 1
        if self._dying:
            self.last_use[number] = self._dying[-1]
        return number

    def define(self, values: Iterable[ir.Value]) -> list[int]:
        numbers = {value: self._fresh() for value in values}
        self._numbers.update(numbers)
        return list(numbers.values())

    def _use(self, values: Iterable[ir.Value]) -> list[int]:
        numbers = [self._numbers[value] for value in values]
        for number in numbers:
            self.last_use[number] = self._dying[self._depths[number]]
        return numbers

    def emit(
        self,
        origin: ir.OpView,
        op: str,
        results: Sequence[int] = (),
        operands: Sequence[int] = (),
        types: Sequence[str] = (),
        **attributes: object,
    ) -> Instruction:
        spans = spans_of(origin.location)
        made = Instruction(op, list(results), list(operands), list(types), attributes, spans)
        self.blocks[-1].append(made)
        return made

    def _begin(self) -> int:
        self.blocks.append([])
        return len(self.blocks) - 1

    def _fall_through(self, origin: ir.OpView) -> int:
        self.emit(origin, "jump", target=len(self.blocks))
        return self._begin()

    def block(self, block: ir.Block, receivers: Sequence[int]) -> None:
        """Emit a block. Its terminator becomes a copy of what it hands on."""
        *ops, end = block
        self._dying.append([])
        for op in ops:
            self._dying[-1] = []
            self._op(op).dead = self._dying[-1]
        self._dying[-1] = []
        if receivers:
            self.emit(end, "copy", receivers, self._use(end.operands)).dead = self._dying[-1]
        self._dying.pop()

    def _op(self, op: ir.OpView) -> Instruction:
        """Emit one op, and return the last instruction that it became."""
        structured = {"scf.if": self._if, "scf.for": self._for, "scf.while": self._while}
        if edit.name(op) in structured:
            return structured[edit.name(op)](op)
        name = decode.name_of_op(op)
        if name == inline.OP:
            return self._inline_ptx(op)
        if parts := hardware.parts(op, name, self._chip):
            return self._parts(op, parts)
        attributes = decode.attributes(op, name)
        types = [decode.type_name(result.type, op) for result in op.results]
        operands = self._use(decode.operands(op))
        if name in steps.SYNC_OPS:
            self._fall_through(op)
        if name == "nvvm.barrier0":
            operands += self._iterations
        made = self.emit(op, name, self.define(op.results), operands, types, **attributes)
        if op.regions or not steps.can_run(made):
            raise Refusal.at(op, f"the simulator cannot run {name}", decode.USE_A_GPU)
        if name == "nvvm.exit":
            self._begin()
        return made

    def _inline_ptx(self, op: ir.OpView) -> Instruction:
        """A program is plain data, so the text stays as it is until the program is loaded."""
        chip = self._chip or inline.newest_chip(edit.str_attr(op, "asm_string"))
        if find_chip(f"{chip}a"):  # A pass may use what only this very chip has.
            chip = f"{chip}a"
        snippet, operands = (*text_and_registers(op), real_name(chip)), self._use(op.operands)
        types = [decode.type_name(result.type, op) for result in op.results]
        fields = decode.fields(op) if types == ["struct"] else types
        made = self.emit(op, inline.OP, self.define(op.results), operands, types, snippet=snippet)
        made.attributes["fields"] = fields
        try:
            reads_memory = inline.Snippet(*snippet).reads_memory
        except CompileError as error:
            message = f"the simulator cannot run this llvm.inline_asm: {error.message}"
            raise Refusal.at(op, message, decode.USE_A_GPU) from None
        if reads_memory:
            made.attributes["observed"] = True  # A loop around it may be waiting for a thread.
        return made

    def _parts(self, op: ir.OpView, parts: list[hardware.Part]) -> Instruction:
        passed: list[int] = []
        for part in parts:
            operands = passed + self._use(part.operands)
            if part.name in steps.SYNC_OPS:
                self._fall_through(op)
            passed = self.define(op.results) if part is parts[-1] else [self._fresh()]
            made = self.emit(op, part.name, passed, operands, (), **part.attributes)
        made.types = [decode.type_name(result.type, op) for result in op.results]
        if made.types == ["struct"]:
            made.attributes["fields"] = decode.fields(op)
        return made

    def _if(self, op: ir.OpView) -> Instruction:
        results = self.define(op.results)
        branch = self.emit(op, "branch", (), self._use(op.operands), is_implicit=CHECK.is_on(op))
        targets, jumps = [], []
        for side in edit.blocks(op):
            targets.append(self._begin())
            self.block(side, results)
            jumps.append(self.emit(op, "jump"))
        join = self._begin()
        branch.attributes["targets"] = targets if len(targets) == 2 else [*targets, join]
        for jump in jumps:
            jump.attributes["target"] = join
        return self.emit(op, "copy")

    def _for(self, op: ir.OpView) -> Instruction:
        start, stop, step, *initial = self._use(op.operands)
        counter, *carried = self.define(edit.body(op).arguments)
        self.emit(op, "copy", [counter, *carried], [start, *initial])
        head = self._enter_loop(op)
        goes_on, less = self._fresh(), "ult" if is_unsigned(op) else "slt"
        self.emit(op, "arith.cmpi", [goes_on], [counter, stop], ["i1"], predicate=less)
        branch = self.emit(op, "branch", (), [goes_on], is_implicit=False)
        body = self._begin()
        self.block(edit.body(op), carried)
        type_ = decode.type_name(op.operands[0].type, op)
        self.emit(op, "arith.addi", [counter], [counter, step], [type_])
        self._repeat(op, head)
        branch.attributes["targets"] = [body, self._begin()]
        return self.emit(op, "copy", self.define(op.results), carried)

    def _while(self, op: ir.OpView) -> Instruction:
        before, after = edit.blocks(op)
        carried, passed = self.define(before.arguments), self.define(after.arguments)
        self.emit(op, "copy", carried, self._use(op.operands))
        entry = self.emit(op, "enter")
        head = entry.attributes["target"] = self._enter_loop(op)
        goes_on = self._fresh()
        self.block(before, [goes_on, *passed])
        branch = self.emit(op, "branch", (), [goes_on], is_implicit=False)
        body = self._begin()
        self.block(after, carried)
        repeat = self._repeat(op, head)
        spins.mark(repeat, carried, [each for block in self.blocks[head:] for each in block])
        branch.attributes["targets"] = [body, self._begin()]
        return self.emit(op, "copy", self.define(op.results), passed)

    def _enter_loop(self, loop: ir.OpView) -> int:
        if _has_barrier(loop):
            self._iterations.append(self._fresh())
            self.emit(loop, "arith.constant", self._iterations[-1:], (), ["i64"], bits=[0])
        return self._fall_through(loop)

    def _repeat(self, loop: ir.OpView, head: int) -> Instruction:
        if _has_barrier(loop):
            counter, one = self._iterations.pop(), self._fresh()
            self.emit(loop, "arith.constant", [one], (), ["i64"], bits=[1])
            self.emit(loop, "arith.addi", [counter], [counter, one], ["i64"])
        polls = any(hooks.called(op) == hooks.POLL for op in edit.blocks(loop)[-1])
        return self.emit(loop, "repeat", target=head, polls=polls)


def _has_barrier(loop: ir.OpView) -> bool:
    return any(decode.name_of_op(op) == "nvvm.barrier0" for op in edit.walk(loop))
