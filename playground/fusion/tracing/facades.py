"""Declares facade ops, infers the types of their results, and adds them to a graph.

A facade op is a named, typed placeholder. It is one opaque op in the IR, until a pass replaces it
or it is expanded into simpler ops. Users subclass `pg.FacadeOp`, which builds on `Facade`.
"""

from __future__ import annotations

import functools
import inspect
import pkgutil
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from mlir import ir

from playground import dtypes
from playground.dtypes import DType
from playground.errors import CompileError, Error
from playground.frontend.tracer import Tracer
from playground.fusion.graph import numbers
from playground.fusion.graph.builder import active_builder, current_builder
from playground.fusion.graph.nodes import Attrs, Shape, Value
from playground.fusion.graph.sizes import ShapeError, Sizes
from playground.fusion.tracing import symbols
from playground.fusion.tracing.attributes import Schema
from playground.ir import edit
from playground.ir.context import new_context
from playground.language.generics import require_rank
from playground.passes import expand_facades

# The class last declared with each name. It gives meaning to an op that a user's pass created.
DECLARED: dict[str, type[Facade]] = {}
# What our own code reads from an op.
FACADE_MEMBERS = "name num_inputs num_outputs infer_meta infer_symbolic expand launch".split()


@dataclass(frozen=True)
class Meta:
    """What the inference functions see of an input. Its sizes are ints and `pg.Dim` expressions."""

    dtype: DType
    shape: Shape

    @property
    def ndim(self) -> int:
        return len(self.shape)


class Facade:
    """An op that can be called while a fused function is traced. `FacadeOp` lists its members."""

    name: ClassVar[str]
    num_inputs: ClassVar[int] = 1
    _schema: ClassVar[Schema]
    # A subclass may define either of these, with parameters of its own.
    expand: Callable[..., object]
    launch: Callable[..., None]

    def __init__(self, *args: object, **kwargs: object) -> None:
        if args or kwargs:
            name = type(self).__name__
            raise CompileError(
                f"{name}(...) makes the op, and takes no inputs or attributes",
                f"call the op that it makes, as in {name}()(x, ...)",
            )

    def attributes_schema(self, *args: Any, **kwargs: Any) -> None:
        """Its parameters are the attributes, and their annotations and defaults are the schema."""

    def num_outputs(self, inputs: Sequence[Meta]) -> int:
        """How many results it has. If negative, as many as the inference functions give."""
        return 1

    def infer_meta(self, inputs: Sequence[Meta], attrs: Attrs) -> Sequence[object]:
        """The dtype of each result. By default, that to which the inputs promote."""
        if not inputs:
            raise CompileError(f"{self.name} has no input to take a dtype from", "add infer_meta")
        dtype = functools.reduce(dtypes.promote, (each.dtype for each in inputs))
        return [dtype] * max(_output_count(self, inputs), 1)

    def infer_symbolic(self, inputs: Sequence[Meta], attrs: Attrs) -> Sequence[object]:
        """The shape of each result. By default, that to which the inputs broadcast."""
        sizes = builder.sizes if (builder := active_builder()) else Sizes({}, set())
        shape = sizes.broadcast([each.shape for each in inputs], self.name)
        return [shape] * len(self.infer_meta(inputs, attrs))

    def __init_subclass__(cls, **options: object) -> None:
        super().__init_subclass__(**options)
        try:
            _declare(cls, _variables_beside_class())
        except Error as error:
            error.drop_frames()
            raise

    def __call__(self, /, *inputs: object, **attrs: object) -> Any:
        """Add the op to the graph. It gives one result, or a tuple if there are several."""
        builder = current_builder()
        checked = check_call(self, inputs, {name: numbers.known(x) for name, x in attrs.items()})
        values = [symbols.lift(each, self.name) for each in inputs]
        sizes = builder.sizes
        metas = [Meta(v.settled, tuple(map(sizes.resolve, v.shape))) for v in values]
        results = [Value(each.dtype, each.shape) for each in infer_results(self, metas, checked)]
        for size in (size for each in results for size in each.shape):
            if sizes.is_negative(size):
                raise ShapeError(
                    f"{self.name} would give an axis the size {size} = {sizes.evaluate(size)}",
                    "pass larger inputs",
                )
        builder.append(self.name, values, results, checked, self)
        return one_or_all([symbols.Symbol(each) for each in results])

    def __repr__(self) -> str:
        return f"<facade op {getattr(self, 'name', type(self).__name__)}>"


def check_call(op: Facade, inputs: Sequence[object], attrs: Attrs) -> Attrs:
    """Check the number of inputs and the attributes. Return those, with the defaults added."""
    if not hasattr(op, "name"):
        raise CompileError(
            f"the facade op {type(op).__name__} has no name", 'add one: name = "my.op"'
        )
    if 0 <= op.num_inputs != len(inputs):
        raise CompileError(
            f"{op.name} takes {op.num_inputs} input(s), but got {len(inputs)}",
            "pass the inputs by position and the attributes by name, or change num_inputs",
        )
    return op._schema.check(attrs)


def _output_count(op: Facade, inputs: Sequence[Meta]) -> int:
    count = op.num_outputs(inputs) if callable(op.num_outputs) else op.num_outputs
    if type(count) is not int:
        raise CompileError(f"num_outputs of {op.name} is {count!r}", "make it an int")
    return count


