"""Runs a fused function on symbols, and so records its graph."""

from __future__ import annotations

import inspect
import types
from collections.abc import Sequence
from operator import itemgetter
from typing import TypeVar, TypeVarTuple, cast

import numpy as np

from playground.errors import CompileError, LaunchError, compile_errors
from playground.frontend.captures import origins
from playground.frontend.declarations import Generics, Mismatch
from playground.fusion import memory
from playground.fusion.graph.builder import Builder
from playground.fusion.graph.nodes import Extent, Graph, Node, Op, Value
from playground.fusion.graph.numbers import Number
from playground.fusion.graph.sizes import Bindings, ShapeError, Sizes
from playground.fusion.tracing import functions
from playground.fusion.tracing.aliases import Alias, Buffer
from playground.fusion.tracing.arguments import Arguments, Leaf, containers_in, fill
from playground.fusion.tracing.effects import EffectRecorder, Effects
from playground.fusion.tracing.symbols import Symbol
from playground.language.dims import Dim, Size
from playground.language.generics import written
from playground.language.values import is_constant

# What a leaf binds: a number has its name, and an array has a Dim for each axis.
SizeKey = str | list[Dim]


def bind_sizes(keys: Sequence[SizeKey], leaves: Sequence[Leaf]) -> Bindings:
    """The value of each number and of each Dim in one call."""
    bindings: Bindings = {}
    for key, leaf in zip(keys, leaves, strict=True):
        if type(key) is str:
            bindings[key] = leaf.value
        else:
            bindings.update(zip(key, leaf.value.shape, strict=True))
            bindings[leaf.name] = leaf.value.strides
    return bindings


def declare(arguments: Arguments) -> tuple[Builder, list[SizeKey], list[Value]]:
    """Check the annotations. Return a new builder, a key for each leaf, and the graph's inputs."""
    keys: list[SizeKey] = []
    arrays = []
    named: dict[Dim, Leaf] = {}
    for leaf in arguments.leaves:
        if is_constant(leaf.value):
            keys.append(leaf.name)
            continue
        own = [Dim(f"{leaf.name}.shape[{axis}]") for axis in range(len(leaf.value.shape))]
        declared = _declared(arguments.function, leaf)
        for axis, dim in enumerate(declared):
            if isinstance(dim, Dim) and dim not in named:
                own[axis], named[dim] = dim, leaf
        keys.append(own)
        arrays.append((leaf, own, declared))

    # One symbol for two arguments has the Dims of the first, which must then match the second's.
    distinct = set() if arguments.repeats else set(named)
    sizes = Sizes(bind_sizes(keys, arguments.leaves), distinct)
    generics, inputs = Generics(lambda *_: None), []
    for leaf, own, declared in arrays:
        dtype = leaf.value.dtype
        try:
            if leaf.annotation:
                generics.match_tensor(leaf.annotation, dtype, leaf.value.shape, leaf.name)
        except Mismatch as mismatch:
            raise mismatch.at_launch(arguments.function, leaf.name) from None
        for axis, (dim, size) in enumerate(zip(declared, leaf.value.shape, strict=True)):
            # As in a kernel, a TypeVar binds a size at compile time.
            wanted = size if isinstance(dim, TypeVar | TypeVarTuple) else dim
            if wanted is not None and not sizes.unify(wanted, own[axis]):
                raise _disagreement(arguments.function, leaf, axis, wanted, sizes, named)
        inputs.append(Value(dtype, tuple(own), name=leaf.name))
    return Builder(sizes, functions.call, Number.of_size), keys, inputs


def _declared(function: str, leaf: Leaf) -> list[Extent | TypeVar | TypeVarTuple | None]:
    rank = len(leaf.value.shape)
    declared = leaf.annotation.dims_for(rank) if leaf.annotation else [None] * rank
    if len(declared) != rank:
        raise Mismatch(
            f"has rank {rank}, but is annotated {leaf.annotation}, of rank {len(declared)}",
            "reshape it, or change the annotation's dims",
        ).at_launch(function, leaf.name)
    return cast("list[Extent | TypeVar | TypeVarTuple | None]", declared)


def _disagreement(
    function: str, leaf: Leaf, axis: int, wanted: Extent, sizes: Sizes, named: dict[Dim, Leaf]
) -> LaunchError:
    reason = f"its annotation says {written(wanted)}"
    if isinstance(wanted, Dim):
        reason = f"`{named[wanted].name}` has made {wanted} {sizes.evaluate(wanted)}"
    elif isinstance(wanted, Size):
        reason += f", which is {sizes.evaluate(wanted)}"
    error = ShapeError(
        f"argument `{leaf.name}` of {function} has size {leaf.value.shape[axis]} on axis {axis}, "
        f"but {reason}",
        "pass arrays whose sizes agree, or give that axis its own pg.Dim",
    )
    error.argument = leaf.name
    return error


