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

from playground.errors import CompileError, Error
from playground.fusion.graph import numbers
from playground.fusion.graph.builder import active_builder, current_builder
from playground.fusion.graph.nodes import Shape, Value
from playground.fusion.graph.sizes import ShapeError, Sizes
from playground.fusion.tracing import symbols
from playground.fusion.tracing.attributes import Schema
from playground.ir.context import new_context
from playground.language import dtypes
from playground.language.dtypes import DType
from playground.language.generics import require_rank
from playground.passes import expand_facades

Attrs = dict[str, Any]

# The latest class of each name, for an op that a pass made.
DECLARED: dict[str, type[Facade]] = {}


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

    def __init__(self, *args: Any, **kwargs: Any) -> None:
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

    def infer_meta(self, inputs: Sequence[Meta], attrs: Attrs) -> Sequence[Any]:
        """The dtype of each result. By default, that to which the inputs promote."""
        if not inputs:
            raise CompileError(f"{self.name} has no input to take a dtype from", "add infer_meta")
        dtype = functools.reduce(dtypes.promote, (each.dtype for each in inputs))
        return [dtype] * max(self._count(inputs), 1)

    def infer_symbolic(self, inputs: Sequence[Meta], attrs: Attrs) -> Sequence[Any]:
        """The shape of each result. By default, that to which the inputs broadcast."""
        sizes = builder.sizes if (builder := active_builder()) else Sizes({}, set())
        shape = sizes.broadcast([each.shape for each in inputs], self.name)
        return [shape] * len(self.infer_meta(inputs, attrs))

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        try:
            _declare(cls, _variables_beside_class())
        except Error as error:
            error.drop_frames()
            raise

    def __call__(self, /, *inputs: Any, **attrs: Any) -> Any:
        """Add the op to the graph. It gives one result, or a tuple if there are several."""
        builder = current_builder()
        checked = self._check(inputs, {name: numbers.known(each) for name, each in attrs.items()})
        values = [symbols.lift(each, self.name) for each in inputs]
        sizes = builder.sizes
        metas = [Meta(v.settled, tuple(map(sizes.resolve, v.shape))) for v in values]
        results = [Value(each.dtype, each.shape) for each in self._infer(metas, checked)]
        for size in (size for each in results for size in each.shape):
            if sizes.holds(lambda n: n < 0, size):
                raise ShapeError(
                    f"{self.name} would give an axis the size {size} = {sizes.now(size)}",
                    "pass larger inputs",
                )
        builder.append(self.name, values, results, checked, self)
        return one_or_all([symbols.Symbol(each) for each in results])

    def _check(self, inputs: Sequence[Any], attrs: Attrs) -> Attrs:
        if not hasattr(self, "name"):
            raise CompileError(
                f"the facade op {type(self).__name__} has no name", 'add one: name = "my.op"'
            )
        if 0 <= self.num_inputs != len(inputs):
            raise CompileError(
                f"{self.name} takes {self.num_inputs} input(s), but got {len(inputs)}",
                "pass the inputs by position and the attributes by name, or change num_inputs",
            )
        return self._schema.check(attrs)

    def _count(self, inputs: Sequence[Meta]) -> int:
        count: Any = self.num_outputs
        count = count(inputs) if callable(count) else count
        if type(count) is not int:
            raise CompileError(f"num_outputs of {self.name} is {count!r}", "make it an int")
        return count

    def _infer(self, inputs: Sequence[Meta], attrs: Attrs) -> list[Meta]:
        count, counter = self._count(inputs), "num_outputs"
        answers = []
        for name in ("infer_meta", "infer_symbolic"):
            try:
                answer = getattr(self, name)(list(inputs), dict(attrs))
            except (AssertionError, ValueError) as error:  # How an op refuses its inputs.
                shapes = ", ".join(f"{each.dtype}{list(each.shape)}" for each in inputs)
                raise ShapeError(
                    f"{self.name} does not take {shapes}: {str(error) or f'{name} refused'}",
                    f"pass inputs that its {name} accepts",
                ) from error
            if not isinstance(answer, list | tuple):
                raise CompileError(
                    f"{name} of {self.name} gave {answer!r}",
                    "return a list, with one for each result",
                )
            if 0 <= count != len(answer):
                raise CompileError(
                    f"{name} of {self.name} gave {len(answer)} result(s), but {counter} says "
                    f"{count}",
                    "return a list with one for each result, or change num_outputs",
                )
            count, counter = len(answer), counter if count >= 0 else name
            answers.append(answer)
        return [Meta(self._dtype(d), self._shape(s)) for d, s in zip(*answers, strict=True)]

    def _dtype(self, given: Any) -> DType:
        dtype = dtypes.find_dtype(given)
        if dtype is None:
            raise CompileError(f"infer_meta of {self.name} gave {given!r}", "return dtypes")
        return dtype

    def _shape(self, given: Any) -> Shape:
        sizes = list(map(numbers.size_of, given)) if isinstance(given, tuple | list) else [None]
        shape = tuple(size for size in sizes if size is not None)
        if len(shape) < len(sizes):
            raise CompileError(
                f"infer_symbolic of {self.name} gave {given!r} as a shape",
                "return a list of tuples, each of ints and pg.Dim expressions",
            )
        require_rank(len(shape), f"the result of {self.name}")
        return shape

    def _expand(self, call: Callable[..., Any], inputs: Sequence[Any], attrs: Attrs) -> list[Any]:
        """The results of `expand`, which `call(function, inputs, attrs)` runs or traces."""
        expand = self.expand  # type: ignore[attr-defined]
        try:
            inspect.signature(expand).bind(*inputs, **attrs)
        except TypeError as error:
            raise CompileError(
                f"expand of {self.name} cannot take its inputs and attributes: {error}",
                f"give it {len(inputs)} input(s)" + "".join(f", then {name}" for name in attrs),
            ) from None
        results = call(expand, inputs, attrs)
        return list(results) if isinstance(results, tuple | list) else [results]

    def __repr__(self) -> str:
        return f"<facade op {getattr(self, 'name', type(self).__name__)}>"


def one_or_all(results: Sequence[Any]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)


def require_count(op: Facade, results: Sequence[Any], count: int) -> None:
    if len(results) != count:
        raise CompileError(
            f"expand of {op.name} gave {len(results)} result(s), but the op has {count}",
            "return one for each output, or change num_outputs and the inference functions",
        )


def _variables_beside_class() -> dict[str, Any]:
    frame = sys._getframe(1)
    while frame.f_code.co_name in ("__init_subclass__", "__new__") and frame.f_back:
        frame = frame.f_back
    return dict(frame.f_locals)


def _declare(cls: type[Facade], nearby: dict[str, Any]) -> None:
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
    with new_context() as context:
        try:
            ir.Operation.parse(f'"{prefix}.pg_probe"() : () -> ()', context=context)
        except ir.MLIRError:
            return True
    return False


def _resolve(path: str, what: str) -> Callable[..., Any]:
    fix = 'write it as "module.function", and make sure that the module can be imported'
    try:
        function = pkgutil.resolve_name(path)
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
    return function  # type: ignore[no-any-return]
