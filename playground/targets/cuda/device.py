"""The GPU that this process uses."""

from __future__ import annotations


def problem() -> str | None:
    return "no CUDA driver was found"
