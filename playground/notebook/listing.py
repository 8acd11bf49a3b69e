"""A stage's text as a reader wants it: no debug information, and each line tied to its Python."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple

from playground.passes.base import Language, Stage


class Listing(NamedTuple):
    """For each line, `origins` has the Python it came from as "label:line", or an empty string."""

    lines: list[str]
    origins: list[str]


_STRING = r'"(?:[^"\\]|\\.)*"'
_MLIR_ALIAS = re.compile(r"#(loc\d*) = (.*)")
_MLIR_PLACE = re.compile(rf'"([^"]*)":(\d+):|#(loc\d*)\b|{_STRING}')
# The location of an argument is written in place, with at most two levels of brackets inside.
_PLAIN = rf'{_STRING}|[^()"]'
_MLIR_INLINE = re.compile(rf" loc\((?:{_PLAIN}|\((?:{_PLAIN}|\((?:{_PLAIN})*\))*\))*\)")


def _mlir(lines: list[str]) -> Listing:
    aliases = {m[1]: m[2] for line in lines if line[:1] == "#" and (m := _MLIR_ALIAS.match(line))}
    resolved: dict[str, str] = {}

    def origin(alias: str) -> str:
        """The first place named, which in a chain of calls is the innermost."""
        if alias not in resolved:
            resolved[alias] = ""
            for label, line, inner in _MLIR_PLACE.findall(aliases.get(alias, "")):
                if found := f"{label}:{line}" if line else inner and origin(inner):
                    resolved[alias] = found
                    break
        return resolved[alias]

    result = Listing([], [])
    for line in lines:
        if not line or line.startswith(("#loc", "#di_")):
            continue
        code, marker, alias = line.rpartition(" loc(#")
        if not marker or not alias[:-1].isalnum():
            code, alias = line, ""
        result.lines.append(_MLIR_INLINE.sub("", code) if " loc(" in code else code)
        result.origins.append(origin(alias[:-1]))
    return result


_LLVM_NODE = re.compile(r"!(\d+) = (?:distinct )?!DI(.*)")
_LLVM_FIELD = re.compile(r'\b(line|scope|file|filename): [!"]?([^,")]*)')
_LLVM_USE = re.compile(r",? !dbg !(\d+)")
_LLVM_NOISE = ("!", "; ModuleID", "source_filename", "; Function Attrs")


def _llvm(lines: list[str]) -> Listing:
    nodes = {
        match[1]: dict(_LLVM_FIELD.findall(match[2]))
        for line in lines
        if line[:1] == "!" and (match := _LLVM_NODE.match(line))
    }

    def origin(number: str) -> str:
        place = nodes.get(number, {})
        scope = nodes.get(place.get("scope", ""), {})
        label = nodes.get(scope.get("file", ""), {}).get("filename")
        return f"{label}:{place.get('line', 0)}" if label else ""

    result = Listing([], [])
    for line in lines:
        if not line.startswith(_LLVM_NOISE):
            use = _LLVM_USE.search(line)
            result.lines.append(line.replace(use[0], "") if use else line)
            result.origins.append(origin(use[1]) if use else "")
    return result


_PTX_FILE = re.compile(r'\s*\.file\s+(\d+) "([^"]*)"')
_PTX_PLACE = re.compile(r"\s*\.loc\s+(\d+) (\d+)")
_PTX_NOISE = re.compile(r"\s*\.(file|section\s+\.debug)|\$L__(func_begin|func_end|tmp)\d+:")


def _ptx(lines: list[str]) -> Listing:
    labels = {match[1]: match[2] for match in map(_PTX_FILE.match, lines) if match}
    result, origin = Listing([], []), ""
    for line in lines:
        if place := _PTX_PLACE.match(line):
            origin = f"{labels.get(place[1])}:{place[2]}"
        elif not _PTX_NOISE.match(line):
            origin = "" if line == "}" else origin
            result.lines.append(line)
            result.origins.append(origin if line[:1].isspace() else "")
    return result


_ASM_PLACE = re.compile(r"\s*; (\S+:\d+)$")


def _assembly(lines: list[str]) -> Listing:
    result, origin = Listing([], []), ""
    for line in lines:
        if place := _ASM_PLACE.match(line):
            origin = place[1]
        else:
            result.lines.append(line)
            result.origins.append(origin if line[:1].isspace() else "")
    return result


def _python(lines: list[str]) -> Listing:
    return Listing(lines, [""] * len(lines))


_READERS: dict[Language, Callable[[list[str]], Listing]] = {
    "python": _python,
    "mlir": _mlir,
    "llvm": _llvm,
    "ptx": _ptx,
    "sass": _assembly,
    "asm": _assembly,
}


def listing_of(stage: Stage) -> Listing:
    listing = _READERS[stage.language](stage.text.split("\n"))
    while listing.lines and not listing.lines[-1].strip():
        del listing.lines[-1], listing.origins[-1]
    return listing
