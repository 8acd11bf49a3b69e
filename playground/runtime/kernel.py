"""`pg.Kernel`, and the launch that `k[grid, block]` makes of one."""

from __future__ import annotations

import copy
import functools
import inspect
import sys
import time
import types
from collections.abc import Callable, Hashable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, fields, replace
from typing import Any, NoReturn, overload

from playground.backends.abi import Dim3, Executable, Job
from playground.backends.plans import Added, Plan
from playground.errors import CompileError, Error, LaunchError
from playground.frontend import declarations, source
from playground.frontend.arguments import ArgumentType
from playground.frontend.declarations import Mismatch
from playground.frontend.signature import Signature
from playground.frontend.trace import trace_kernel
from playground.frontend.tracer import span_of
from playground.runtime import binding, events, geometry, packing, selection
from playground.runtime.compiled import Compiled
from playground.runtime.shortcuts import Shortcuts
from playground.runtime.specialization import Specialization
from playground.sources import Sources

# A kernel that is handed a new lambda at every launch must not hoard code for ever.
_MOST_SPECIALIZATIONS = 256
# Each is told of every launch before it runs. That is how pg.bench counts what a callable does.
watchers: list[Callable[..., None]] = []
# While a fused function is compiled, launches are handed to this and do not run.
rehearsal: ContextVar[Callable[..., None] | None] = ContextVar("rehearsal", default=None)


@dataclass(frozen=True)
class Options:
    checked: bool = True
    fma: bool = True
    fast_math: bool = False
    target: str | None = None
    passes: tuple[Added, ...] = ()
    skip: tuple[str, ...] = ()

    def changed(self, changes: Mapping[str, Any]) -> Options:
        known = [field.name for field in fields(self)]
        for name, value in changes.items():
            if name not in known:
                raise CompileError(f"`{name}` is not an option", f"use one of {', '.join(known)}")
            if isinstance(getattr(self, name), bool) and not isinstance(value, bool):
                raise CompileError(f"the option `{name}` is {value!r}", "pass True or False")
        packers: dict[str, Any] = {"passes": packing.pack_passes, "skip": packing.pack_skip}
        packed = {name: pack(changes[name]) for name, pack in packers.items() if name in changes}
        return replace(self, **{**changes, **packed})


@dataclass(frozen=True)
class ThreadOptions(Options):
    max_registers: int | None = None

    def __post_init__(self) -> None:
        most = self.max_registers
        if most is not None and (type(most) is not int or not 24 <= most <= 255):
            raise CompileError(f"max_registers is {most!r}", "use an int from 24 to 255, or None")


