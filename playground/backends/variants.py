"""Which of a target's builds a launch needs, and how much memory a block of it may use."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from playground import limits
from playground.backends.abi import Array, Dim3
from playground.backends.cpu import gangs
from playground.backends.nvidia.chips import DEFAULT_CHIP, find_chip
from playground.backends.nvidia.tiles.machine import Machine, Rows
from playground.frontend.trace import Trace


class Tiling(NamedTuple):
    """What a tile kernel's GPU code depends on and its trace does not. `rows` is for each slot."""

    warps: int | None
    stages: int
    rows: tuple[int, ...]
    checked: bool


def for_cpu(trace: Trace, block: Dim3 | None, overlapping: bool) -> str:
    if trace.is_tile:
        return gangs.GangShape(gangs.vector_unit().lanes, "tile", overlapping).name
    return gangs.choose(trace.text, block).name


def for_gpu(chip_name: str, tiling: Tiling | None, overlapping: bool) -> str:
    """The chip's name, followed for a tile kernel by its `Machine`."""
    chip = find_chip(chip_name)
    if tiling is None or chip is None:
        return chip_name
    warps, stages, rows, checked = tiling
    machine = Machine(chip, warps, stages, rows, overlapping, checked)
    return f"{chip_name} {machine.encode()}"


def parse_gpu(variant: str) -> tuple[str, Machine | None]:
    chip_name, _, machine = variant.partition(" ")
    return chip_name or DEFAULT_CHIP, Machine.decode(machine) if machine else None


def memory_limit(backend: str, chip_name: str | None, trace: Trace) -> tuple[int, str, str]:
    """The bytes that a block can have, what they are called, and the chip that sets the limit."""
    if backend == "cpu" and trace.is_tile:
        return limits.TILE_BUFFER_BYTES, "tiles", ""
    if chip := find_chip(chip_name or ""):
        return chip.shared_kib * 1024, "shared memory", f" on {chip.name}"
    return limits.SHARED_BYTES, "shared memory", ""


def rows_of(values: Sequence[Any], backend: str) -> tuple[int, ...]:
    staged = backend in ("cuda", "ptx")
    return tuple(_rows(each, staged) if isinstance(each, Array) else 0 for each in values)


def _rows(array: Array, staged: bool) -> int:
    if not array.shape or not array.type.aligned or array.type.layout == "strided":
        return 0
    steps = [step for size, step in zip(array.shape[:-1], array.strides, strict=False) if size > 1]
    whole = array.shape[-1] * array.type.dtype.itemsize % limits.VECTOR_BYTES == 0
    # A host array may be packed on its way to the GPU, and then has no gaps between its rows.
    if any(step % limits.VECTOR_BYTES for step in steps) or (
        steps and staged and not (whole or array.on_gpu)
    ):
        return 0
    fits = all(0 < size <= limits.MAPPED_SIZE for size in array.shape)
    mappable = fits and all(0 < step < limits.MAPPED_STRIDE_BYTES for step in steps)
    return int(Rows.ALIGNED + Rows.WHOLE * whole + Rows.MAPPABLE * mappable)
