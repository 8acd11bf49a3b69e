"""Recognises patterns in compiled code that look like faults, and are not.

Two of them build atomics that a GPU lacks:

A *guess* is the plain load before a compare-and-swap loop. It races with other threads' swaps, but
a stale value only costs another iteration.

A *part-word* atomic updates one or two bytes by way of the aligned word around them. The rest of
that word is written back as it was, and may belong to a neighbour or lie past the array's end.
Where the alignment is known, nothing sets it apart from other atomics on a word. So any that could
be one is checked only on the bytes that it changes.
"""

from __future__ import annotations

from playground.ptx.syntax import Address, Function, Register, Statement
from playground.sim.loader.layout import leaves, statements_of
from playground.sim.program import Instruction

_MOST_STEPS = 64  # From the swap back to the load. Compilers need a few.


def _adds_products_early(statements: list[Statement]) -> bool:
    """Whether an `add` takes the result of an 8-bit float `wgmma` that is not yet committed.

    Triton does that for `max_num_imprecise_acc`. The ISA forbids it, but it is right on a GPU: the
    assembler sees it, and waits after every `wgmma` of the function (its message C7514).
    """
    uncommitted: set[object] = set()
    for each in statements:
        if each.opcode == "wgmma":
            if "mma_async" not in each.modifiers:
                uncommitted.clear()
            elif each.operands and {"e4m3", "e5m2"}.intersection(each.modifiers):
                uncommitted.update(leaves(each.operands[0]))
        elif each.opcode == "add" and uncommitted.intersection(each.operands[1:]):
            return True
    return False


class Idioms:
    def __init__(self, function: Function) -> None:
        self._writers: dict[object, list[Statement]] = {}
        statements = statements_of(function)
        for each in statements:
            if each.operands and not isinstance(each.operands[0], Address):
                for register in leaves(each.operands[0]):
                    if isinstance(register, Register):
                        self._writers.setdefault(register, []).append(each)
        # Triton predicates its stores (sim/redundant_loads.py), where NVIDIA's compiler branches.
        self.guards_stores = any(
            each.guard and each.opcode in ("st", "atom", "red") and "global" in each.modifiers
            for each in statements
        )
        self.adds_products_early = _adds_products_early(statements)
        self.guesses: set[Statement] = set()
        self.swaps: set[Statement] = set()  # Those that have a guess.
        for each in statements:
            if each.opcode == "atom" and "cas" in each.modifiers and len(each.operands) > 2:
                if guesses := self._guesses_of(each):
                    self.guesses.update(guesses)
                    self.swaps.add(each)

    def _guesses_of(self, swap: Statement) -> list[Statement]:
        """The loads that its expected value comes from, if that also comes from its own result."""
        found: list[Statement] = []
        wanted = list(leaves(swap.operands[2]))
        while wanted and len(found) < _MOST_STEPS:
            for writer in self._writers.get(wanted.pop(0), [])[:_MOST_STEPS]:
                if writer not in found:
                    found.append(writer)
                    if writer.opcode not in ("ld", "atom"):
                        wanted += [leaf for each in writer.operands[1:] for leaf in leaves(each)]
        if swap not in found:
            return []
        return [each for each in found if each.opcode == "ld" and "param" not in each.modifiers]


def mark_peeks(blocks: list[list[Instruction]]) -> None:
    """Mark each *peek*: a load that a compare-and-swap of its size may follow before a barrier.

    CUDA C++ looks at a word like this before it tries to swap it, as in a hash table. A guess looks
    no different if its swap is in another function, as it is under -G. Such a load may race with
    atomics, but not with plain stores.
    """
    sources: dict[int, list[int]] = {}
    waiting: list[tuple[int, int, int]] = []  # A block, how much of it comes first, and a size.
    for number, block in enumerate(blocks):
        for target in block[-1].attributes["targets"]:
            sources.setdefault(target, []).append(number)
        for position, each in enumerate(block):
            if each.attributes.get("atomic") == "cas":
                waiting.append((number, position, each.attributes["nbytes"]))
    seen = set(waiting)
    while waiting:
        number, count, nbytes = waiting.pop()
        if blocks[number][0].op == "nvvm.barrier0":  # It is a block of its own.
            continue
        for each in blocks[number][:count]:
            if each.op == "llvm.load" and each.attributes["nbytes"] == nbytes:
                each.attributes["peeks"] = True
        earlier = {(k, len(blocks[k]), nbytes) for k in sources.get(number, ())} - seen
        seen |= earlier
        waiting += earlier