class Kernel:
    """A function that many threads run at once. Launch it with `k[grid, block](*args)`."""

    is_kernel = True
    _is_tile = False
    _default_options: Options = ThreadOptions()
    __name__: str
    __wrapped__: Any

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        function = function.__wrapped__ if isinstance(function, Kernel) else function
        if not isinstance(function, types.FunctionType):
            raise CompileError(f"a kernel is made from a function, not {function!r}", "use `def`")
        functools.update_wrapper(self, function)
        self._source = source.source_of(function)
        self._signature = inspect.signature(function, follow_wrapped=False)
        self._names = tuple(self._signature.parameters)
        try:
            declared = declarations.read(function, _defining_locals(function))
        except Error as error:
            self._blame(error)
            raise
        self._annotations = {name: declared.get(name) for name in self._names}
        kinds = {parameter.kind for parameter in self._signature.parameters.values()}
        self._all_positional = kinds <= {inspect.Parameter.POSITIONAL_OR_KEYWORD}
        # The notebook listens here, to fill in the explorer at the first launch.
        self._observers: list[Callable[[Compiled], None]] = []
        # For `%ir`: what this kernel, or its copy for a target, was last launched or compiled for.
        self._latest: list[tuple[Any, selection.Target, Dim3 | None]] = []
        self._configure(self._default_options.changed(options))

    def _configure(self, options: Options) -> None:
        self._options = options
        self._target = None if options.target is None else selection.parse(options.target)
        self._specializations: dict[tuple[ArgumentType, ...], Specialization] = {}
        self._shortcuts = Shortcuts(list(self._annotations.values()))
        self._copies: dict[Options, Kernel] = {}

    def options(self, **changes: Any) -> Kernel:
        """A copy with some of the options of `pg.kernel` changed."""
        options = self._options.changed(changes)
        if options not in self._copies:  # Kept, so that `k.on("cpu")[...]` in a loop is quick.
            if len(self._copies) >= _MOST_SPECIALIZATIONS:
                self._copies.clear()
            other = copy.copy(self)
            other._configure(options)
            if changes.keys() - {"target"}:
                other._latest = []
            self._copies[options] = other
        return self._copies[options]

    def on(self, target: str) -> Kernel:
        """A copy that runs on `target`: "cuda", "cpu", "sim" or "ptx"."""
        return self.options(target=target)

    def __getitem__(self, configuration: Any) -> Launch:
        try:
            return Launch(self, *self._geometry(configuration))
        except Error as error:
            error.drop_frames()
            raise

    def _geometry(self, configuration: Any) -> tuple[Dim3, Dim3]:
        return geometry.parse(self.__name__, configuration)

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        shape = "blocks" if self._is_tile else "blocks, threads"
        raise LaunchError(
            f"{self.__name__} is a kernel, so it needs a grid to run on",
            f"launch it as {self.__name__}[{shape}]({', '.join(self._names)}); a function "
            "for the host belongs in an ordinary cell",
        )

    def compile(self, *args: Any, target: str | None = None, **kwargs: Any) -> Compiled:
        """Compile for these arguments without running. No GPU is needed.

        The arguments can be left out if the annotations fix every type. `passes=[...]` adds to the
        kernel's own passes and `skip=[...]` to those it leaves out, unless a parameter is so named.
        """
        try:
            extra: dict[str, Any] = {
                n: kwargs.pop(n) for n in ("passes", "skip") if n in kwargs.keys() - self._names
            }
            if extra:
                more, own = Options().changed(extra), self._options
                self = self.options(passes=own.passes + more.passes, skip=own.skip + more.skip)
            chosen = self._current_target() if target is None else selection.parse(target)
            types_ = None if args or kwargs else self._declared_types()
            if types_ is None:
                types_, _ = self._bind(args, kwargs, "compile")
            self._latest[:] = [(types_, chosen, None)]
            return Compiled(self._specialize(types_), chosen, kernel=self)
        except Error as error:
            self._blame(error)
            error.drop_frames()
            raise

    def _current_target(self) -> selection.Target:
        return self._target or selection.current()

    def _declared_types(self) -> tuple[ArgumentType, ...] | None:
        """The argument types, if annotations and defaults fix them all."""
        found = []
        for name, parameter in self._signature.parameters.items():
            annotation = self._annotations[name]
            type_ = binding.declared_type(annotation)
            if type_ is None and parameter.default is not parameter.empty:
                type_ = binding.classify(parameter.default, annotation, "compile", [])
            if type_ is None:
                return None
            found.append(type_)
        return tuple(found)

    def _bind(
        self, args: Any, kwargs: Mapping[str, Any], backend: str
    ) -> tuple[tuple[ArgumentType, ...], list[Any]]:
        if kwargs or len(args) != len(self._names) or not self._all_positional:
            args = binding.in_order(self.__name__, self._signature, args, kwargs)
        types_: list[ArgumentType] = []
        values: list[Any] = []
        try:
            for value, annotation in zip(args, self._annotations.values(), strict=True):
                types_.append(binding.classify(value, annotation, backend, values))
        except Mismatch as mismatch:
            raise mismatch.at_launch(self.__name__, self._names[len(types_)]) from None
        return tuple(types_), values

    def _specialize(self, types_: tuple[ArgumentType, ...]) -> Specialization:
        found = self._specializations.get(types_)
        if found is None or not found.trace.guards.hold():
            began, options = time.perf_counter(), self._options
            named = dict(zip(self._names, types_, strict=True))
            signature = Signature(self.__name__, named, self._annotations)
            trace = trace_kernel(
                self.__wrapped__,
                self._source,
                signature,
                options.max_registers if isinstance(options, ThreadOptions) else None,
                fma=options.fma,
                fast_math=options.fast_math,
                tile=self._is_tile,
            )
            found = Specialization(
                self.__name__, trace, time.perf_counter() - began, options.checked
            )
            found.plan = Plan(options.passes, options.skip)
            if len(self._specializations) >= _MOST_SPECIALIZATIONS:
                del self._specializations[next(iter(self._specializations))]
            self._specializations[types_] = found
        return found

    def _blame(self, error: Error) -> None:
        """Quote the kernel's first line in an error that has no better one, or the parameter's."""
        if error.quotes or not isinstance(error, LaunchError | CompileError):
            return
        node, sources = self._source.node, Sources()
        wanted = (getattr(error, "argument", None) or "").replace("[", ".").partition(".")[0]
        parameters = (*node.args.posonlyargs, *node.args.args, *node.args.kwonlyargs)
        place = next((each for each in parameters if each.arg == wanted), node)
        span = span_of(sources, sources.label(self._source.text), place)
        error.quotes = tuple(sources.quote([span]))

    def __repr__(self) -> str:
        return f"<kernel {self.__name__}({', '.join(self._names)})>"


