"""The explorer: a widget whose browser half is extensions/explorer, with static HTML beside it."""

from __future__ import annotations

import gzip
import json

import anywidget
import traitlets

from playground import assets
from playground.display import Bundle
from playground.notebook import lifetimes, static
from playground.notebook.pipelines import find_step, pipelines_of
from playground.notebook.session import Json, Session
from playground.runtime.recordings import Explorable

# The version of the document, which is the data that the browser draws from. A widget's saved state
# includes the JavaScript that reads its document, so a saved explorer opens whatever its version.
FORMAT = 2
# The MIME type by which our JupyterLab extension recognises an explorer's output.
MARKER = "application/vnd.kernel-playground.explorer+json"
_PLAIN_CHARACTERS = 2_000


def _packed(data: object) -> bytes:
    return gzip.compress(json.dumps(data).encode(), compresslevel=1, mtime=0)


class Explorer(anywidget.AnyWidget):
    """Reading the stages needs no running kernel. Compiling something new asks the `session`."""

    # Given a path instead of text, anywidget 0.11 watches it for each widget, and never frees one.
    _esm = (assets.folder("extensions") / "built" / "explorer.js").read_text("utf-8")

    # Gzipped JSON. Neighbouring stages are much alike, and a saved notebook may hold this state.
    document = traitlets.Bytes().tag(sync=True)

    def serve(self, session: Session) -> None:
        def reply(widget: Explorer, question: Json, buffers: object) -> None:
            widget.send({"number": question["number"]}, [_packed(session.answer(question))])

        self.on_msg(reply)


def bundle_for(shown: Explorable, show: str | None, cell: str | None, banner: str = "") -> Bundle:
    """An explorer that opens at the stage `show`, and lives until the cell with that id is run."""
    pipelines = pipelines_of(shown, with_sass=show == "sass")
    tab, index = chosen = find_step(pipelines, show)
    session = Session(pipelines)
    document = {"format": FORMAT, "name": shown.name, "chosen": chosen, "banner": banner}
    widget = Explorer(document=_packed(document | session.opening))
    widget.serve(session)
    bundle = widget._repr_mimebundle_()
    assert bundle is not None
    data, metadata = bundle
    data[MARKER] = {"format": FORMAT}
    data["text/html"] = static.as_html(shown.name, pipelines, chosen, banner)
    listing = show and static.excerpt(pipelines[tab].lines_at(index), _PLAIN_CHARACTERS)
    data["text/plain"] = banner or listing or repr(shown)

    def release() -> None:
        widget.layout.close()
        widget.close()
        # IPython's output history holds this very dictionary for the rest of the session.
        data.clear()

    lifetimes.hold(release, cell, shown.name)
    return data, metadata


def mimebundle(shown: Explorable, show: str | None = None, banner: str = "") -> Bundle:
    """An explorer that belongs to the cell that is running now."""
    return bundle_for(shown, show, lifetimes.running_cell(), banner)
