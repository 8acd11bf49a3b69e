"""Marks where our own compiler's PTX reports to the host, or looks for the order to stop.

Those atomics hand nothing from one thread to another. And a loop that waits is no less stuck for
counting its iterations towards the next look. The engine is also told when a check fails, since
whatever goes wrong after that may be only its effect.
"""

from __future__ import annotations

from playground.sim.program import Instruction


def mark(blocks: list[list[Instruction]], address_lines: set[int]) -> None:
    """`address_lines` are the PTX lines that read the record's address from the parameters."""
    instructions = [each for block in blocks for each in block]
    users: dict[int, list[Instruction]] = {}
    waiting: list[int] = []
    for each in instructions:
        for number in each.operands:
            users.setdefault(number, []).append(each)
        if each.attributes["ptx_line"] in address_lines:
            waiting += each.results
        elif each.attributes.get("function") in ("pg_fail", "pg_emit", "pg_claim"):
            _mark_access(each)
    while waiting:
        for each in users.pop(waiting.pop(), ()):
            if each.function:
                waiting += each.results
            else:
                _mark_access(each)
    for block in blocks:
        for position, each in enumerate(block):
            if each.attributes.get("function") == "pg_fail" and _is_look(each):
                attributes = {"ptx_line": each.attributes["ptx_line"], "uncounted": True}
                block.insert(position, Instruction("failing", attributes=attributes))
                break
    looks = [any(_is_look(each) for each in block) for block in blocks]
    for block in blocks:
        if block[-1].op == "branch" and any(looks[k] for k in block[-1].attributes["targets"]):
            block[-1].attributes["status"] = True


def _mark_access(instruction: Instruction) -> None:
    if "atomic" in instruction.attributes:
        instruction.attributes |= {"observed": False, "status": True}


def _is_look(instruction: Instruction) -> bool:
    return "status" in instruction.attributes and instruction.attributes.get("atomic") == "load"
