"""Reads a graph back from the MLIR that a user's passes left.

Each op is added through the same rules as when it was traced, so a pass cannot make a graph whose
shapes do not fit.
"""

from __future__ import annotations

from mlir import ir

from playground import dtypes
from playground.errors import CompileError
from playground.fusion.graph import elementwise, operations
from playground.fusion.graph.builder import Builder
from playground.fusion.graph.nodes import Attrs, Extent, Graph, Node, Op, Value
from playground.fusion.passes import expansion
from playground.fusion.passes.to_mlir import size_text
from playground.fusion.tracing import attributes
from playground.fusion.tracing.facades import DECLARED, Facade
from playground.fusion.tracing.symbols import Symbol, lift
from playground.ir import edit
from playground.ir.attributes import FACADE, NODE_ID
from playground.ir.context import new_context
from playground.ir.locations import name_of, spans_of

_FIX = (
    "have the pass use facade ops, the graph's own `pg.` ops, or elementwise ops of the arith and "
    "math dialects"
)


def read_graph(builder: Builder, before: Graph, text: str) -> Graph:
    """The graph in `text`. `before` is the graph that the passes were given."""
    with new_context():
        module = ir.Module.parse(text)
        functions = edit.find(module.operation, {"func.func"})
        entry = edit.body(functions[0]) if len(functions) == 1 else None
        if entry is None or len(entry.arguments) != len(before.inputs):
            raise _changed_signature(before)
        reader, builder.nodes = _Reader(builder, before), []
        known = dict(zip(entry.arguments, before.inputs, strict=True))
        *ops, end = entry
        for op in ops:
            operands = [known[value] for value in op.operands]
            results = builder.run(spans_of(op.location), reader.add, op, operands)
            for value, result in zip(op.results, results, strict=True):
                known[value], result.name = result, result.name or name_of(value) or ""
        outputs = [known[value] for value in end.operands]
    if len(outputs) != len(before.outputs) or any(each.weak for each in outputs):
        raise _changed_signature(before)
    return builder.finish(before.name, before.inputs, outputs)


def _changed_signature(graph: Graph) -> CompileError:
    return CompileError(
        f"a pass changed what {graph.name} takes or returns, or added a function",
        "have it change only the ops in the function's body",
    )


class _Reader:
    def __init__(self, builder: Builder, before: Graph) -> None:
        self.builder, self.before = builder, before
        values = [*before.inputs, *(each for node in before.nodes for each in node.results)]
        self.sizes = {size_text(size): size for value in values for size in value.shape}

    def add(self, op: ir.OpView, inputs: list[Value]) -> list[Value]:
        name, declared = edit.name(op), [self._declared(op, each.type) for each in op.results]
        attrs = {key: attributes.from_mlir(op.attributes[key]) for key in op.attributes}
        attrs.pop(FACADE.name, None)
        number, nodes = attrs.pop(NODE_ID.name, None), self.before.nodes
        original = None
        if isinstance(number, int) and 0 <= number < len(nodes) and nodes[number].op == name:
            original = nodes[number]
        try:
            if name in DECLARED or (original and isinstance(original.payload, Facade)):
                facade = original.payload if original else DECLARED[name]()
                made = facade(*map(Symbol, inputs), **attrs)
                results = [each.value for each in (made if isinstance(made, tuple) else [made])]
            else:
                results = [self._primitive(op, inputs, attrs, declared[0], original)]
            pairs = list(zip(results, declared, strict=True))
        except (LookupError, TypeError, ValueError) as error:
            raise CompileError(
                f"a pass left a {name} with the wrong operands or attributes: {error!r}", _FIX
            ) from None
        return [
            made if made.weak and wanted.weak else expansion.fit(made, wanted, name, "its type")
            for made, wanted in pairs
        ]

    def _primitive(
        self, op: ir.OpView, inputs: list[Value], attrs: Attrs, result: Value, original: Node | None
    ) -> Value:
        """Add an op that is not a facade. `result` is the type that the IR declares for it."""
        name, builder = edit.name(op), self.builder
        if name in (Op.CONSTANT, "arith.constant"):
            value = attrs["value"]
            if isinstance(value, ir.DenseElementsAttr):
                value = attributes.from_mlir(value.get_splat_value())
            return lift(value, name)
        if name in (Op.NUMBER, Op.SLICE, Op.LAUNCH) and original:
            if [each.shape for each in inputs] == [each.shape for each in original.inputs]:
                return builder.append(name, inputs, [result], attrs, original.payload).result
        if name in (Op.CAST, Op.COPY):
            return inputs[0]  # It is fitted to the result's type.
        if name == Op.BITCAST:
            return elementwise.bitcast(inputs[0], result.dtype)
        if name.startswith("pg.") and name[3:] in elementwise.FUNCTIONS:
            return elementwise.apply(name[3:], inputs)
        if name == Op.ARANGE and len(result.shape) == 1:
            return builder.add(name, [], dtypes.i64, result.shape)
        if name == Op.MATMUL:
            return operations.matmul(inputs[0], inputs[1], attrs.get("precision"), result.dtype)
        if name in Op.REDUCTIONS:
            return operations.reduce(name[3:], inputs[0], attrs["axes"], keepdims=True)
        if name == Op.RESHAPE:
            return operations.reshape(inputs[0], result.shape)
        if name == Op.REARRANGE:
            shape, named = inputs[0].shape, [axis for axis in attrs["axes"] if axis >= 0]
            if all(size == 1 or named.count(k) == 1 for k, size in enumerate(shape)):
                return operations.rearrange(inputs[0], attrs["axes"])
        if name.startswith(("arith.", "math.")) and len(op.results) == 1:
            texts = {key: str(op.attributes[key]) for key in op.attributes}
            shape = builder.sizes.broadcast([each.shape for each in inputs], name)
            return builder.add(name, inputs, result.dtype, shape, texts)
        raise CompileError(f"a pass left the op {name} in the graph, and no kernel can do it", _FIX)

    def _declared(self, op: ir.OpView, type_: ir.Type) -> Value:
        tensor = type_ if isinstance(type_, ir.RankedTensorType) else None
        dtype = attributes.dtype_from(tensor.element_type if tensor else type_)
        shape: list[Extent] = list(tensor.shape) if tensor else []
        if tensor and isinstance(tensor.encoding, ir.ArrayAttr):
            names = map(attributes.from_mlir, tensor.encoding)
            shape = [n if isinstance(n, int) else self.sizes.get(str(n), -1) for n in names]
        if dtype is None or any(isinstance(size, int) and size < 0 for size in shape):
            raise CompileError(
                f"a pass gave {edit.name(op)} the type {type_}, which a graph cannot hold",
                "use the type of a value that is already there: it names its sizes",
            )
        return Value(dtype, tuple(shape), not tensor and dtype in (dtypes.f64, dtypes.i64))
