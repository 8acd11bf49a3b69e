"""Tile kernels: one program for each block, launched on a grid alone."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, overload

from playground.backends import alignment
from playground.backends.alignment import Rows
from playground.backends.base import Target, Tiling
from playground.errors import CompileError
from playground.runtime.definition import Arguments
from playground.runtime.kernel import Kernel, Options
from playground.runtime.specialization import Specialization


@dataclass(frozen=True)
class TileOptions(Options):
    num_warps: int | None = None
    num_stages: int | None = None
    multicast: bool = False

    def __post_init__(self) -> None:
        warps = 4 if self.num_warps is None else self.num_warps
        if type(warps) is not int or warps not in (1, 2, 4, 8, 16, 32):
            raise CompileError(f"num_warps is {self.num_warps!r}", "use 1, 2, 4, 8, 16 or 32")
        if self.num_stages is not None and (
            type(self.num_stages) is not int or self.num_stages < 1
        ):
            raise CompileError(f"num_stages is {self.num_stages!r}", "use an int of 1 or more")


class TileKernel(Kernel):
    """A function that each block runs on whole tiles. Launch it with `k[grid](*args)`."""

    _is_tile = True
    default_settings = TileOptions()

    def bind(
        self, args: Sequence[object], kwargs: Mapping[str, object], target: Target | None = None
    ) -> Arguments:
        types, values, _, given, _ = super().bind(args, kwargs, target)
        copied = target is not None and target.copies_host_arrays
        return Arguments(types, values, alignment.rows_of(values, copied), given)

    def specialize(self, arguments: Arguments) -> Specialization:
        """With only annotations to go by, the arrays are taken to be aligned."""
        found, settings, rows = super().specialize(arguments), self.settings, arguments.rows
        assert isinstance(settings, TileOptions)
        if rows is None:
            rows = (int(Rows.BEST),) * len(found.trace.slots)
        return found.tiled(
            Tiling(settings.num_warps, settings.num_stages, rows, settings.multicast)
        )


@overload
def tile_kernel(function: Callable[..., object], /, **options: object) -> Kernel: ...
@overload
def tile_kernel(**options: object) -> Callable[[Callable[..., object]], Kernel]: ...
def tile_kernel(function: Callable[..., object] | None = None, /, **options: Any) -> Any:
    """Make a function a tile kernel. It takes the options of `pg.kernel`, and three more.

    num_warps: how many warps share a block's tiles on a GPU. None chooses by the tiles' sizes.
    num_stages: how many slots a GPU's ring of loads has, if that many fit. None gives 2 or 3.
    multicast: on sm_90, blocks 2n and 2n + 1 share the loads of tiles that both want. The grid's
        first size must then be even.
    """
    if function is None:
        return functools.partial(TileKernel, **options)
    return TileKernel(function, **options)
