"""What a profile counts, for a whole kernel or for one line of it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields


@dataclass(frozen=True, kw_only=True, repr=False)
class Counts:
    """A request is one access by one warp. docs/simulator.md defines each count."""

    global_load_requests: int = 0
    global_load_sectors: int = 0
    fewest_load_sectors: int = 0
    global_load_bytes: int = 0
    global_store_requests: int = 0
    global_store_sectors: int = 0
    fewest_store_sectors: int = 0
    global_store_bytes: int = 0
    global_atomic_requests: int = 0
    global_atomic_sectors: int = 0
    fewest_atomic_sectors: int = 0
    global_atomic_bytes: int = 0

    shared_load_requests: int = 0
    shared_load_bytes: int = 0
    shared_store_requests: int = 0
    shared_store_bytes: int = 0
    shared_atomic_requests: int = 0
    shared_atomic_bytes: int = 0
    shared_wavefronts: int = 0
    bank_conflicts: int = 0

    atomics: int = 0
    atomic_collisions: int = 0
    branches: int = 0
    divergent_branches: int = 0
    barriers: int = 0
    flops: int = 0
    warp_instructions: int = 0
    thread_instructions: int = 0

    @property
    def sectors(self) -> int:
        return self.global_load_sectors + self.global_store_sectors + self.global_atomic_sectors

    @property
    def fewest_sectors(self) -> int:
        return self.fewest_load_sectors + self.fewest_store_sectors + self.fewest_atomic_sectors

    @property
    def global_bytes(self) -> int:
        return self.global_load_bytes + self.global_store_bytes + self.global_atomic_bytes

    @property
    def active_lanes(self) -> float:
        """How many of a warp's 32 lanes take part in an instruction, on average."""
        return self.thread_instructions / self.warp_instructions if self.warp_instructions else 0.0


@dataclass(frozen=True, kw_only=True, repr=False)
class Line(Counts):
    """One line of source, with all that it calls."""

    number: int
    text: str
    findings: tuple[str, ...]

    def __repr__(self) -> str:
        counts = ((field.name, getattr(self, field.name)) for field in fields(Counts))
        nonzero = ", ".join(f"{name}={count}" for name, count in counts if count)
        return f"<line {self.number} `{self.text.strip()}`: {nonzero or 'no work'}>"


def add_up(tallies: Iterable[Mapping[str, float]]) -> dict[str, int]:
    """Sums counts by name. Each is rounded first, so that sampled lines add up to the totals."""
    sums: Counter[str] = Counter()
    for tally in tallies:
        for name, count in tally.items():
            sums[name] += round(count)
    return sums
