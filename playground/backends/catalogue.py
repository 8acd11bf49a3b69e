"""Every pass that can be asked for by name: ours, on any target, and MLIR's."""

from __future__ import annotations

import contextlib
import dataclasses
import difflib
import functools
import importlib
import sys
from collections.abc import Collection, Iterator
from typing import Any

from playground.backends.cpu import gangs
from playground.backends.nvidia.chips import CHIPS, DEFAULT_CHIP
from playground.backends.nvidia.tiles.machine import Machine, Rows
from playground.ir.pass_manager import Pass, Refusal, Upstream
from playground.passes import by_name


def _subclasses(kind: type[Pass]) -> Iterator[type[Pass]]:
    for each in kind.__subclasses__():
        yield each
        yield from _subclasses(each)


def _usual_settings() -> dict[str, Any]:
    """What a pass is given when no kernel or launch is there to say, by the name of its field."""
    chip, aligned = CHIPS[DEFAULT_CHIP], (int(Rows.BEST),) * 64
    return {
        "chip": chip,
        "machine": Machine(chip, None, 3, aligned, False, True),
        "gang": gangs.choose("", None),
        "shape": gangs.choose("", None),
        "unit": gangs.vector_unit(),
        "lanes": gangs.vector_unit().lanes,
        "overlapping": False,
    }


@functools.cache
def ours() -> dict[str, Pass]:
    for backend in ("cpu", "nvidia", "sim"):
        importlib.import_module(f"playground.backends.{backend}.codegen")
    found: dict[str, Pass] = {}
    for name, module in list(sys.modules.items()):
        if name.startswith(("playground.passes", "playground.backends")):
            found |= {v.name: v for v in vars(module).values() if isinstance(v, Upstream)}
    settings = _usual_settings()
    for kind in _subclasses(Pass):
        if dataclasses.is_dataclass(kind) and isinstance(getattr(kind, "name", None), str):
            known = {
                f.name: settings[f.name] for f in dataclasses.fields(kind) if f.name in settings
            }
            with contextlib.suppress(TypeError):  # It needs what only a pipeline can give it.
                found[kind.name] = kind(**known)
    return found


def suggestion(name: str, known: Collection[str], cutoff: float = 0.5) -> str:
    nearest = difflib.get_close_matches(name, known, 1, cutoff)
    return "".join(f"; did you mean `{each}`?" for each in nearest)


def find(text: str) -> Pass:
    """Where a name is both MLIR's and ours, it means MLIR's."""
    if by_name.exists(text):
        return by_name.Registered(text)
    if text in ours():
        return ours()[text]
    known = [*ours(), *by_name.summaries()]
    raise Refusal(
        f"`{text}` is not a pass{suggestion(by_name.head_of(text), known)}",
        "name one of MLIR's passes, or one that the explorer shows; `%%mlir --help` lists them",
    )
