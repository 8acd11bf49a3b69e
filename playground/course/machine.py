"""Decides whether a lesson times its kernels on this machine or estimates them for a GPU."""

from __future__ import annotations

from playground.backends.nvidia import assembler
from playground.runtime import selection


def chip_to_estimate(name: str) -> str | None:
    """What a lesson passes as `gpu=`: `name`, or None to time this machine.

    It is None if kernels run on a GPU, or if the assembler that an estimate needs is not installed.
    """
    return None if selection.current().on_gpu or assembler.problem() else name
