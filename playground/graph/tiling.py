"""The tile of a fused kernel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from playground.graph.arrangement import Pattern
from playground.graph.groups import Group
from playground.ops import _host
from playground.ops._matmul import _choose_tiles

# The size that an axis is taken to have, if one kernel must serve all of them.
_TYPICAL, _TYPICAL_IN_BATCH = 2048, 128


def choose(
    group: Group, pattern: Pattern, sizes: Sequence[int | None]
) -> tuple[tuple[int, ...], dict[str, Any]]:
    """The tile and the kernel's options. A size is None if it must not matter."""
    inner = sizes[-pattern.tiled :]
    if group.matmul:
        typical = _TYPICAL_IN_BATCH if len(sizes) > 3 else _TYPICAL
        m, n, k = (typical if size is None else size for size in inner)
        return _choose_tiles(1, m, n, k), {}
    if pattern.tiled == 1:
        return (_host.tile_size(inner[0] or 4096, 4096),), {}
    turned = any(access.flipped for access in pattern.accesses)
    height, width = (64, 64) if turned else (8, 128) if group.reduced else (16, 256)
    columns = _host.tile_size(inner[1] or width, width, 8)
    rows = height * width // columns
    return (_host.tile_size(inner[0] or rows, rows, 1), columns), {}
