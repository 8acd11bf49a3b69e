"""The explorer: a widget whose browser half is extensions/explorer, with static HTML beside it."""

from __future__ import annotations

import gzip
import json
from collections.abc import Sequence
from typing import Any

import anywidget
import traitlets

from playground import assets
from playground.notebook import lifetimes, static
from playground.notebook.pipelines import Pipeline, find_step, pipelines_of
from playground.runtime.compiled import Compiled

Bundle = tuple[dict[str, Any], dict[str, Any]]

_BROWSER_CODE = assets.folder("extensions") / "explorer"


class Explorer(anywidget.AnyWidget):
    """All the work of showing a stage is done in the browser, so it needs no running kernel."""

    # Text, because given a path anywidget 0.11 watches it for each widget, and so never frees one.
    _esm = (_BROWSER_CODE / "explorer.js").read_text("utf-8")
    _css = (_BROWSER_CODE / "explorer.css").read_text("utf-8")

    # Gzipped JSON. Neighbouring stages are much alike, and a saved notebook may hold this state.
    document = traitlets.Bytes().tag(sync=True)


def _document(compiled: Compiled, pipelines: Sequence[Pipeline], chosen: tuple[int, int]) -> bytes:
    document = {
        "name": compiled.name,
        "chosen": chosen,
        "functions": [
            {"label": label, "firstLine": text.first_line, "lines": text.lines}
            for label, text in compiled.sources.functions.items()
        ],
        "pipelines": [
            each._asdict() | {"steps": [step._asdict() for step in each.steps]}
            for each in pipelines
        ],
    }
    return gzip.compress(json.dumps(document).encode(), compresslevel=1, mtime=0)


def bundle_for(compiled: Compiled, show: str | None, cell_id: str | None) -> Bundle:
    """An explorer that opens at the stage `show`, and lives until its cell runs again."""
    pipelines = pipelines_of(compiled)
    tab, index = chosen = find_step(pipelines, show)
    widget = Explorer(document=_document(compiled, pipelines, chosen))
    bundle = widget._repr_mimebundle_()
    assert bundle is not None
    data = bundle[0]
    data["text/html"] = static.render(compiled.name, pipelines, chosen)
    data["text/plain"] = "\n".join(pipelines[tab].lines_at(index)) if show else repr(compiled)

    def release() -> None:
        widget.layout.close()
        widget.close()
        # IPython's output history holds this very dictionary for the rest of the session.
        data.clear()

    lifetimes.hold(release, cell_id, compiled.name)
    return bundle


def mimebundle(compiled: Compiled, **options: Any) -> Bundle:
    """`options` are IPython's `include` and `exclude`, which it applies to the result itself."""
    return bundle_for(compiled, None, lifetimes.running_cell())
