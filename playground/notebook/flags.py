"""The flags on the first line of a `%%kernel` cell."""

from __future__ import annotations

import argparse
import functools
import shlex
from collections.abc import Collection
from dataclasses import dataclass
from typing import NoReturn

from playground.errors import CompileError
from playground.notebook.pipelines import compile_declared, require_step, step_names
from playground.runtime.kernel import Kernel
from playground.runtime.tile_kernel import TileKernel


@dataclass(frozen=True)
class Flags:
    target: str | None
    show: str | None
    quiet: bool
    tile: bool
    help: bool

    @property
    def kernel_type(self) -> type[Kernel]:
        return TileKernel if self.tile else Kernel


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise CompileError(f"%%kernel: {message}", f"write {_USAGE}")


_USAGE = "%%kernel [--tile] [--target TARGET] [--show STAGE] [--quiet] [--help]"
_PARSER = _Parser(
    usage=_USAGE.replace("%", "%%"),
    description="Makes each undecorated top-level def a pg.Kernel, and shows how it compiles. "
    "Other statements run as ordinary Python.",
    add_help=False,
)
_PARSER.add_argument("--target", help="cuda, cpu, sim[:CHIP], ptx[:CHIP], or a chip such as sm_90")
_PARSER.add_argument("--show", metavar="STAGE", help="open the explorer at this stage, such as ptx")
_PARSER.add_argument("--quiet", "-q", action="store_true", help="compile, but show no explorer")
_PARSER.add_argument("--tile", action="store_true", help="make tile kernels, not thread kernels")
_PARSER.add_argument("--help", "-h", action="store_true", help="show this, and run nothing")

HELP = _PARSER.format_help()


def parse(line: str, own_passes: Collection[str] = ()) -> Flags:
    """Reads and checks the flags. `own_passes` names the user's passes, which `--show` accepts."""
    try:
        words = shlex.split(line, comments=True)
    except ValueError as error:
        _PARSER.error(str(error).lower())
    flags = Flags(**vars(_PARSER.parse_args(words)))
    if flags.help:
        return flags
    target = flags.kernel_type(_empty, target=flags.target).current_target()
    if flags.show is not None:
        require_step(flags.show, [*_stage_names(flags.tile, target.name), *own_passes])
    return flags


def _empty() -> None:
    pass


@functools.cache
def _stage_names(tile: bool, target: str) -> list[str]:
    """Taken from an empty kernel, because the user's may not compile until it is launched."""
    kernel_type = TileKernel if tile else Kernel
    return step_names(compile_declared(kernel_type(_empty, target=target)))
