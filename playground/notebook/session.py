"""The kernel's half of one explorer: it answers when the browser wants something compiled."""

from __future__ import annotations

import linecache
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from playground import assets
from playground.backends.nvidia.chips import CHIPS
from playground.errors import CompileError, Error
from playground.notebook.pipelines import Pipeline, attempt_of, pipeline_of, sass_step
from playground.runtime import worker
from playground.runtime.recordings import Explorable

_VERSIONS_KEPT, _NAMES_KEPT = 5, 32


class _Version(NamedTuple):
    made: str
    shown: Explorable


_versions: dict[str, list[_Version]] = {}


def _earlier_versions(shown: Explorable) -> list[_Version]:
    """Those of the same name that were explored before, newest first. `shown` joins them."""

    def identity(each: Explorable) -> Any:
        texts = (stage.text for stage in each.stages if stage.language == "mlir")
        return next(texts, ""), getattr(each, "plan", None)

    if not hasattr(shown, "for_target"):
        return []
    others = [
        old for old in _versions.pop(shown.name, []) if identity(old.shown) != identity(shown)
    ]
    _versions[shown.name] = [_Version(time.strftime("%H:%M:%S"), shown), *others][:_VERSIONS_KEPT]
    if len(_versions) > _NAMES_KEPT:
        del _versions[next(iter(_versions))]
    return others


class Session:
    """The browser names a pipeline by the `id` that it came with."""

    def __init__(self, pipelines: Sequence[Pipeline]) -> None:
        self._first: Any = pipelines[0].shown
        self._versions = _earlier_versions(self._first)
        # For each id: what is shown, and what to change it from. They differ after a failure.
        self._held: list[tuple[Any, Any]] = []
        self.opening = {
            "pipelines": [self._hold(each) for each in pipelines],
            "targets": ["cpu", "sim", *CHIPS] if hasattr(self._first, "for_target") else [],
            "versions": [each.made for each in self._versions],
        }

    def _hold(self, pipeline: Pipeline, parent: Any = None) -> dict[str, Any]:
        shown = pipeline.shown
        base = parent if pipeline.problem else shown
        self._held.append((shown, base))
        return pipeline.to_json() | {
            "id": len(self._held) - 1,
            "target": shown.target,
            "canChange": hasattr(base, "skipping"),
        }

    def _compile(self, make: Callable[[], Any], target: str, parent: Any = None) -> dict[str, Any]:
        try:
            shown = make()
        except CompileError as error:
            shown = attempt_of(error, self._first, target)
        return self._hold(pipeline_of(shown), parent)

    def answer(self, question: dict[str, Any]) -> dict[str, Any]:
        try:
            with worker.muted():
                return self._answer(question)
        except Error as error:
            return {"error": str(error)}
        except KeyboardInterrupt:
            return {"error": "Interrupted."}

    def _answer(self, question: dict[str, Any]) -> dict[str, Any]:
        shown, base = self._held[question.get("pipeline", 0)]
        match question:
            case {"ask": "target", "target": str(target)}:
                return self._compile(lambda: self._first.for_target(target), target)
            case {"ask": "version", "index": int(index), "target": str(target)}:
                old: Any = self._versions[index].shown
                return self._compile(lambda: old.for_target(target), target)
            case {"ask": "skip", "names": list(names)}:
                return self._compile(lambda: base.skipping(names), base.target, base)
            case {"ask": "edit", "stage": str(stage), "text": str(text)}:
                return self._edit(base, stage, text)
            case {"ask": "sass"}:
                return sass_step(shown)._asdict()
            case {"ask": "source", "stage": str(name)}:
                return _source(next(each.source for each in shown.stages if each.name == name))
        raise Error("this explorer is from another version of Kernel Playground", "run the cell")

    def _edit(self, base: Any, stage: str, text: str) -> dict[str, Any]:
        try:
            return self._hold(pipeline_of(base.edit(stage, text)))
        except CompileError as error:
            if error.attempt and not error.attempt.stages[-1].name.startswith("edit"):
                return self._hold(pipeline_of(error.attempt), base)
            # The text itself is at fault, so the editor stays open on that line.
            typed = [quote.line for quote in error.quotes if not quote.filename]
            return {"error": error.message, "line": next(iter(typed), None)}


def _source(place: str) -> dict[str, Any]:
    """The file or cell that a stage names. The browser cannot ask for any other."""
    name, _, line = place.rpartition(":")
    ours = name.startswith("playground/")
    lines = linecache.getlines(str(Path(assets.PACKAGE.parent, name)) if ours else name)
    if not lines:
        raise Error(f"the source of this pass, {name}, is no longer there")
    return {"lines": [each.rstrip("\n") for each in lines], "line": int(line)}
