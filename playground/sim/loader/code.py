"""A kernel of a PTX module, ready for the engine."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from playground.errors import LaunchError, Quote
from playground.ptx.lines import LineTable
from playground.ptx.syntax import Function, Module, Symbol, Variable
from playground.sim import memory
from playground.sim.counters import Counters
from playground.sim.loader import idioms, status_record
from playground.sim.loader.layout import Layout, leaves, statements_of
from playground.sim.loader.linker import Linker
from playground.sim.loader.schedule import schedule
from playground.sim.program import Geometry, Instruction, Program
from playground.sim.simulation import Code, Simulation
from playground.sources import Sources

_CUDA_WORDS = {
    "nv.barrier_cluster()": "cluster.sync()",
    "pg.barrier()": "__syncthreads()",
    "pg.atomic_add": "atomicAdd",
    "pg.registers": "local memory",
    ", as in x.get_phy_addr(offset)": ", and check that it is not None",
    "; only a `return` from the kernel itself excuses a thread": "",
    "pointer inside the block's shared memory": "pointer inside it, or give more shared_bytes",
}


def _plain_name(name: str) -> str:
    """C++ calls the `tile` in a function something like `_ZZ6kernelPfE4tile`."""
    for match in re.finditer(r"(?=E(\d{1,3})(\w+))", name) if name.startswith("_ZZ") else ():
        if len(match[2]) == int(match[1]):
            return match[2]
    return name


class PtxCode(Code):
    """Its global variables keep their values from one launch to the next, as on a GPU.

    For our own compiler's PTX, `traced` has the Python, and `has_status` says that the last
    parameter points to the status record.
    """

    def __init__(
        self,
        module: Module,
        entry: Function,
        traced: Sources | None = None,
        is_tile: bool = False,
        has_status: bool = False,
    ) -> None:
        self.module, self.entry, self.layout = module, entry, Layout(module, entry)
        lines = LineTable(module, entry, traced)
        linker, self._is_ours = Linker(entry, self.layout, lines), lines.is_ours
        if has_status:
            status_record.mark(linker.blocks, self._lines_that_read_last_parameter())
        if not self._is_ours:
            idioms.mark_peeks(linker.blocks)
        blocks = schedule(module, linker.blocks, linker.numbers)
        program = Program([], blocks, linker.stack_bytes, optimized=True)
        super().__init__(program, lines.sources, is_tile)
        self.buffers = [
            memory.Buffer(_plain_name(each.name), memory.offset_of(address), [], each.size)
            for each, address in self.layout.addresses.items()
            if isinstance(each, Variable) and each.space == "shared"
        ]

    def _lines_that_read_last_parameter(self) -> set[int]:
        return {
            statement.line
            for statement in statements_of(self.entry)
            for operand in statement.operands
            for leaf in leaves(operand)
            if isinstance(leaf, Symbol) and leaf.of in self.entry.parameters[-1:]
        }

    def quote(self, instruction: Instruction) -> list[Quote]:
        """Where the source's text is not at hand, the instruction's own stands in for it."""
        quotes = super().quote(instruction)
        if quotes and not quotes[0].text:
            own = self.module.quote(instruction.attributes["ptx_line"])
            quotes[0] = replace(quotes[0], text=own.text, start=own.start, end=own.end)
        return quotes

    def reworded(self, fix: str) -> str:
        if not self._is_ours:
            for ours, theirs in _CUDA_WORDS.items():
                fix = fix.replace(ours, theirs)
        return fix

    def memory_for(
        self, arguments: Sequence[memory.Argument], on_copies: bool
    ) -> tuple[memory.GlobalMemory, int]:
        """Also returns where these arguments begin in it, after the module's own variables."""
        everything = [*self.layout.globals, *arguments]
        arrays = memory.GlobalMemory(everything, self.first_argument_window, on_copies)
        constants = self.layout.constants.tobytes()
        arrays.add_constants(memory.CONSTANT_WINDOW, "constant memory", constants)
        return arrays, len(self.layout.globals)

    def simulation(
        self,
        geometry: Geometry,
        arrays: memory.GlobalMemory,
        values: Sequence[bytes],
        max_steps: int | None,
        counters: Counters | None,
    ) -> Simulation:
        """As the driver does, this takes as many bytes of each value as its parameter has.

        The shared memory of `geometry` is the dynamic part.
        """
        layout = self.layout
        self.entry.require_block(geometry.block)
        if len(values) != len(layout.parameters):
            raise LaunchError(
                f"the PTX of {self.entry.name} has {len(layout.parameters)} parameters, and the "
                f"launch has {len(values)}",
                "keep the parameters as the compiler wrote them",
            )
        data = bytearray(layout.parameter_bytes)
        for parameter, value in zip(layout.parameters, values, strict=True):
            start, size = layout.addresses[parameter] - memory.FIRST_SHORT_ADDRESS, parameter.size
            data[start : start + size] = value[:size].ljust(size, b"\0")
        arrays.add_constants(memory.PARAMETER_WINDOW, "the parameters", bytes(data))
        whole = geometry._replace(shared_bytes=layout.static_shared_bytes + geometry.shared_bytes)
        return Simulation(self, whole, arrays, {}, max_steps, counters)
