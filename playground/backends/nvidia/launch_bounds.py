"""Keeps a thread kernel's registers within what its block leaves for each thread.

The assembler may give a thread up to 255 registers, and the driver refuses a block that then needs
more than an SM has. PTX's `.maxntid`, which is CUDA's `__launch_bounds__`, tells the assembler how
large a block must fit. It is added to the finished text, so a new block size needs no compile, and
PTX that a user has edited gets it too.
"""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, replace

from playground.backends.abi import Dim3
from playground.backends.build import Build
from playground.backends.nvidia import occupancy

_DIRECTIVE = re.compile(r"\s*\.(maxntid|maxnreg)\s+(\d+(?:\s*,\s*\d+)*)")
_MOST_REGISTERS = 255  # What an instruction can name.


@dataclass(frozen=True)
class LaunchBound:
    """The most threads that a block will have."""

    threads: int

    @classmethod
    def for_block(cls, block: Dim3) -> LaunchBound | None:
        """One bound for all the blocks that leave a thread as many registers. None if any fit."""
        threads = occupancy.padded_threads(math.prod(block))
        if occupancy.register_budget(threads) >= _MOST_REGISTERS:
            return None
        return cls(threads)

    def apply(self, build: Build) -> Build:
        """The build with this bound in its PTX, which is its last stage."""
        *earlier, last = build.stages
        entry = rf"(\.entry\s+{re.escape(build.facts.entry)}\s*\([^)]*\))([^{{]*)"
        text = re.sub(entry, lambda found: found[1] + self._directives(found[2]), last.text)
        registers = occupancy.register_budget(self.threads)
        note = f"a block of up to {self.threads:,} threads leaves each {registers} registers"
        return Build((*earlier, replace(last, text=text, note=note)), text.encode(), build.facts)

    def _directives(self, text: str) -> str:
        """Rewrite what lies between the kernel's parameters and its body."""
        found = {
            name: math.prod(map(int, sizes.split(","))) for name, sizes in _DIRECTIVE.findall(text)
        }
        bound = ""
        if ".reqntid" not in text:  # That is a bound too, and allows no `.maxntid` beside it.
            bound += f"\n.maxntid {max(self.threads, found.get('maxntid', 0))}"
        if "maxnreg" in found:  # The assembler obeys this one even if the block then does not fit.
            bound += f"\n.maxnreg {min(found['maxnreg'], occupancy.register_budget(self.threads))}"
        return bound + _DIRECTIVE.sub("", text)