def record(
    builder: Builder, function: types.FunctionType, arguments: Arguments, inputs: Sequence[Value]
) -> tuple[Graph, Effects]:
    """Return the graph, and what a call does with its outputs."""
    builder.label(function.__code__)

    def run() -> tuple[Effects, list[Value]]:
        leaves = _stand_ins(arguments, inputs)
        given = fill(arguments.skeleton, leaves)
        containers = containers_in(tuple(given.values()))
        recorder = EffectRecorder(builder, inputs, leaves, containers)
        bound = inspect.BoundArguments(inspect.signature(function, follow_wrapped=False), given)
        result = _without_catching(function, bound)
        return recorder.finish(result, arguments)

    effects, outputs = builder.run([], run)
    if not (effects.returned_count or effects.updates or effects.changed):
        raise CompileError(
            f"{arguments.function} returns no array, and changes none of its arguments",
            "return the result",
        )
    _refuse_matrix_rules(builder, arguments)
    return builder.finish(arguments.function, inputs, outputs), effects


def _refuse_matrix_rules(builder: Builder, arguments: Arguments) -> None:
    """An `np.matrix` acts as a plain array, but for `*`, `**`, and always having two axes."""
    arrays = [leaf.given for leaf in arguments.leaves]
    arrays += (array for array, _ in builder.captured.values())
    if np.matrix not in map(type, arrays):
        return
    ranks = {len(value.shape) for node in builder.nodes for value in node.results}
    if builder.differs_for_matrix or ranks - {0, 2}:
        raise CompileError(
            f"{arguments.function} uses an np.matrix, and has a `*`, a `**` or a change in the "
            "number of axes, which would mean something else for a plain array",
            "pass np.asarray(...) of it, and write @ for a matrix product",
        )


def _without_catching(function: types.FunctionType, bound: inspect.BoundArguments) -> object:
    """Call the function. If it catches a refusal, raise that again, since NumPy raises none there.

    It may catch an error about shapes, which NumPy raises too, or one whose class it names.
    """
    errors: list[CompileError] = []
    token = compile_errors.set(errors)
    try:
        result = function(*bound.args, **bound.kwargs)
    finally:
        compile_errors.reset(token)
    for error in errors:
        # A traceback starts at the frame that caught the exception.
        caught_by = error.__traceback__ and error.__traceback__.tb_frame
        if caught_by and not origins.is_our_frame(caught_by) and not isinstance(error, ShapeError):
            if {"CompileError", "Error"}.isdisjoint(caught_by.f_code.co_names):
                raise error
    return result


def _stand_ins(arguments: Arguments, inputs: Sequence[Value]) -> list[object]:
    """A Number or a Symbol for each leaf."""
    arrays = iter(inputs)
    found: list[object] = []
    for place, leaf in enumerate(arguments.leaves):
        value = None if is_constant(leaf.value) else next(arrays)
        if place in arguments.repeats:
            found.append(found[arguments.repeats[place]])
        elif place in arguments.pinned:
            found.append(leaf.value)
        elif value is None:
            found.append(Number(leaf.name, itemgetter(leaf.name)))
        else:
            buffer = Buffer(value, leaf.name, memory.is_immutable(leaf.given))
            found.append(Symbol(value, Alias(buffer)))
    return found


def copy_aliased_outputs(builder: Builder, graph: Graph) -> Graph:
    """Each output must be a new array, so copy one that is a view, an input or a repeat."""
    builder.nodes, outputs = [], []
    for value in graph.outputs:
        node = value.node
        if node is None or node.op in Op.VIEWS or value in outputs:
            copy = Op.COPY, [value], value.dtype, value.shape
            value = builder.run(node.spans if node else [], builder.add, *copy)
        outputs.append(value)
    # Each copy goes straight after what it copies, where it can join the kernels that follow.
    places: dict[Node | None, int] = {node: k for k, node in enumerate(graph.nodes)}
    places |= {copy: places.get(copy.inputs[0].node, -1) for copy in builder.nodes}
    builder.nodes = sorted(filter(None, places), key=places.__getitem__)
    return builder.finish(graph.name, graph.inputs, outputs)
