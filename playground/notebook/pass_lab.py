"""`%%mlir`, which runs passes on the IR in a cell, and `%ir`, which reopens an explorer."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable, Mapping
from typing import Any, TypeGuard

from IPython.display import display

from playground.backends import catalogue
from playground.errors import CompileError
from playground.fusion.fused import Fused
from playground.ir.pass_manager import Stage
from playground.notebook import explorer
from playground.notebook.pipelines import compile_declared, require_step, step_names
from playground.passes import by_name, user
from playground.runtime import builds
from playground.runtime.kernel import Kernel
from playground.runtime.ptx_kernel import PtxKernel
from playground.runtime.recordings import Explorable, Recording

# A word, with its options in braces or its nested passes in brackets, which may hold spaces.
_WORD = re.compile(r"(?:[^\s,{(]|\{[^}]*\}?|\((?:[^()]|\([^()]*\))*\)?)+")
_ABOUT_INPUT = "The cell's IR, as MLIR prints it back. The first pass starts from this."


def help_text() -> str:
    def listed(names: Iterable[str]) -> str:
        return textwrap.fill(" ".join(sorted(names)), 100, break_on_hyphens=False)

    return (
        "usage: %%mlir PASS PASS...\n\n"
        "Runs passes on the MLIR in the cell. Each is one of ours, one of MLIR's with any options\n"
        "in braces, or the name of a variable that holds a pg.Pass.\n\n"
        f"Ours:\n{listed(catalogue.ours())}\n\nMLIR's:\n{listed(by_name.summaries())}\n"
    )


def _is_pass(value: Any) -> TypeGuard[user.Pass | type[user.Pass]]:
    # `isinstance` would read `__class__`, which runs code in a proxy object such as a lazy module.
    return issubclass(value if issubclass(type(value), type) else type(value), user.Pass)


def stage_names(namespace: Mapping[str, object]) -> list[str]:
    """The names of the stages that the user's own passes would make."""
    return [user.name_of(value) for value in list(namespace.values()) if _is_pass(value)]


def run_mlir(line: str, text: str, namespace: Mapping[str, object]) -> None:
    """`text` has a blank line for each line above the IR, so that line numbers are the cell's."""
    own = {name: value for name, value in namespace.items() if _is_pass(value)}
    words = [word.removeprefix("--") for word in _WORD.findall(line.partition(" #")[0])]
    passes = [own.get(word, word) for word in words]
    sources = builds.typed_sources("%%mlir", text.rstrip(), "<cell>")
    try:
        (parsed,) = builds.run_on_text(text, [], sources, "%%mlir")
        stages = [Stage("input", "mlir", parsed.text, 0.0, _ABOUT_INPUT)]
        if passes:
            stages += builds.run_on_text(text, passes, sources, "%%mlir", stages)
    except CompileError as error:
        unknown = re.fullmatch(r"`(\w+)` is not a pass(?:;.*)?", error.message)
        if unknown and (nearest := catalogue.suggestion(unknown[1], own, cutoff=0.75)):
            error.message = f"`{unknown[1]}` is not a pass{nearest}"
        raise
    _show(Recording("%%mlir", "", sources, stages), stages[-1].name)


def reopen(line: str, namespace: Mapping[str, object]) -> None:
    """Runs `%ir KERNEL [STAGE]`."""
    words = line.partition("#")[0].split()
    if len(words) not in (1, 2):
        raise CompileError("%ir takes a kernel, then perhaps a stage", "write %ir KERNEL [STAGE]")
    shown, stage = _explorable(words[0], namespace), None
    if len(words) == 2:
        stage = words[1]
        require_step(stage, step_names(shown))
    _show(shown, stage)


def _is_explorable(value: object) -> TypeGuard[Explorable]:
    return all(hasattr(value, each) for each in ("name", "target", "sources", "stages"))


def _explorable(name: str, namespace: Mapping[str, object]) -> Explorable:
    head, *attributes = name.split(".")
    value = namespace.get(head)
    for attribute in attributes:
        value = getattr(value, attribute, None)
    if _is_explorable(value):
        return value
    if isinstance(value, Fused):
        raise CompileError(
            f"`{name}` is a fused function, which compiles for its arguments",
            f"show {name}.compile(...), or give %ir the name of its result",
        )
    if isinstance(value, PtxKernel):
        raise CompileError(
            f"`{name}` was made from PTX, so it went through no passes, and has no stages to show",
            "name a kernel that was written in Python",
        )
    if not isinstance(value, Kernel):
        kernels = [key for key, each in namespace.items() if isinstance(each, Kernel)]
        raise CompileError(
            f"`{name}` is not a kernel{catalogue.suggestion(name, kernels)}",
            "name a kernel, or the result of k.compile(...)",
        )
    if compiled := value.last_compiled():
        return compiled
    if value.definition.declared_arguments() is None:
        raise CompileError(
            f"{name} takes its types from its arguments, and has not been given any yet",
            f"launch it once, or show {name}.compile(...)",
        )
    return compile_declared(value)


def _show(shown: Explorable, stage: str | None) -> None:
    data, metadata = explorer.mimebundle(shown, stage)
    display(data, metadata=metadata, raw=True)
