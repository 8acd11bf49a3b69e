"""The Python half of one explorer, which answers when the browser wants something compiled."""

from __future__ import annotations

import linecache
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from playground import assets
from playground.backends.nvidia.chips import CHIPS
from playground.errors import CompileError, Error
from playground.notebook.pipelines import Pipeline, Recompilable, attempt, pipeline_of, sass_step
from playground.runtime import worker
from playground.runtime.compiled import Compiled
from playground.runtime.recordings import Explorable

Json = dict[str, object]
_VERSIONS_KEPT, _NAMES_KEPT = 5, 32


class _Version(NamedTuple):
    time: str
    shown: Recompilable


_versions: dict[str, list[_Version]] = {}


def _earlier_versions(shown: Recompilable) -> list[_Version]:
    """Returns the earlier kernels of the same name, newest first, and remembers this one."""

    def identity(each: Explorable) -> object:
        texts = (stage.text for stage in each.stages if stage.language == "mlir")
        return next(texts, ""), getattr(each, "plan", None)

    earlier = _versions.pop(shown.name, [])
    others = [old for old in earlier if identity(old.shown) != identity(shown)]
    _versions[shown.name] = [_Version(time.strftime("%H:%M:%S"), shown), *others][:_VERSIONS_KEPT]
    if len(_versions) > _NAMES_KEPT:
        del _versions[next(iter(_versions))]
    return others


class Session:
    """Keeps each pipeline that was sent to the browser, whose questions name it by its `id`."""

    def __init__(self, pipelines: Sequence[Pipeline]) -> None:
        self._first = first = pipelines[0].shown
        self._versions = _earlier_versions(first) if isinstance(first, Recompilable) else []
        # For each id: what is shown, and its base, which is what a skip or an edit starts from.
        # After a failure, the base is the last compile that worked.
        self._held: list[tuple[Explorable, Explorable | None]] = []
        self.opening = {
            "pipelines": [self._hold(each) for each in pipelines],
            "targets": ["cpu", "sim", *CHIPS] if isinstance(first, Recompilable) else [],
            "versions": [each.time for each in self._versions],
        }

    def _hold(self, pipeline: Pipeline, parent: Compiled | None = None) -> Json:
        shown = pipeline.shown
        base = parent if pipeline.problem else shown
        self._held.append((shown, base))
        return pipeline.to_json() | {
            "id": len(self._held) - 1,
            "target": shown.target,
            "canChange": isinstance(base, Compiled),
        }

    def _compile(
        self, make: Callable[[], Explorable], target: str, parent: Compiled | None = None
    ) -> Json:
        return self._hold(pipeline_of(attempt(make, self._first, target)), parent)

    def answer(self, question: Json) -> Json:
        try:
            with worker.muted():
                return self._answer(question)
        except Error as error:
            return {"error": str(error)}
        except KeyboardInterrupt:
            return {"error": "Interrupted."}

    def _answer(self, question: Json) -> Json:
        first, number = self._first, question.get("pipeline")
        shown, base = self._held[number if isinstance(number, int) else 0]
        match question:
            case {"ask": "target", "target": str(target)} if isinstance(first, Recompilable):
                return self._compile(lambda: first.for_target(target), target)
            case {"ask": "version", "index": int(index), "target": str(target)}:
                return self._compile(lambda: self._versions[index].shown.for_target(target), target)
            case {"ask": "skip", "names": list(names)} if isinstance(base, Compiled):
                return self._compile(lambda: base.skipping(names), base.target, base)
            case {"ask": "edit", "stage": str(name), "text": str(text)} if isinstance(
                base, Compiled
            ):
                return self._edit(base, name, text)
            case {"ask": "sass"}:
                return sass_step(shown)._asdict()
            case {"ask": "source", "stage": str(name)}:
                return _source(next(each.source for each in shown.stages if each.name == name))
        raise Error("this explorer is from another version of Kernel Playground", "run the cell")

    def _edit(self, base: Compiled, stage: str, text: str) -> Json:
        try:
            return self._hold(pipeline_of(base.edit(stage, text)))
        except CompileError as error:
            if error.attempt and not error.attempt.stages[-1].name.startswith("edit"):
                return self._hold(pipeline_of(error.attempt), base)
            # The text itself is at fault, so the editor stays open on that line.
            typed = [quote.line for quote in error.quotes if not quote.filename]
            return {"error": error.message, "line": next(iter(typed), None)}


def _source(place: str) -> Json:
    """The text of a stage's source, given as "file:line". The browser can read no other file."""
    name, _, line = place.rpartition(":")
    ours = name.startswith("playground/")
    lines = linecache.getlines(str(Path(assets.PACKAGE.parent, name)) if ours else name)
    if not lines:
        raise Error(f"the source of this pass, {name}, is no longer there")
    return {"lines": [each.rstrip("\n") for each in lines], "line": int(line)}
