"""Joins a kernel and the functions it calls into one graph of basic blocks.

Each call gets a copy of its function, so lanes that diverge in one reconverge after that call. A
recursive call instead saves the registers, and jumps back to the copy that is already running.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from playground import limits
from playground.ptx.lines import LineTable
from playground.ptx.syntax import Function, Label
from playground.sim import memory, steps
from playground.sim.loader import bodies
from playground.sim.loader.bodies import Call, Item
from playground.sim.loader.context import Context
from playground.sim.loader.layout import Layout, statements_of
from playground.sim.program import Instruction
from playground.sources import Span

_ENDS = "jump", "branch", "nvvm.exit", "gpu.return"
_SPARE_STACK_BYTES = 32 * 1024  # For recursion and `alloca`.


@dataclass(eq=False)
class _Copy:
    """`callers` are the places to which a recursive call of this copy returns."""

    context: Context
    spans: list[Span]  # The calls that lead to it.
    stack_bytes: int  # Up to the end of its frame.
    start: Label = field(default_factory=lambda: Label(""))
    end: Label = field(default_factory=lambda: Label(""))
    callers: list[Label] = field(default_factory=list)


class Linker:
    """Each of `blocks` ends in one of `_ENDS`, whose `targets` are block numbers."""

    def __init__(self, entry: Function, layout: Layout, lines: LineTable) -> None:
        self._module, self._layout, self._lines = layout.module, layout, lines
        self.numbers: dict[Hashable, int] = {}
        self.blocks: list[list[Instruction]] = [[]]
        self.stack_bytes = 0
        self._decoded: dict[Function, tuple[Context, list[Item]]] = {}
        self._places: dict[Label, int] = {}
        self._sizes: dict[Function, int] = {}
        self._count = 0

        self._measure(entry, ())
        context = self._decode(entry)[0]
        origin = Instruction("", attributes={"ptx_line": entry.line})
        self._set(origin, context.number(context.frame), np.int64(memory.FIRST_SHORT_ADDRESS))
        self._copy([_Copy(context, [], layout.frame_bytes(entry))])
        self._add(origin, "nvvm.exit")
        self.blocks.pop()
        for number, block in enumerate(self.blocks):
            found = block[-1].attributes
            labels = found.get("targets", ())
            found["targets"] = [self._places[each] if each else number + 1 for each in labels]
        if any(each.opcode == "alloca" for x in self._decoded for each in statements_of(x)):
            self.stack_bytes += _SPARE_STACK_BYTES
        if self.stack_bytes > limits.PTX_LOCAL_BYTES:
            message = f"a thread of {entry.name} needs {self.stack_bytes:,} bytes of local memory"
            raise self._module.error(entry.line, message, f"keep it to {limits.PTX_LOCAL_BYTES:,}")

    def _decode(self, function: Function) -> tuple[Context, list[Item]]:
        if function not in self._decoded:
            context = Context(self._layout, self._lines, function, self.numbers)
            self._decoded[function] = context, bodies.decode_body(context)
        return self._decoded[function]

    def _measure(self, function: Function, chain: tuple[Function, ...]) -> int:
        """Count its instructions with its callees', to refuse too many before any are copied."""
        if function not in self._sizes:
            self._require_depth(len(chain), function.line)
            size, chain = len(function.body or ()), (*chain, function)
            for item in self._decode(function)[1]:
                if isinstance(item, Call) and item.callee not in chain:
                    size += self._measure(item.callee, chain)
            self._require_size(size, function.line)
            self._sizes[function] = size
        return self._sizes[function]

    def _require_depth(self, depth: int, line: int) -> None:
        if depth > limits.PTX_NESTING:
            message = f"calls are nested more than {limits.PTX_NESTING} deep"
            raise self._module.error(line, message, "inline some of them")

    def _require_size(self, size: int, line: int) -> None:
        if size > limits.PTX_INSTRUCTIONS:
            message = (
                f"the kernel has more than {limits.PTX_INSTRUCTIONS:,} instructions, counting a "
                "function once for each call"
            )
            raise self._module.error(line, message, "unroll less, or split it into several kernels")

    def _append(self, instruction: Instruction) -> None:
        """An op at which threads wait is a block of its own."""
        synchronizes = instruction.op in steps.SYNC_OPS
        if synchronizes:
            self._jump(instruction, None)
        self.blocks[-1].append(instruction)
        if synchronizes:
            self._jump(instruction, None)
        elif instruction.op in _ENDS:
            self.blocks.append([])

    def _add(
        self,
        origin: Instruction,
        op: str,
        results: Sequence[int] = (),
        operands: Sequence[int] = (),
        **attributes: object,
    ) -> Instruction:
        made = bodies.bookkeeping(origin, op, **attributes)
        made.results, made.operands = list(results), list(operands)
        self._append(made)
        return made

    def _set(self, origin: Instruction, number: int, value: np.generic) -> None:
        self._add(origin, "arith.constant", [number]).function = lambda: value

    def _jump(self, origin: Instruction, label: Label | None) -> None:
        self._add(origin, "jump", targets=[label])

    def _place(self, label: Label) -> None:
        if self.blocks[-1]:
            self._jump(self.blocks[-1][-1], None)
        self._places[label] = len(self.blocks) - 1

    def _copy(self, chain: list[_Copy]) -> None:
        """Add the function of the last copy in `chain`, which the others have called."""
        copy = chain[-1]
        function, labels = copy.context.function, dict[Label, Label]()
        self.stack_bytes = max(self.stack_bytes, copy.stack_bytes)
        # `_measure` looks at a function once, so it can miss some ways through a recursion.
        self._count += len(function.body or ())
        self._require_size(self._count, function.line)
        self._require_depth(len(chain) - 1, function.line)
        self._place(copy.start)
        for item in self._decode(function)[1]:
            if isinstance(item, Label):
                self._place(labels.setdefault(item, Label("")))
                continue
            origin = item.origin if isinstance(item, Call) else item
            attributes, spans = origin.attributes.copy(), origin.spans + copy.spans
            attributes["function"] = function.name
            origin = replace(origin, attributes=attributes, spans=spans, dead=[])
            if "targets" in attributes:
                targets = attributes["targets"]
                attributes["targets"] = [x and labels.setdefault(x, Label("")) for x in targets]
            if isinstance(item, Call):
                self._call(chain, item, origin)
            elif item.op == bodies.RETURN:
                self._jump(origin, copy.end)
            else:
                self._append(origin)
        self._place(copy.end)

    def _call(self, chain: list[_Copy], call: Call, origin: Instruction) -> None:
        callee = self._decode(call.callee)[0]
        formals = [callee.number(each) for each in (callee.frame, *call.formals)]
        returned = [callee.number(register) for _, register in call.outputs]
        site = callee.number(callee.return_site)
        running = next((k for k, each in enumerate(chain) if each.context is callee), None)
        if running is not None:
            returned = self._recurse(chain[running:], call, origin, formals, returned)
        else:
            stack_bytes = chain[-1].stack_bytes + self._layout.frame_bytes(call.callee)
            copy = _Copy(callee, origin.spans, stack_bytes)
            self._add(origin, "copy", formals, call.inputs)
            self._set(origin, site, np.int32(-1))
            self._copy([*chain, copy])
            for number, caller in enumerate(copy.callers):
                test = callee.number(object())
                self._add(origin, "equals", [test], [site]).function = np.int32(number).__eq__
                self._add(origin, "branch", [], [test], targets=[caller, None], is_implicit=True)
        if returned:
            self._add(origin, "copy", [number for number, _ in call.outputs], returned)

    def _recurse(
        self,
        cycle: list[_Copy],
        call: Call,
        origin: Instruction,
        formals: list[int],
        returned: list[int],
    ) -> list[int]:
        """Returns the numbers under which the callee's register results end up."""
        copy, after, site = cycle[0], Label(""), len(self.blocks)
        callee = copy.context
        saved = [number for each in cycle for number in each.context.registers]
        self.stack_bytes = max(self.stack_bytes, cycle[-1].stack_bytes + _SPARE_STACK_BYTES)
        self._add(origin, "save", [], saved, site=site)
        self._add(origin, "copy", formals, call.inputs)
        self._set(origin, callee.number(callee.return_site), np.int32(len(copy.callers)))
        copy.callers.append(after)
        self._jump(origin, copy.start)
        self._place(after)
        kept = [callee.number(object()) for _ in returned]
        if kept:
            self._add(origin, "copy", kept, returned)
        self._add(origin, "restore", saved, site=site)
        return kept
