"""The Python half of one explorer, which answers when the browser wants something done."""

from __future__ import annotations

import keyword
import linecache
import time
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from IPython.core.interactiveshell import InteractiveShell

from playground import assets
from playground.backends.nvidia.chips import CHIPS
from playground.errors import CompileError, Error
from playground.notebook.pipelines import Pipeline, Recompilable, attempt, pipeline_of, sass_step
from playground.notebook.trial import Trial, runnable_kernel
from playground.runtime import worker
from playground.runtime.compiled import Compiled
from playground.runtime.kernel import Kernel
from playground.runtime.recordings import Explorable

Json = dict[str, object]
_VERSIONS_KEPT, _NAMES_KEPT = 5, 32
# The browser asks again and again for a run's report, so that cells and Stop get their turn.
_WAIT_SECONDS = 0.3


class _Version(NamedTuple):
    label: str  # The time at which it was made, which no other version of the kernel has.
    shown: Recompilable


_versions: dict[str, list[_Version]] = {}


def _new_label(earlier: Sequence[_Version]) -> str:
    """The time, with a number after it if this second has already had a version."""
    now = time.strftime("%H:%M:%S")
    if not earlier or not earlier[0].label.startswith(now):
        return now
    number = earlier[0].label.partition("#")[2] or "1"
    return f"{now} #{int(number) + 1}"


def _earlier_versions(shown: Recompilable) -> list[_Version]:
    """Returns the earlier kernels of the same name, newest first, and remembers this one."""

    def identity(each: Explorable) -> object:
        texts = (stage.text for stage in each.stages if stage.language == "mlir")
        return next(texts, ""), getattr(each, "plan", None)

    earlier = _versions.pop(shown.name, [])
    others = [old for old in earlier if identity(old.shown) != identity(shown)]
    _versions[shown.name] = [_Version(_new_label(earlier), shown), *others][:_VERSIONS_KEPT]
    if len(_versions) > _NAMES_KEPT:
        del _versions[next(iter(_versions))]
    return others


@dataclass(frozen=True)
class _Tab:
    """A pipeline that was sent to the browser, and how the user came to it."""

    shown: Explorable
    base: Explorable  # What a skip or an edit starts from: the last compile that worked.
    original: Explorable  # The same kernel before any skip or edit.
    generation: int
    version: str = ""  # The label of an earlier version.
    edit: int = 0  # Edits are numbered from 1.
    skipped: frozenset[str] | None = None  # None until a pass is switched.

    @property
    def is_changed(self) -> bool:
        return self.edit > 0 or self.skipped is not None

    @property
    def suffix(self) -> str:
        """What follows the target in the tab's title."""
        parts = [f"of {self.version}"] if self.version else []
        if self.edit:
            parts.append("edited" if self.edit == 1 else f"edited ({self.edit})")
        if self.skipped:
            parts.append(f"without {', '.join(sorted(self.skipped))}")
        elif self.skipped is not None and not self.edit:
            parts.append("with every pass")
        return ", ".join(parts)


