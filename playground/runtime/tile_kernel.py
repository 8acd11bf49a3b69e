"""Tile kernels: one program for each block, launched on a grid alone."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, overload

from playground.backends import variants
from playground.backends.abi import Dim3
from playground.backends.nvidia.tiles.machine import Rows
from playground.backends.variants import Tiling
from playground.errors import CompileError
from playground.frontend.arguments import ArgumentType
from playground.runtime import geometry
from playground.runtime.kernel import Kernel, Options
from playground.runtime.specialization import Specialization


@dataclass(frozen=True)
class TileOptions(Options):
    num_warps: int | None = None
    num_stages: int = 3

    def __post_init__(self) -> None:
        warps = 4 if self.num_warps is None else self.num_warps
        if type(warps) is not int or warps not in (1, 2, 4, 8, 16, 32):
            raise CompileError(f"num_warps is {self.num_warps!r}", "use 1, 2, 4, 8, 16 or 32")
        if type(self.num_stages) is not int or self.num_stages < 1:
            raise CompileError(f"num_stages is {self.num_stages!r}", "use an int of 1 or more")


class _Bound(tuple[ArgumentType, ...]):
    """The arguments' types, which pick the trace, and with them how the arrays are aligned."""

    rows: tuple[int, ...]


class TileKernel(Kernel):
    """A function that each block runs on whole tiles. Launch it with `k[grid](*args)`."""

    _is_tile = True
    _default_options = TileOptions()

    def _geometry(self, configuration: Any) -> tuple[Dim3, Dim3]:
        return geometry.parse_grid(configuration), (1, 1, 1)

    def _bind(
        self, args: Any, kwargs: Mapping[str, Any], backend: str
    ) -> tuple[tuple[ArgumentType, ...], list[Any]]:
        types_, values = super()._bind(args, kwargs, backend)
        bound = _Bound(types_)
        bound.rows = variants.rows_of(values, backend)
        return bound, values

    def _specialize(self, types_: tuple[ArgumentType, ...]) -> Specialization:
        """With only annotations to go by, the arrays are taken to be aligned."""
        found, options = super()._specialize(types_), self._options
        assert isinstance(options, TileOptions)
        best = (int(Rows.BEST),) * len(found.trace.slots)
        rows = types_.rows if isinstance(types_, _Bound) else best
        return found.tiled(Tiling(options.num_warps, options.num_stages, rows, options.checked))


@overload
def tile_kernel(function: Callable[..., Any], /, **options: Any) -> Kernel: ...
@overload
def tile_kernel(**options: Any) -> Callable[[Callable[..., Any]], Kernel]: ...
def tile_kernel(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Make a function a tile kernel. It takes the options of `pg.kernel`, and two more.

    num_warps: how many warps share a block's tiles on a GPU. None chooses by the tiles' sizes.
    num_stages: how many slots a GPU's ring of loads has, if that many fit.
    """
    if function is None:
        return functools.partial(TileKernel, **options)
    return TileKernel(function, **options)