class Launch:
    """A kernel with its grid and block. Calling it runs the kernel."""

    __slots__ = ("block", "grid", "kernel")

    def __init__(self, kernel: Kernel, grid: Dim3, block: Dim3) -> None:
        self.kernel, self.grid, self.block = kernel, grid, block

    def _prepare(
        self, args: Any, kwargs: Mapping[str, Any], context: Hashable = None, watch: bool = False
    ) -> tuple[Executable, Job]:
        """Everything up to running: check the arguments, compile if need be, and load."""
        kernel = self.kernel
        target = kernel._current_target()
        target.require_runnable()
        types_, values = kernel._bind(args, kwargs, target.backend)
        specialization = kernel._specialize(types_)
        prepared = specialization.prepare(target, self.grid, self.block, values)
        kernel._latest[:] = [(types_, target, self.block)]
        while kernel._observers:
            kernel._observers.pop()(Compiled(specialization, target, self.block, kernel))
        for watcher in watchers:
            watcher(self, specialization.trace, prepared[1], args, kwargs)
        if context and kernel._all_positional:
            kernel._shortcuts.learn(context, args, types_, specialization.trace, *prepared)
        if watch:
            return events.Watched(prepared[0], specialization.trace, target.backend), prepared[1]
        return prepared

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        try:
            if instead := rehearsal.get():
                return instead(self, args, kwargs)
            kernel, empty, context = self.kernel, 0 in self.grid, None
            if not (kwargs or empty or kernel._observers or watchers or events.listeners):
                context = kernel._current_target(), self.grid, self.block
                if kernel._shortcuts.take(context, args):
                    return
            executable, job = self._prepare(args, kwargs, context, bool(events.listeners))
            if not empty:
                executable.launch(job)
        except Error as error:
            self.kernel._blame(error)
            error.drop_frames()
            raise

    def __repr__(self) -> str:
        return f"<{self.kernel.__name__}[{self.grid}, {self.block}]: call it to launch>"


def _defining_locals(function: types.FunctionType) -> Mapping[str, Any]:
    """The variables beside the `def`, which its annotations may name if they are strings."""
    frame: types.FrameType | None = sys._getframe()
    while frame and function.__code__ not in frame.f_code.co_consts:
        frame = frame.f_back
    return frame.f_locals if frame else {}


@overload
def kernel(function: Callable[..., Any], /, **options: Any) -> Kernel: ...
@overload
def kernel(**options: Any) -> Callable[[Callable[..., Any]], Kernel]: ...
def kernel(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Make a function a thread kernel: `@pg.kernel`, or `@pg.kernel(checked=False)`.

    checked: test every index and integer division, and let Interrupt stop endless loops.
    fma: let `a * b + c` round once.
    fast_math: allow approximate division and maths functions.
    max_registers: the most that a thread may use on a GPU, so that more blocks fit at once.
    target: where it runs, if not on the default target.
    passes: `pg.Pass` objects to add to its pipeline.
    skip: the names of optional passes to leave out.
    """
    if function is None:
        return functools.partial(Kernel, **options)
    return Kernel(function, **options)