class Session:
    """Keeps each pipeline that was sent to the browser, whose questions name it by its `id`."""

    def __init__(self, pipelines: Sequence[Pipeline]) -> None:
        self._tabs: list[_Tab] = []
        self._changed: dict[int, Json] = {}  # The tabs with a skip or an edit, by id.
        self._trials: dict[int, Trial] = {}  # By tab, since two views may each be running one.
        self._generation = 0  # It goes up each time that a launch changes the code to show.
        self.show(pipelines)

    def show(self, pipelines: Sequence[Pipeline]) -> None:
        """Start again from these pipelines. The tabs that the user has changed stay."""
        self._generation += 1
        self.first = first = pipelines[0].shown
        self._versions = _earlier_versions(first) if isinstance(first, Recompilable) else []
        self._opening = [self._hold_plain(each) for each in pipelines]

    def contents(self) -> Json:
        """What a view starts with, as it does when the page is loaded again."""
        return {
            "generation": self._generation,
            "pipelines": [*self._opening, *self._changed.values()],
            "targets": ["cpu", "sim", *CHIPS] if isinstance(self.first, Recompilable) else [],
            "versions": [each.label for each in self._versions],
        }

    def _hold(self, pipeline: Pipeline, tab: _Tab) -> Json:
        """`tab` has all but what is shown. Its base stays if the pipeline has failed."""
        shown, number = pipeline.shown, len(self._tabs)
        tab = replace(tab, shown=shown, base=tab.base if pipeline.problem else shown)
        self._tabs.append(tab)
        described = pipeline.to_json() | {
            "id": number,
            "target": shown.target,
            "generation": tab.generation,
            "version": tab.version,
            "suffix": tab.suffix,
            "isChanged": tab.is_changed,
            "canChange": isinstance(tab.base, Compiled),
        }
        if tab.is_changed:
            self._changed[number] = described
        return described

    def _hold_plain(self, pipeline: Pipeline, version: str = "") -> Json:
        shown = pipeline.shown
        return self._hold(pipeline, _Tab(shown, shown, shown, self._generation, version))

    def _for_target(self, shown: Recompilable, target: str, version: str = "") -> Json:
        compiled = attempt(lambda: shown.for_target(target), shown, target)
        return self._hold_plain(pipeline_of(compiled), version)

    def answer(self, question: Json) -> Json:
        """Every question gets an answer, or else the browser would wait for ever."""
        try:
            with worker.muted():
                return self._answer(question)
        except Error as error:
            return {"error": str(error)}
        except KeyboardInterrupt:
            self.stop_trials()
            return {"error": "Interrupted."}
        except Exception as error:
            return {"error": f"Python could not do this: {error!r}"}

    def _answer(self, question: Json) -> Json:
        number = question.get("pipeline", 0)
        assert isinstance(number, int)
        tab = self._tabs[number]
        match question:
            case {"ask": "ping"}:
                return {}
            case {"ask": "target", "target": str(target)} if isinstance(self.first, Recompilable):
                return self._for_target(self.first, target)
            case {"ask": "version", "version": str(label), "target": str(target)}:
                for version in self._versions:
                    if version.label == label:
                        return self._for_target(version.shown, target, label)
                raise Error(f"the version of {label} is no longer kept")
            case {"ask": "switch", "name": str(name), "replaces": None | int() as replaced}:
                made = self._switch(tab, name)
                if replaced is not None:
                    self._changed.pop(replaced, None)
                return made
            case {"ask": "edit", "stage": str(name), "text": str(text)}:
                return self._edit(tab, name, text)
            case {"ask": "run"}:
                self._stop_trial(number)
                self._trials[number] = Trial(_compiled(tab.original), _compiled(tab.shown))
                return {}
            case {"ask": "report"}:
                if number not in self._trials:
                    return {"error": "Stopped."}
                return {"report": self._trials[number].wait(_WAIT_SECONDS)}
            case {"ask": "stop"}:
                self._stop_trial(number)
                return {}
            case {"ask": "define", "name": str(name)}:
                return _define(name, runnable_kernel(_compiled(tab.shown)))
            case {"ask": "sass"}:
                return sass_step(tab.shown)._asdict()
            case {"ask": "source", "stage": str(name)}:
                return _source(next(each.source for each in tab.shown.stages if each.name == name))
        raise Error("this explorer is from another version of Kernel Playground", "run the cell")

    def _switch(self, tab: _Tab, name: str) -> Json:
        base = _compiled(tab.base)
        before = frozenset(base.plan.skip) if tab.skipped is None else tab.skipped
        skipped = before ^ {name}
        compiled = attempt(lambda: base.skipping(list(skipped)), base, base.target)
        return self._hold(pipeline_of(compiled), replace(tab, skipped=skipped))

    def _edit(self, tab: _Tab, stage: str, text: str) -> Json:
        edited = replace(tab, edit=1 + max(each.edit for each in self._tabs))
        try:
            return self._hold(pipeline_of(_compiled(tab.base).edit(stage, text)), edited)
        except CompileError as error:
            if error.attempt and not error.attempt.stages[-1].name.startswith("edit"):
                return self._hold(pipeline_of(error.attempt), edited)
            # The text itself is at fault, so the editor stays open on that line.
            typed = [quote.line for quote in error.quotes if not quote.filename]
            return {"error": error.message, "line": next(iter(typed), None)}

    def _stop_trial(self, number: int) -> None:
        if trial := self._trials.pop(number, None):
            trial.stop()

    def stop_trials(self) -> None:
        for number in list(self._trials):
            self._stop_trial(number)


def _compiled(shown: Explorable) -> Compiled:
    if not isinstance(shown, Compiled):
        raise Error("this tab has no compiled kernel", "choose a tab that compiles")
    return shown


_defined: weakref.WeakSet[Kernel] = weakref.WeakSet()


def _define(name: str, kernel: Kernel) -> Json:
    """Put a kernel in a variable of the notebook. Only one that was put there so is replaced."""
    namespace = InteractiveShell.instance().user_ns
    if not name.isidentifier() or keyword.iskeyword(name):
        raise Error(f"`{name}` cannot be the name of a variable", "use letters, digits and _")
    if name in namespace and not any(namespace[name] is each for each in _defined):
        raise Error(f"the notebook already has a variable `{name}`", "choose another name")
    namespace[name] = kernel
    _defined.add(kernel)
    launch = name + kernel.launch_example.removeprefix(kernel.__name__)
    return {
        "example": f"{launch}({', '.join(kernel.definition.names)})",
        "target": kernel.current_target().name,
    }


def _source(place: str) -> Json:
    """The text of a stage's source, given as "file:line". The browser can read no other file."""
    name, _, line = place.rpartition(":")
    ours = name.startswith("playground/")
    lines = linecache.getlines(str(Path(assets.PACKAGE.parent, name)) if ours else name)
    if not lines:
        raise Error(f"the source of this pass, {name}, is no longer there")
    return {"lines": [each.rstrip("\n") for each in lines], "line": int(line)}
