"""Reads a kernel's machine code from what `nvdisasm -hex --print-line-info-ptx` prints.

From Volta on, an instruction is 128 bits, and the assembler schedules it with bits 105 to 121:

    | wait mask: 6 | read scoreboard: 3 | write scoreboard: 3 | yield: 1 | stall: 4 |

The warp waits `stall` cycles before its next instruction, which covers every latency that is fixed.
An instruction whose latency varies holds one of six *scoreboards* until its result is written, and
another until its operands are read. The wait mask names the scoreboards that must be free first.
"""

from __future__ import annotations

import bisect
import re
from collections.abc import Collection
from dataclasses import dataclass, field

_ITEM = re.compile(
    r'//## File "[^"]*", line (?P<line>\d+)'
    r"|^(?P<label>\S+):$"
    r"|/\*\w+\*/\s+(?P<guard>@\S+ )?(?P<name>[\w.]+)(?P<operands>[^;]*);"
    r"\s+/\* 0x\w+ \*/\s+/\* (?P<high>0x\w+) \*/",
    re.MULTILINE,
)
_TARGET = re.compile(r"`\((\S+)\)")
_NO_SCOREBOARD = 7
_JUMPS = "BRA", "BRX", "JMP", "EXIT", "RET", "BPT", "KILL"


@dataclass(eq=False)
class Op:
    """One instruction, such as `LDG.E.128`. `line` is the line of PTX that it came from."""

    opcode: str
    modifiers: list[str]
    operands: str
    is_guarded: bool
    line: int
    stall: int
    write_scoreboard: int | None
    read_scoreboard: int | None
    waits_for: list[int]

    @property
    def name(self) -> str:
        return ".".join((self.opcode, *self.modifiers))

    @property
    def target(self) -> str | None:
        found = _TARGET.search(self.operands)
        return found[1] if found else None

    @property
    def nbytes(self) -> int:
        """What each lane of an access moves, rounded up to a register."""
        return next((int(x) // 8 for x in self.modifiers if x in ("64", "128", "256")), 4)

    @property
    def groups_left(self) -> int:
        """How many groups of cp.async or of wgmma a `DEPBAR` leaves unfinished."""
        found = re.search(r"0x(\w+)", self.operands)
        return int(found[1], 16) if found else 0

    @property
    def is_block_barrier(self) -> bool:
        """A named barrier, which is for only some warps, has a count of threads as well."""
        return self.opcode == "BAR" and "ARV" not in self.modifiers and ", 0x" not in self.operands

    @property
    def may_fall_through(self) -> bool:
        has_condition = self.is_guarded or re.search(r"\bU?[PR]\d", self.operands.partition("`")[0])
        return self.opcode not in _JUMPS or (bool(has_condition) and self.opcode != "RET")


@dataclass
class Sass:
    """Basic blocks, in the order of their addresses. `labels` has the block of each."""

    blocks: list[list[Op]] = field(default_factory=lambda: [[]])
    labels: dict[str, int] = field(default_factory=dict)

    def successors(self, number: int) -> list[int]:
        last, found = self.blocks[number][-1], []
        # These choose a slower copy of some code if the warp has diverged, which it seldom has.
        if last.opcode == "BRA" and "DIV" in last.modifiers:
            return [number + 1]
        if last.may_fall_through and number + 1 < len(self.blocks) and "CONV" not in last.modifiers:
            found.append(number + 1)
        if last.opcode in ("BRA", "JMP") and last.target in self.labels:
            found.append(self.labels[last.target])
        elif last.opcode == "BRX":  # Its comment lists the cases of a switch.
            cases = re.findall(r"\.L\w+", last.operands)
            found += [self.labels[each] for each in cases if each in self.labels]
        return found


def read(text: str, entry: str, statement_lines: Collection[int]) -> Sass:
    """The kernel's section, which also has the functions that it calls.

    A statement of PTX may take several lines. Its instructions get the first, which must be among
    `statement_lines`.
    """
    starts = sorted({0, *statement_lines})
    section = text.partition(f"\n.text.{entry}:\n")[2].partition("\n//-----")[0]
    code, line = Sass(), 0
    for item in _ITEM.finditer(section):
        if item["line"]:
            line = starts[bisect.bisect_right(starts, int(item["line"])) - 1]
        elif item["label"]:
            if code.blocks[-1]:
                code.blocks.append([])
            code.labels[item["label"]] = len(code.blocks) - 1
        else:
            code.blocks[-1].append(op := _op_of(item, line))
            if op.opcode in _JUMPS:
                code.blocks.append([])
    if not code.blocks[-1]:
        code.blocks.pop()
    code.labels = {name: k for name, k in code.labels.items() if k < len(code.blocks)}
    return code


def _op_of(item: re.Match[str], line: int) -> Op:
    opcode, *modifiers = item["name"].split(".")
    if opcode == "CALL" and "`(.L" in item["operands"]:  # The assembler leaves some loops so.
        opcode = "BRA"
    control = int(item["high"], 16) >> 105 - 64
    write, read = control >> 5 & 7, control >> 8 & 7
    return Op(
        opcode,
        modifiers,
        item["operands"].strip(),
        bool(item["guard"]),
        line,
        stall=control & 15,
        write_scoreboard=None if write == _NO_SCOREBOARD else write,
        read_scoreboard=None if read == _NO_SCOREBOARD else read,
        waits_for=[k for k in range(6) if control >> 11 + k & 1],
    )