def infer_results(op: Facade, inputs: Sequence[Meta], attrs: Attrs) -> list[Meta]:
    """Call the op's two inference functions, and check what they return."""
    count, counted_by = _output_count(op, inputs), "num_outputs"
    answers = []
    for name in ("infer_meta", "infer_symbolic"):
        try:
            answer = getattr(op, name)(list(inputs), dict(attrs))
        except (AssertionError, ValueError) as error:  # How an op refuses its inputs.
            shapes = ", ".join(f"{each.dtype}{list(each.shape)}" for each in inputs)
            raise ShapeError(
                f"{op.name} does not take {shapes}: {str(error) or f'{name} refused'}",
                f"pass inputs that its {name} accepts",
            ) from error
        if not isinstance(answer, list | tuple):
            raise CompileError(
                f"{name} of {op.name} gave {answer!r}", "return a list, with one for each result"
            )
        if count < 0:
            count, counted_by = len(answer), name
        elif count != len(answer):
            raise CompileError(
                f"{name} of {op.name} gave {len(answer)} result(s), but {counted_by} says {count}",
                "return a list with one for each result, or change num_outputs",
            )
        answers.append(answer)
    return [_checked_meta(op, dtype, shape) for dtype, shape in zip(*answers, strict=True)]


def _checked_meta(op: Facade, given_dtype: object, given_shape: object) -> Meta:
    dtype = dtypes.find_dtype(given_dtype)
    if dtype is None:
        raise CompileError(f"infer_meta of {op.name} gave {given_dtype!r}", "return dtypes")
    sizes = given_shape if isinstance(given_shape, tuple | list) else [None]
    shape = tuple(size for size in map(numbers.size_of, sizes) if size is not None)
    if len(shape) < len(sizes):
        raise CompileError(
            f"infer_symbolic of {op.name} gave {given_shape!r} as a shape",
            "return a list of tuples, each of ints and pg.Dim expressions",
        )
    require_rank(len(shape), f"the result of {op.name}")
    return Meta(dtype, shape)


def call_expand(
    op: Facade, inputs: Sequence[object], attrs: Attrs, count: int, tracer: Tracer | None = None
) -> list[object]:
    """The `count` results of the op's `expand`. A kernel's tracer runs it, or else Python does."""
    try:
        inspect.signature(op.expand).bind(*inputs, **attrs)
    except TypeError as error:
        raise CompileError(
            f"expand of {op.name} cannot take its inputs and attributes: {error}",
            f"give it {len(inputs)} input(s)" + "".join(f", then {name}" for name in attrs),
        ) from None
    returned = tracer.call(op.expand, inputs, attrs) if tracer else op.expand(*inputs, **attrs)
    results = list(returned) if isinstance(returned, tuple | list) else [returned]
    if len(results) != count:
        raise CompileError(
            f"expand of {op.name} gave {len(results)} result(s), but the op has {count}",
            "return one for each output, or change num_outputs and the inference functions",
        )
    return results


def one_or_all(results: Sequence[object]) -> object:
    return results[0] if len(results) == 1 else tuple(results)


def _variables_beside_class() -> dict[str, object]:
    """The variables in scope at the `class` statement, which its string annotations may name."""
    frame = sys._getframe(1)
    while frame.f_code.co_name in ("__init_subclass__", "__new__") and frame.f_back:
        frame = frame.f_back
    return dict(frame.f_locals)


def _declare(cls: type[Facade], nearby: dict[str, object]) -> None:
    """Check a new subclass, read its schema, and register its name."""
    title = getattr(cls, "name", cls.__name__)
    if "name" in vars(cls):
        _require_name(cls)
    if type(cls.num_inputs) is not int:
        raise CompileError(
            f"num_inputs of {title} is {cls.num_inputs!r}", "make it an int, or -1 for any number"
        )
    for name in ("infer_meta", "infer_symbolic"):
        if isinstance(path := vars(cls).get(name), str):
            setattr(cls, name, staticmethod(_resolve(path, f"{name} of {title}")))
    declared = cls.attributes_schema is not Facade.attributes_schema
    cls._schema = Schema(title, cls.attributes_schema if declared else lambda self: None, nearby)
    if "name" in vars(cls):
        DECLARED[cls.name] = cls
        expand_facades.NAMES.add(cls.name)


def _require_name(cls: type[Facade]) -> None:
    name, fix = cls.name, 'give it a prefix of your own, as in name = "my.swish"'
    if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z_][\w.$-]*", name, re.ASCII)):
        raise CompileError(f"{name!r} cannot be the name of the facade op {cls.__name__}", fix)
    prefix = name.partition(".")[0]
    if not cls.__module__.startswith("playground.") and (prefix == "pg" or _is_dialect(prefix)):
        raise CompileError(f"the name {name!r} belongs to the dialect `{prefix}`", fix)


@functools.cache
def _is_dialect(prefix: str) -> bool:
    """Whether MLIR has this dialect. It rejects an unknown op only in a dialect that it has."""
    with new_context():
        try:
            ir.Operation.parse(f'"{prefix}.pg_probe"() : () -> ()')
        except edit.MLIRError:
            return True
    return False


def _resolve(path: str, what: str) -> Callable[..., object]:
    fix = 'write it as "module.function", and make sure that the module can be imported'
    try:
        function: object = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise CompileError(f"{what}, {path!r}, cannot be found: {error}", fix) from None
    if not callable(function):
        raise CompileError(f"{what}, {path!r}, is not a function", fix)
    try:
        inspect.signature(function).bind(None, None)
    except (TypeError, ValueError):
        raise CompileError(
            f"{what}, {path!r}, has other parameters", "give it (inputs, attrs)"
        ) from None
    return function
