"""Tile kernels: one program for each block, launched on a grid alone."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, overload

from playground.errors import CompileError
from playground.runtime import geometry
from playground.runtime.kernel import Kernel, Options
from playground.targets.abi import Dim3


@dataclass(frozen=True)
class TileOptions(Options):
    num_warps: int = 4
    num_stages: int = 3

    def __post_init__(self) -> None:
        if type(self.num_warps) is not int or self.num_warps not in (1, 2, 4, 8, 16, 32):
            raise CompileError(f"num_warps is {self.num_warps!r}", "use 1, 2, 4, 8, 16 or 32")
        if type(self.num_stages) is not int or self.num_stages < 1:
            raise CompileError(f"num_stages is {self.num_stages!r}", "use an int of 1 or more")


class TileKernel(Kernel):
    """A function that each block runs on whole tiles. Launch it with `k[grid](*args)`."""

    _is_tile = True
    _default_options = TileOptions()

    def _geometry(self, configuration: Any) -> tuple[Dim3, Dim3]:
        return geometry.parse_grid(configuration), (1, 1, 1)


@overload
def tile_kernel(function: Callable[..., Any], /, **options: Any) -> Kernel: ...
@overload
def tile_kernel(**options: Any) -> Callable[[Callable[..., Any]], Kernel]: ...
def tile_kernel(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Make a function a tile kernel. It takes the options of `pg.kernel`, and two more.

    num_warps: how many warps share a block's tiles on a GPU.
    num_stages: how many loads a GPU may have in flight ahead of a dot.
    """
    if function is None:
        return functools.partial(TileKernel, **options)
    return TileKernel(function, **options)
