"""CUDA's `printf` and `assert`, and `trap`."""

from __future__ import annotations

import re
import struct

import numpy as np

from playground import limits
from playground.sim import diagnostics, memory_ops
from playground.sim.batch import Batch
from playground.sim.lanes import Group
from playground.sim.program import Instruction
from playground.sim.values import Value

_FIELD = re.compile(
    r"%([-+ #0]*)(\*|\d{0,4})(?:\.(\*|\d{0,4}))?(hh|h|ll|l|z)?([diuoxXcspfFeEgGaA%])"
)
_INTEGER_FORMATS = {None: "i", "hh": "b", "h": "h", "l": "q", "ll": "q", "z": "q"}
_MOST_CHARACTERS = 4096


class _Memory:
    """One thread's view of memory, with the usual checks of bounds."""

    def __init__(self, instruction: Instruction, batch: Batch, lane: int) -> None:
        attributes = instruction.attributes | {"access": "load", "type": "i8", "alignment": 1}
        attributes["tensor"] = None
        self._load = Instruction("llvm.load", attributes=attributes, spans=instruction.spans)
        self._batch, self._lanes = batch, np.array([lane])

    def read(self, address: int, nbytes: int, or_up_to: int = 0) -> bytes:
        addresses = np.array([address], np.uint64).view(np.int64)
        (access,) = memory_ops.locate(self._batch, self._load, self._lanes, addresses, nbytes)
        storage, start = access.window.storage, int(access.places[0])
        room = storage.end - int(access.offsets[0])
        return storage.data[start : start + min(max(nbytes, or_up_to), room)].tobytes()

    def text(self, address: int) -> str:
        data = self.read(address, 1, or_up_to=_MOST_CHARACTERS)
        return data.partition(b"\0")[0].decode(errors="replace")


def _format(memory: _Memory, template: int, cursor: int) -> tuple[str, int]:
    """The text, and how many arguments it took. They lie from `cursor` on, each one aligned."""
    taken = 0

    def take(code: str) -> Value:
        nonlocal cursor, taken
        size = max(struct.calcsize(code), 4)
        cursor += -cursor % size + size
        taken += 1
        return struct.unpack_from(code, memory.read(cursor - size, size))[0]

    def field(match: re.Match[str]) -> str:
        flags, width, precision, length, kind = match.groups()
        if kind == "%":
            return "%"
        if width == "*":  # A negative one reads as the flag "-", in Python too.
            width = max(-_MOST_CHARACTERS, min(take("i"), _MOST_CHARACTERS)) or ""
        if precision == "*":
            precision = min(given, _MOST_CHARACTERS) if (given := take("i")) >= 0 else None
        prefix = f"%{flags}{width}" + ("" if precision is None else f".{precision}")
        if kind == "s":
            return f"{prefix}s" % (memory.text(address) if (address := take("Q")) else "(null)")
        if kind in "cp":
            return f"{prefix}s" % (chr(take("B")) if kind == "c" else hex(take("Q")))
        if kind in "aA":
            text = re.sub(r"\.?0*p", "p", take("d").hex())
            return f"%{flags}{width}s" % (text if kind == "a" else text.upper())
        if kind in "fFeEgG":
            return str(f"{prefix}{kind}" % take("d"))
        code = _INTEGER_FORMATS[length]
        return str(f"{prefix}{kind}" % take(code if kind in "di" else code.upper()))

    return _FIELD.sub(field, memory.text(template)), taken


def printf(instruction: Instruction, batch: Batch, group: Group) -> Value:
    printed, counts = batch.simulation.printed, np.zeros(group.count, np.int32)
    templates, cursors = (group.pick(group.values[k]).tolist() for k in instruction.operands)
    room = max(limits.PRINTED_LINES - len(printed), 0)
    for k, lane in enumerate(group.lanes[:room].tolist()):
        text, counts[k] = _format(_Memory(instruction, batch, lane), templates[k], cursors[k])
        printed.append((int(batch.who[lane]), text))
    batch.simulation.prints_dropped += max(group.count - room, 0)
    return group.spread(counts)


def fail_assertion(instruction: Instruction, batch: Batch, group: Group) -> None:
    lane, address = int(group.lanes[0]), group.pick(group.values[instruction.operands[0]])[0]
    what = f"fails the assertion `{_Memory(instruction, batch, lane).text(int(address))}`"
    fix = "correct the arguments or the code that leads here"
    raise diagnostics.misuse("assert", batch, instruction, lane, what, fix)


def trap(instruction: Instruction, batch: Batch, group: Group) -> None:
    what, fix = instruction.attributes["what"], "look at the test that leads here"
    raise diagnostics.misuse("assert", batch, instruction, group.lanes[0], what, fix)
