"""Which target a launch goes to: `k.on(...)`, else `pg.use(...)`, else the environment."""

from __future__ import annotations

import functools
import importlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from types import ModuleType

from playground.backends.nvidia.chips import CHIPS, DEFAULT_CHIP, find_chip
from playground.errors import LaunchError


@dataclass(frozen=True, eq=False)
class Target:
    """A backend, and the chip if one was named. `parse` gives one object for each name."""

    backend: str
    chip: str | None = None

    @property
    def name(self) -> str:
        if self.backend == "cuda":
            return self.chip or "cuda"
        return f"{self.backend}:{self.chip}" if self.chip else self.backend

    @property
    def is_simulated(self) -> bool:
        return self.backend in ("sim", "ptx")

    @property
    def compiler(self) -> str:
        """The backend whose code it runs."""
        return "cuda" if self.backend == "ptx" else self.backend

    @functools.cached_property
    def launcher(self) -> ModuleType:
        """The module with this backend's `load`. It is imported on first use."""
        package = "nvidia" if self.backend == "cuda" else self.backend
        return importlib.import_module(f"playground.backends.{package}.launch")

    def chip_name(self) -> str:
        """The chip to compile for: the one named, else this machine's, else a common one."""
        if self.chip or self.compiler != "cuda" or gpu_problem():
            return self.chip or DEFAULT_CHIP
        return str(_device().current().chip.name)

    def require_runnable(self) -> None:
        if self.backend == "cuda" and (problem := gpu_problem()):
            raise LaunchError(
                f"the cuda target needs a GPU, but {problem}",
                'use the "cpu" or the "sim" target; k.compile(..., target="cuda") needs no GPU',
            )


@functools.cache
def _device() -> ModuleType:
    return importlib.import_module("playground.backends.nvidia.driver.device")


def gpu_problem() -> str | None:
    """Why no GPU can be used, or None if one can."""
    problem: str | None = _device().problem()
    return problem


@functools.cache
def _parse(name: str) -> Target | None:
    backend, _, chip = name.partition(":")
    if name in ("cpu", "cuda", "sim", "ptx"):
        return Target(name)
    if find_chip(name):
        return Target("cuda", name)
    return Target(backend, chip) if backend in ("sim", "ptx", "cuda") and find_chip(chip) else None


def parse(name: object, origin: str = "") -> Target:
    target = _parse(name) if isinstance(name, str) else None
    if target is None:
        raise LaunchError(
            f"{origin}{name!r} is not a target",
            'use "cuda", "cpu", "sim", "ptx", "sim:CHIP", "ptx:CHIP", or to compile one of '
            + ", ".join(CHIPS),
        )
    return target


_chosen: Target | None = None
_assumed: ContextVar[Target | None] = ContextVar("assumed_target", default=None)


def current() -> Target:
    if chosen := _assumed.get() or _chosen:
        return chosen
    if name := os.environ.get("PLAYGROUND_TARGET"):
        return parse(name, "PLAYGROUND_TARGET=")
    return parse("cpu" if gpu_problem() else "cuda")


def current_target() -> str:
    """The name of the target that launches go to, unless their kernel has its own."""
    return current().name


@contextmanager
def assume(target: Target) -> Iterator[None]:
    """Make `target` current in this thread alone, even if it can only be compiled for."""
    token = _assumed.set(target)
    try:
        yield
    finally:
        _assumed.reset(token)


class use:
    """Send launches to `target` from now on, or in a `with` statement until its end.

    None goes back to the default.
    """

    def __init__(self, target: str | None) -> None:
        global _chosen
        wanted = None if target is None else parse(target)
        if wanted:
            wanted.require_runnable()
        self._before, _chosen = _chosen, wanted

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        global _chosen
        _chosen = self._before

    def __repr__(self) -> str:
        return f"Kernels now run on {current().name}."
