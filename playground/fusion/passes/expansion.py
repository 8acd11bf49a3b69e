"""The graph pass that replaces each facade op by what its `expand` computes."""

from __future__ import annotations

import functools
from dataclasses import replace

from playground import limits
from playground.errors import CompileError
from playground.fusion.graph import elementwise
from playground.fusion.graph.builder import Builder, current_builder
from playground.fusion.graph.nodes import Graph, Node, Op, Value
from playground.fusion.graph.sizes import ShapeError
from playground.fusion.tracing.facades import Facade, call_expand
from playground.fusion.tracing.symbols import Symbol, lift

ABOUT = (
    "Replaces each facade op by the simpler ops that its `expand` computes. Until now it was one "
    "opaque op, so that a pass of yours could match it and do better."
)


def expand(builder: Builder, graph: Graph) -> Graph:
    """A copy of the graph with no facade ops. The graph itself is left as it is."""
    renamed: dict[Value, Value] = {}
    builder.nodes = []
    builder.kernel_rules = True  # An `expand` means the same here as it does in a kernel.
    for node in graph.nodes:
        _copy_or_expand(builder, node, renamed, 0)
    outputs = [renamed.get(each, each) for each in graph.outputs]
    return builder.finish(graph.name, graph.inputs, outputs)


def _copy_or_expand(builder: Builder, node: Node, renamed: dict[Value, Value], depth: int) -> None:
    """Add a node to the new graph. `renamed` maps the old graph's values to the new one's."""
    inputs = [renamed.get(each, each) for each in node.inputs]
    if not isinstance(node.payload, Facade):
        copies = [replace(each) for each in node.results]
        builder.nodes.append(replace(node, inputs=inputs, results=copies))
        renamed.update(zip(node.results, copies, strict=True))
        return
    kept, builder.nodes = builder.nodes, []
    results = builder.run(node.spans, _expansion, builder, node, inputs, depth)
    added, builder.nodes = builder.nodes, kept
    for inner in added:  # An expansion may use other facades.
        inner.part_of = node.part_of or node.op
        _copy_or_expand(builder, inner, renamed, depth + 1)
    for old, new in zip(node.results, results, strict=True):
        renamed[old] = renamed.get(new, new)
        renamed[old].name = old.name or renamed[old].name


def _expansion(builder: Builder, node: Node, inputs: list[Value], depth: int) -> list[Value]:
    op: Facade = node.payload
    if depth > limits.INLINE_DEPTH:
        raise CompileError(f"{op.name} never stops expanding", "do not use it in its own expand")
    if hasattr(op, "expand"):
        try:
            results = call_expand(op, list(map(Symbol, inputs)), node.attrs, len(node.results))
        except CompileError as error:
            if not error.needs_kernel:
                raise
            return _map_over_elements(builder, node, inputs, error)
        maker = f"expand of {op.name}"
        return [
            fit(lift(result, f"the result of {maker}"), declared, maker, "infer_symbolic")
            for result, declared in zip(results, node.results, strict=True)
        ]
    if hasattr(op, "launch"):
        launch = functools.partial(op.launch, **node.attrs)
        copies = [replace(each) for each in node.results]
        return builder.append(Op.LAUNCH, inputs, copies, {"callee": op.name}, launch).results
    raise CompileError(
        f"the facade op {op.name} has no `expand`, and no pass replaced it",
        "give its class an expand method, or add a pass that replaces it: pg.fuse(passes=[...])",
    )


def fit(value: Value, declared: Value, maker: str, authority: str) -> Value:
    """Convert and broadcast a value to its declared type.

    If the shapes do not fit, the error says that `maker` made the one, and `authority` the other.
    """
    builder = current_builder()
    value = elementwise.convert(value, declared.dtype)
    made, wanted = (builder.sizes.show(each.shape) for each in (value, declared))
    if not _fits(builder, value, declared):
        raise ShapeError(
            f"{maker} gave shape {made}, but {authority} says {wanted}", "make the two agree"
        )
    if made == wanted:
        return value
    return builder.add(Op.COPY, [value], value.dtype, declared.shape)


def _fits(builder: Builder, value: Value, declared: Value) -> bool:
    sizes = builder.sizes
    pairs = zip(reversed(value.shape), reversed(declared.shape), strict=False)
    return len(value.shape) <= len(declared.shape) and all(
        sizes.resolve(size) == 1 or sizes.unify(size, wanted) or sizes.unify(size, 1)
        for size, wanted in pairs
    )


def _map_over_elements(
    builder: Builder, node: Node, inputs: list[Value], why: Exception
) -> list[Value]:
    """Leave `expand` for the kernel to trace, since it branches on values or calls `math`."""
    if not all(_fits(builder, each, result) for each in inputs for result in node.results):
        raise why
    builder.nodes.clear()
    payload = node.payload, node.attrs, len(node.results)
    return [
        builder.add(Op.MAP, inputs, r.dtype, r.shape, payload, of=node.op, result=k)
        for k, r in enumerate(node.results)
    ]
