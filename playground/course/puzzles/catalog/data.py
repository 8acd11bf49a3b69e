"""Helpers with which the chapters draw random inputs."""

from __future__ import annotations

import numpy as np

from playground.course.puzzles.case import Array

Rng = np.random.Generator


def floats(rng: Rng, *shape: int, low: float = -1, high: float = 1) -> Array:
    return rng.uniform(low, high, shape).astype(np.float32)


def ints(rng: Rng, *shape: int, low: int = 0, high: int) -> Array:
    """Random integers from `low` up to, but not including, `high`."""
    return rng.integers(low, high, shape, np.int32)


def pieces(x: Array, size: int) -> list[Array]:
    """Splits `x` into a piece for each block or warp. The last piece may be short."""
    return [x[start : start + size] for start in range(0, len(x), size)]
