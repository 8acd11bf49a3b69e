"""`pg.Pass` and `pg.pattern`: passes that a user writes."""

from __future__ import annotations

import contextlib
import functools
import inspect
import re
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import CodeType, MethodType

from mlir import ir

from playground.errors import CompileError, Error
from playground.ir import edit, pass_manager
from playground.ir.locations import spans_of
from playground.ir.pass_manager import Facts, Refusal
from playground.passes import expand_facades
from playground.sources import Span

# A user's pattern. It takes an op, after `self` if it is a method.
Function = Callable[..., object]


class Pass:
    """A step of your own in a kernel's pipeline: `k.options(passes=[MyPass()])`.

    Override `run`, or mark methods with `@pg.pattern`. The docstring is shown in the explorer.

    name: the stage's name. `FoldTwos` is called "fold-twos" unless it says otherwise.
    after: the stage that it follows.

    The pass runs in the compiler's own process, on a copy of this object and of the globals that
    it uses. What it prints is shown, and what it stores is lost.
    """

    __module__ = "playground"

    name = ""
    after = "trace"

    def run(self, module: ir.Module) -> str | None:
        """Change the module in place. A string, if returned, is shown beside the stage.

        Unless overridden, this applies the class's patterns.
        """
        found = [each for _, each in inspect.getmembers(type(self)) if isinstance(each, Pattern)]
        rules = [(each.ops_named, MethodType(each.function, self)) for each in found]
        return _apply(module, rules, {name for each in found for name in each.facades})

    @staticmethod
    def ops(root: ir.Module | edit.Op, *names: str) -> list[ir.OpView]:
        """The ops inside a module or an op, or those of them with these names, in order."""
        found = edit.walk(root.operation)
        return [op for op in found if edit.name(op) in names] if names else found

    @staticmethod
    def constant(value: ir.Value) -> int | float | None:
        """The number that a value is known to be, or that every element of a tile is, if any."""
        return edit.number_of(value)

    @staticmethod
    def replace(op: ir.OpView, replacement: object) -> None:
        """Erase `op`, and use a value, a list of values or an op's results in place of its own."""
        if isinstance(replacement, ir.OpView | ir.Operation):
            replacement = list(replacement.results)
        given = (
            replacement if isinstance(replacement, Sequence | ir.OpResultList) else [replacement]
        )
        unwrapped = [getattr(each, "ir", each) for each in given]  # A Scalar holds its IR value.
        values = [each for each in unwrapped if isinstance(each, ir.Value)]
        if len(values) < len(unwrapped):
            raise TypeError(f"{edit.name(op)} can be replaced by IR values, not by {replacement!r}")
        old, new = (", ".join(str(v.type) for v in each) for each in (op.results, values))
        if old != new:
            raise TypeError(f"{edit.name(op)} gives ({old}), but its replacement gives ({new})")
        edit.replace(op, values)


class Pattern(Pass):
    """What `pg.pattern` makes: a pass by itself, or one rule of the class that it is written in."""

    def __init__(self, function: Function, names: Sequence[str], after: str) -> None:
        self.function = function
        self.ops_named, self.after = tuple(names), after
        # The pass runs in the worker process, which does not know the facade ops declared here.
        self.facades = expand_facades.NAMES.intersection(names)
        written = _as_written(function)
        self.name = written.__name__.strip("<>_").replace("_", "-")
        self.__doc__ = written.__doc__

    def run(self, module: ir.Module) -> str | None:
        return _apply(module, [(self.ops_named, self.function)], self.facades)


def _as_written(function: Function) -> Function:
    """The function whose text runs, behind any `functools.partial` or callable object."""
    while isinstance(function, functools.partial):
        function = function.func
    return function if hasattr(function, "__name__") else type(function).__call__


def pattern(*names: str, after: str = "trace") -> Callable[[Function], Pattern]:
    """Make a rewrite pattern for the ops with these names: `@pg.pattern("arith.mulf")`.

    The function is given each such op once, and what it builds goes in front of that op. It returns
    the op's replacement, True if it changed the op in place, or None to leave it alone.
    """
    if not names or not all(isinstance(name, str) and "." in name for name in names):
        raise CompileError(
            "pg.pattern takes the full names of the ops to match",
            'write it as in @pg.pattern("arith.mulf")',
        )
    return lambda function: Pattern(function, names, after)


