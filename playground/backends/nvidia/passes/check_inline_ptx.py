"""The pass that checks inline PTX against the chip."""

from __future__ import annotations

from dataclasses import dataclass

from mlir import ir

from playground.errors import CompileError
from playground.ir import attributes, edit, patterns
from playground.ir.pass_manager import Facts, Pass, Refusal, Unchanged

# The simulator does not know which version of PTX brought each instruction. This one has all that
# it can run on the chips before sm_100, and those chips need a later one anyway.
_PTX_VERSION = 81
Declarations = list[tuple[str, str]]


@dataclass(frozen=True)
class CheckInlinePtx(Pass):
    """Refuses inline PTX that has an instruction which the chip lacks.

    LLVM passes the text through unread, so otherwise only the driver would notice, at the launch.
    """

    name = "check-inline-ptx"
    chip_name: str

    def run(self, module: ir.Module, facts: Facts) -> Unchanged:
        found = patterns.matching(edit.kernel_of(module), ["llvm.inline_asm"])
        for op in filter(attributes.CHECKED_PTX.is_on, found):
            from playground.sim.loader.inline import Snippet  # The simulator is slow to import.

            try:
                Snippet(*text_and_registers(op), self.chip_name)
            except CompileError as error:
                raise Refusal.at(op, error.message, error.fix or "") from None
            facts.require_ptx_version(_PTX_VERSION)
        return Unchanged()


def text_and_registers(op: ir.OpView) -> tuple[str, Declarations, Declarations]:
    """An `llvm.inline_asm`'s text, and the name and PTX type of each result and of each input."""
    types = {"b": "pred", "h": "b16", "r": "b32", "f": "b32", "l": "b64"}
    text = edit.str_attr(op, "asm_string")
    letters: list[str] = []
    for each in edit.str_attr(op, "constraints").split(","):
        if each.isdigit():  # This input starts out in the register of that result.
            letter = letters[int(each)][-1]
            text = f"mov.{types[letter]} ${each}, ${len(letters)}; {text}"
            letters.append(letter)
        elif each[-1:] in types:
            letters.append(each)
    registers = [(f"${number}", types[each[-1]]) for number, each in enumerate(letters)]
    count = sum(each.startswith("=") for each in letters)
    return text, registers[:count], registers[count:]
