"""A graph as MLIR: a function on tensors, whose types carry the names of their sizes."""

from __future__ import annotations

import functools
import re
from collections import ChainMap
from collections.abc import Callable, MutableMapping, Sequence

from mlir import ir
from mlir.dialects import func, scf

from playground.fusion.graph.nodes import CONSTANT, Extent, Graph, Node, Value
from playground.fusion.passes.groups import Group
from playground.fusion.tracing import attributes
from playground.fusion.tracing.facades import Facade
from playground.ir.context import new_context, print_module
from playground.ir.locations import location_of
from playground.passes.expand_facades import MARK
from playground.sources import Span

Known = MutableMapping[Value, ir.Value]
# In the text that passes get, this numbers the ops that stand for a Python object.
PAYLOAD = "pg.id"


def location_of_spans(spans: Sequence[Span], otherwise: ir.Location) -> ir.Location:
    located = functools.reduce(lambda caller, span: location_of(span, caller), spans[::-1], None)
    return located or otherwise


def print_graph(graph: Graph, for_passes: bool = False) -> str:
    def body(known: Known) -> None:
        for number, node in enumerate(graph.nodes):
            op = _emit(node, known)
            if for_passes and node.payload is not None:
                op.attributes[PAYLOAD] = attributes.to_mlir({"": number})[""]

    return _print(graph, body)


def print_steps(graph: Graph, steps: Sequence[Group | Node]) -> str:
    """Each kernel is a region, and what it yields is what it stores."""

    def body(known: Known) -> None:
        for step in steps:
            if isinstance(step, Node):
                _emit(step, known)
                continue
            facts = {"pg.kernel": step.kind, "pg.why_separate": step.reasons or None}
            op = ir.Operation.create(
                "scf.execute_region",
                list(map(_type, step.stored)),
                attributes=attributes.to_mlir(facts),
                regions=1,
                loc=_location(step.root),
            )
            inner: Known = ChainMap({}, known)
            with ir.InsertionPoint(op.regions[0].blocks.append()):
                for node in step.nodes:
                    _emit(node, inner)
                scf.yield_([inner[each] for each in step.stored])
            known.update(zip(step.stored, op.results, strict=True))

    return _print(graph, body)


def _print(graph: Graph, body: Callable[[Known], None]) -> str:
    with new_context(), ir.Location.unknown():
        module = ir.Module.create()
        inputs, outputs = (list(map(_type, each)) for each in (graph.inputs, graph.outputs))
        function = func.FuncOp(graph.name, (inputs, outputs), ip=ir.InsertionPoint(module.body))
        names = [ir.Location.name(each.name) for each in graph.inputs]
        with ir.InsertionPoint(entry := function.add_entry_block(names)):
            known: Known = dict(zip(graph.inputs, entry.arguments, strict=True))
            body(known)
            func.return_([_value(each, known) for each in graph.outputs])
        module.operation.verify()
        return print_module(module)


def _type(value: Value) -> ir.Type:
    """A Python number is a bare f64 or i64."""
    element, dynamic = attributes.element_type(value.dtype), ir.ShapedType.get_dynamic_size()
    if value.weak:
        return element
    sizes = [size if isinstance(size, int) else dynamic for size in value.shape]
    names = [size if isinstance(size, int) else size_text(size) for size in value.shape]
    encoding = attributes.to_mlir({"": names})[""] if dynamic in sizes else None
    return ir.RankedTensorType.get(sizes, element, encoding)


def size_text(size: Extent) -> str:
    """A size that the user did not name is "x.0" here, for `x.shape[0]`, to keep lines short."""
    return re.sub(r"\.shape\[(\d)\]", r".\1", str(size))


def _location(node: Node) -> ir.Location:
    place = location_of_spans(node.spans, ir.Location.unknown())
    return ir.Location.name(node.result.name, place) if node.results and node.result.name else place


def _value(value: Value, known: Known) -> ir.Value:
    """Numbers and transpositions belong to no step, so each is written where it is needed."""
    if value not in known and value.node:
        _emit(value.node, known)
    return known[value]


def _emit(node: Node, known: Known) -> ir.Operation:
    operands = [_value(each, known) for each in node.inputs]
    attrs = attributes.to_mlir(node.attrs)
    if isinstance(node.payload, Facade):
        attrs[MARK] = ir.UnitAttr.get()
    plain = node.op == CONSTANT and attrs["value"].type == _type(node.result)
    op = ir.Operation.create(
        "arith.constant" if plain else node.op,
        list(map(_type, node.results)),
        operands,
        attrs if node.op[:3] == "pg." or MARK in attrs else _parsed(node.payload),
        loc=_location(node),
    )
    known.update(zip(node.results, op.results, strict=True))
    return op


def _parsed(texts: dict[str, str]) -> dict[str, ir.Attribute]:
    return {name: ir.Attribute.parse(text) for name, text in texts.items()}