def _apply(
    module: ir.Module, rules: Sequence[tuple[Sequence[str], Function]], facades: set[str]
) -> str:
    """Give each matching op to its rules in order, until one of them rewrites it.

    This does not use MLIR's pattern drivers. A user's rule may erase any op with `op.erase()`, and
    a driver must be told of each erasure, since it holds pointers to the ops still to visit.
    """
    wanted = dict.fromkeys(name for names, _ in rules for name in names)
    ops = edit.find(module.operation, wanted)
    known = facades | {edit.name(op) for op in ops}
    for name in wanted:
        if name not in known and not name.startswith("pg."):
            _require_registered(module.context, name)
    # The kinds of op that fed a rewritten op, and that may now be unused.
    rewritten, feeders = 0, {"arith.constant"}
    # Inner ops go first, since replacing an op erases those inside it.
    for op in sorted(ops, key=lambda op: -_depth(op)):
        for function in [function for names, function in rules if edit.name(op) in names]:
            inputs = {edit.producer(value) for value in op.operands}
            try:
                with edit.before(op):
                    result = function(op)
                if result is None or result is False:
                    continue
                if result is not True and not _is_same(result, op):
                    Pass.replace(op, result)
            except Exception as error:
                error.__dict__["op_at_fault"] = op
                raise
            rewritten += 1
            feeders |= {name for name in inputs if name.startswith(("arith.", "math."))}
            break
    if rewritten:
        edit.erase_unused(module.operation, feeders)
    return f"rewrote {rewritten} of {len(ops)} matching ops"


def _require_registered(context: ir.Context, name: str) -> None:
    with contextlib.suppress(IndexError):
        context.dialects[name.partition(".")[0]]  # This loads the dialect.
    if not context.is_registered_operation(name):
        raise ValueError(f"MLIR has no op called {name}")


def _is_same(result: object, op: ir.OpView) -> bool:
    owner = result.owner if isinstance(result, ir.Value) else result
    return isinstance(owner, ir.OpView | ir.Operation) and owner == op


def _depth(op: edit.Op) -> int:
    parent = op.operation.parent
    return 0 if parent is None else 1 + _depth(parent)


def name_of(step: Pass | type[Pass]) -> str:
    kind = step if isinstance(step, type) else type(step)
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "-", kind.__name__)
    return step.name or words.strip("_").lower()


def functions_of(step: Pass) -> list[Function]:
    """The user's own code in a pass. It has none if there is neither a `run` nor a pattern."""
    if isinstance(step, Pattern):
        return [step.function]
    if type(step).run is not Pass.run:
        return [type(step).run]
    members = inspect.getmembers(type(step))
    return [each.function for _, each in members if isinstance(each, Pattern)]


def is_users_file(filename: str) -> bool:
    libraries = Path(__file__).parents[1], Path(ir.__file__).parent
    is_library = any(map(Path(filename).is_relative_to, libraries))
    return not (is_library or filename.startswith("<frozen"))


@dataclass(frozen=True)
class Hosted(pass_manager.Pass):
    """A user's pass as a step of a pipeline. Whatever it raises becomes a refusal on its line."""

    inner: Pass

    @property
    def name(self) -> str:  # type: ignore[override]
        return name_of(self.inner)

    @property
    def about(self) -> str:
        return " ".join((self.inner.__doc__ or "A pass of your own, with no docstring.").split())

    @property
    def source(self) -> str:
        return pass_manager.source_of(self._code)

    @property
    def _code(self) -> CodeType:
        code: CodeType = inspect.unwrap(_as_written(functions_of(self.inner)[0])).__code__
        return code

    def run(self, module: ir.Module, facts: Facts) -> str | None:
        try:
            note = self.inner.run(module)
        except BaseException as error:  # `sys.exit()` too.
            raise self._refusal(error) from None
        return note if isinstance(note, str) else None

    def _refusal(self, error: BaseException) -> Refusal:
        what = error.message if isinstance(error, Error) else str(error)
        message = f"the pass `{self.name}` raised {type(error).__name__}"
        if what:
            message += f": {what}"
        refusal = Refusal(message, "correct the pass, or leave it out")
        refusal.frames = [
            (each.name, Span(each.filename, each.lineno, each.colno or 0, each.end_colno or 0))
            for each in traceback.extract_tb(error.__traceback__)[::-1]
            if is_users_file(each.filename) and each.lineno
        ] or [(self._code.co_name, Span(self._code.co_filename, self._code.co_firstlineno, 0, 0))]
        if (op := error.__dict__.get("op_at_fault")) is not None:
            refusal.op, refusal.spans = op, spans_of(op.location)
        return refusal
