"""The explorer: a widget whose browser half is extensions/explorer, with static HTML beside it."""

from __future__ import annotations

import gzip
import json
from collections.abc import Sequence

import anywidget
import traitlets

from playground import assets
from playground.display import Bundle
from playground.notebook import lifetimes, static
from playground.notebook.pipelines import Pipeline, attempt, find_step, pipelines_of
from playground.notebook.session import Json, Session
from playground.runtime.compiled import Compiled
from playground.runtime.recordings import Explorable

# The version of the document, which is the data that the browser draws from. A widget's saved state
# includes the JavaScript that reads its document, so a saved explorer opens whatever its version.
FORMAT = 3
# The MIME type by which our JupyterLab extension recognises an explorer's output.
MARKER = "application/vnd.kernel-playground.explorer+json"
_PLAIN_CHARACTERS = 2_000


def _packed(data: object) -> bytes:
    return gzip.compress(json.dumps(data).encode(), compresslevel=1, mtime=0)


class Explorer(anywidget.AnyWidget):
    """Reading the stages needs no running kernel. Compiling something new asks a `Session`."""

    # Given a path instead of text, anywidget 0.11 watches it for each widget, and never frees one.
    _esm = (assets.folder("extensions") / "built" / "explorer.js").read_text("utf-8")

    # Gzipped JSON. Neighbouring stages are much alike, and a saved notebook may hold this state.
    document = traitlets.Bytes().tag(sync=True)


class Output:
    """An explorer that opens at the stage `show`, and lives until the cell with that id is run."""

    def __init__(
        self, shown: Explorable, show: str | None, cell: str | None, banner: str = ""
    ) -> None:
        self._show, self._banner = show, banner
        pipelines = pipelines_of(shown, with_sass=show == "sass")
        self._session, self._chosen = Session(pipelines), find_step(pipelines, show)
        self._widget = Explorer(document=self._document())
        self._widget.on_msg(self._reply)
        self.bundle = self._bundle(pipelines)
        self.is_released = False
        lifetimes.hold(self._release, cell, shown.name)

    def follow(self, compiled: Compiled) -> bool:
        """Show this code instead, for the explorer's own target. Say whether that is a change."""
        old = self._session.first
        shown = attempt(lambda: compiled.for_target(old.target), compiled, old.target)
        if _texts(shown) == _texts(old):
            return False
        pipelines = pipelines_of(shown, with_sass=self._show == "sass")
        self._session.show(pipelines)
        self._chosen = find_step(pipelines, self._show)
        self._widget.document = self._document()
        self.bundle = self._bundle(pipelines)
        return True

    def _document(self) -> bytes:
        name = self._session.first.name
        heading = {"format": FORMAT, "name": name, "chosen": self._chosen, "banner": self._banner}
        return _packed(heading | self._session.contents())

    def _bundle(self, pipelines: Sequence[Pipeline]) -> Bundle:
        shown, show, banner = self._session.first, self._show, self._banner
        tab, index = chosen = self._chosen
        bundle = self._widget._repr_mimebundle_()
        assert bundle is not None
        data, metadata = bundle
        data[MARKER] = {"format": FORMAT}
        data["text/html"] = static.as_html(shown.name, pipelines, chosen, banner)
        listing = show and static.excerpt(pipelines[tab].lines_at(index), _PLAIN_CHARACTERS)
        data["text/plain"] = banner or listing or repr(shown)
        self._data: dict[str, object] = data
        return data, metadata

    def _reply(self, widget: Explorer, question: Json, buffers: object) -> None:
        answer = self._session.answer(question)
        widget.send({"number": question["number"]}, [_packed(answer)])
        if answer.get("isChanged"):  # So that the new tab is there when the page is loaded again.
            widget.document = self._document()

    def _release(self) -> None:
        self.is_released = True
        self._session.stop_trials()
        self._widget.layout.close()
        self._widget.close()
        del self._widget, self._session  # The kernel may keep this object, for its launches.
        # IPython's output history holds this very dictionary for the rest of the session.
        self._data.clear()


def _texts(shown: Explorable) -> list[str]:
    return [stage.text for stage in shown.stages if stage.language != "sass"]


def mimebundle(shown: Explorable, show: str | None = None, banner: str = "") -> Bundle:
    """An explorer that belongs to the cell that is running now."""
    return Output(shown, show, lifetimes.running_cell(), banner).bundle
