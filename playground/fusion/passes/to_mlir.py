"""Prints a graph as MLIR: a function on tensors, whose types carry the names of their sizes."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Callable, MutableMapping, Sequence

from mlir import ir
from mlir.dialects import func, scf

from playground.fusion.graph.nodes import Extent, Graph, Node, Op, Value
from playground.fusion.passes.groups import Group
from playground.fusion.tracing import attributes
from playground.fusion.tracing.facades import Facade
from playground.ir.attributes import FACADE, KERNEL, NODE_ID, WHY_SEPARATE
from playground.ir.context import new_context, print_module
from playground.ir.locations import location_of
from playground.sources import Span

ValueMap = MutableMapping[Value, ir.Value]


def location_of_spans(spans: Sequence[Span], otherwise: ir.Location | None = None) -> ir.Location:
    """The location of a chain of calls, given innermost first, or `otherwise` if it is empty."""
    location = None
    for span in reversed(spans):
        location = location_of(span, location)
    return location or otherwise or ir.Location.unknown()


def print_graph(graph: Graph, for_passes: bool = False) -> str:
    """With `for_passes`, each op that has a payload is numbered, so that it can be found again."""

    def body(known: ValueMap) -> None:
        for number, node in enumerate(graph.nodes):
            op = _emit(node, known)
            if for_passes and node.payload is not None:
                NODE_ID.set(op, number)

    return _print(graph, body)


def print_steps(graph: Graph, steps: Sequence[Group | Node]) -> str:
    """The partitioned graph. Each kernel is a region, which yields the values that it stores."""

    def body(known: ValueMap) -> None:
        for step in steps:
            if isinstance(step, Node):
                _emit(step, known)
                continue
            types = list(map(_type, step.stored))
            with _location(step.root):
                op = ir.Operation.create("scf.execute_region", types, regions=1)
            KERNEL.set(op, step.kind)
            if step.reasons:
                WHY_SEPARATE.set(op, step.reasons)
            inner: ValueMap = ChainMap({}, known)
            with ir.InsertionPoint(op.regions[0].blocks.append()):
                for node in step.nodes:
                    _emit(node, inner)
                scf.yield_([inner[each] for each in step.stored])
            known.update(zip(step.stored, op.results, strict=True))

    return _print(graph, body)


def _print(graph: Graph, body: Callable[[ValueMap], None]) -> str:
    with new_context(), ir.Location.unknown():
        module = ir.Module.create()
        inputs, outputs = (list(map(_type, each)) for each in (graph.inputs, graph.outputs))
        function = func.FuncOp(graph.name, (inputs, outputs), ip=ir.InsertionPoint(module.body))
        names = [ir.Location.name(each.name) for each in graph.inputs]
        with ir.InsertionPoint(entry := function.add_entry_block(names)):
            known: ValueMap = dict(zip(graph.inputs, entry.arguments, strict=True))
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
    encoding = attributes.to_attribute(names) if dynamic in sizes else None
    return ir.RankedTensorType.get(sizes, element, encoding)


def size_text(size: Extent) -> str:
    """The name of a size in a type. To keep lines short, `x.shape[0]` is written "x.0"."""
    return re.sub(r"\.shape\[(\d)\]", r".\1", str(size))


def _location(node: Node) -> ir.Location:
    place = location_of_spans(node.spans)
    return ir.Location.name(node.result.name, place) if node.result.name else place


def _value(value: Value, known: ValueMap) -> ir.Value:
    """Numbers and transpositions belong to no step, so each is written where it is needed."""
    if value not in known and value.node:
        _emit(value.node, known)
    return known[value]


def _emit(node: Node, known: ValueMap) -> ir.Operation:
    operands = [_value(each, known) for each in node.inputs]
    name, attrs = node.op, attributes.to_mlir(node.attrs)
    if isinstance(node.payload, Facade):
        attrs |= FACADE.entry()
    elif not name.startswith("pg."):
        attrs = upstream_attributes(node)
    elif name == Op.CONSTANT and attrs["value"].type == _type(node.result):
        name = "arith.constant"
    types = list(map(_type, node.results))
    op = ir.Operation.create(name, types, operands, attrs, loc=_location(node))
    known.update(zip(node.results, op.results, strict=True))
    return op


def upstream_attributes(node: Node) -> dict[str, ir.Attribute]:
    """The attributes of an arith or math op that a user's pass made. Its payload has their text."""
    return {name: ir.Attribute.parse(text) for name, text in node.payload.items()}
