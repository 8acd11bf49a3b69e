"""Checks the `[grid, block]` of a launch against what a GPU allows, on every target."""

from __future__ import annotations

import math
import operator

from playground import limits
from playground.backends.abi import Dim3
from playground.errors import LaunchError, number_text


def parse(kernel: str, configuration: object, is_tile: bool = False) -> tuple[Dim3, Dim3]:
    """The grid and the block. A tile kernel is given only a grid."""
    if is_tile:
        return _dim3("grid", configuration, 0, limits.GRID_SHAPE), (1, 1, 1)
    if not (isinstance(configuration, tuple) and len(configuration) == 2):
        raise LaunchError(
            f"a launch needs a grid and a block, but got {kernel}[{configuration!r}]",
            f"write {kernel}[blocks, threads](...), where each is an int or a tuple of up to three",
        )
    grid = _dim3("grid", configuration[0], 0, limits.GRID_SHAPE)
    block = _dim3("block", configuration[1], 1, limits.BLOCK_SHAPE)
    threads = block[0] * block[1] * block[2]
    if threads > limits.BLOCK_THREADS:
        raise LaunchError(
            f"a block of {configuration[1]} has {threads} threads, and the limit is "
            f"{limits.BLOCK_THREADS}",
            "use smaller blocks, and more of them",
        )
    return grid, block


def parse_cluster(cluster: object) -> Dim3:
    return _dim3("cluster", cluster, 1, limits.CLUSTER_SHAPE)


def require_whole_clusters(grid: Dim3, cluster: Dim3) -> None:
    if (blocks := math.prod(cluster)) > limits.CLUSTER_BLOCKS:
        raise LaunchError(
            f"a cluster of {cluster} has {blocks} blocks, and can have at most "
            f"{limits.CLUSTER_BLOCKS}",
            "use smaller clusters",
        )
    if any(size % side for size, side in zip(grid, cluster, strict=True)):
        message = f"the grid, {grid}, is not made of whole clusters of {cluster}"
        raise LaunchError(message, "round the grid up")


def _dim3(what: str, value: object, least: int, most: Dim3) -> Dim3:
    if type(value) is int and least <= value <= most[0]:
        return value, 1, 1
    if type(value) is tuple and 1 < len(value) < 4:  # The usual cases come first, and are quick.
        x, y, z = (*value, 1)[:3]
        if type(x) is type(y) is type(z) is int:
            if least <= x <= most[0] and least <= y <= most[1] and least <= z <= most[2]:
                return x, y, z
    items = value if isinstance(value, tuple | list) else (value,)
    try:
        x, y, z = (*map(operator.index, items), *[1] * (3 - len(items) if items else 0))
    except (TypeError, ValueError):
        raise LaunchError(
            f"the {what} must be an int or a tuple of up to three ints, but is {value!r}",
            "count blocks with pg.cdiv(n, threads), which gives an int",
        ) from None
    for axis, size, limit in zip("xyz", (x, y, z), most, strict=True):
        if not least <= size <= limit:
            unit = "threads" if what == "block" else "blocks"
            raise LaunchError(
                f"the {what} has {number_text(size)} {unit} along {axis}, and it can have "
                f"{least} to {limit}",
                "use smaller blocks, and more of them: the order is [blocks, threads]"
                if what == "block" and size > limit
                else f"choose a {what} within that range",
            )
    return x, y, z
