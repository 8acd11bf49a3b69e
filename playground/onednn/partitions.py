"""Reads the lines of oneDNN's graph interface, from their engine on.

partition   engine,id,kind,ops,formats,tensors,fpm:mode,[scratchpad:bytes,][impl,]backend,time
one op      engine,Kind(name),id,[attrs:{...},]inputs:{...},outputs:{...},time

The second is for an op of a partition that the backend runs itself, with no primitive.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from playground.onednn.entry import PARTITION_FIELDS
from playground.onednn.fields import Damage

_TENSOR_SIZES = re.compile(r"\bin\d+_\w+:\d+:\w+:\w+:([-\dx]+)", re.ASCII)
_INPUT_SIZES = re.compile(r"(?:^|;)\w+:\d+:\w+:\w+:([-\dx]+)", re.ASCII)
_OP = re.compile(
    r"(?P<engine>[^,]*),(?P<kind>\w+)\((?P<name>[^{]*)\),(?P<id>\d+),"
    r"(?:attrs:\{(?P<attrs>[^}]*)\},)?inputs:\{(?P<inputs>[^}]*)\},outputs:\{(?P<outputs>[^}]*)\}"
    r"(?P<ending>(?:,.*)?)"
)
_NAMED_FIELD = re.compile(r"[\w-]+:(?!:)")


class GraphLine(NamedTuple):
    """`ending` has the time, and the fields that we do not know."""

    engine: str
    kind: str
    impl: str
    aux: dict[str, str]
    shapes: str
    ending: list[str]


def parse_graph_line(text: str) -> GraphLine:
    if op := _OP.fullmatch(text):
        aux = {key: op[key] or "" for key in ("name", "id", "attrs", "inputs", "outputs")}
        shapes = ":".join(_INPUT_SIZES.findall(op["inputs"]))
        return GraphLine(op["engine"], op["kind"], "", aux, shapes, op["ending"].split(",")[1:])
    return _partition(text)


def _partition(text: str) -> GraphLine:
    start, _, end = text.partition(",fpm:")
    before, (fpm, *after) = start.split(","), end.split(",")
    backends = [k for k, value in enumerate(after) if value.strip().endswith("backend")]
    if len(before) < 6 or not backends:
        raise Damage("it lacks the fields of a graph partition")
    # The program names the ops, and may put commas in their names.
    engine, id_, kind, *ops, formats, tensors = before
    backend = after[backends[0]]
    values = id_, ",".join(ops), formats, tensors, fpm, backend
    aux = dict(zip(PARTITION_FIELDS, (value.strip() for value in values), strict=True))
    aux["formats"] = formats  # It ends with a space, as oneDNN prints it.
    impl, unknown = "", []  # Early releases name no implementation.
    for value in after[: backends[0]]:
        if value.startswith("scratchpad:"):
            aux["scratchpad"] = value.removeprefix("scratchpad:")
        elif impl or _NAMED_FIELD.match(value) or value.isdigit():
            unknown.append(value)
        else:
            impl = value
    shapes = ":".join(_TENSOR_SIZES.findall(tensors))
    return GraphLine(engine, kind, impl, aux, shapes, [*after[backends[0] + 1 :], *unknown])
