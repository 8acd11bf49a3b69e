"""A fused function traced for one kind of call: its graphs, its steps, and when they apply."""

from __future__ import annotations

import time
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from playground.graph import expansion, fusion, memory, printing, tracing, watching
from playground.graph.arguments import Arguments, Leaf
from playground.graph.facade import FacadeOp
from playground.graph.graph import LAUNCH, Graph, Node, Value
from playground.graph.groups import Group, source_of
from playground.graph.sizes import Bindings
from playground.graph.steps import Call, HostStep, KernelStep
from playground.language.values import is_constant
from playground.passes.base import Stage
from playground.runtime.views import View

_TRACED = (
    "The function is run on symbols, and each use of one adds an op on whole arrays. The types "
    "name their sizes, so this one graph serves them all."
)


class Plan:
    def __init__(
        self,
        function: types.FunctionType,
        arguments: Arguments,
        options: Mapping[str, Any],
        fit_tiles: bool,
    ) -> None:
        # Most plans are only ever run, so a stage's text is not made until it is asked for.
        self._stages: list[tuple[str, Callable[[], str], float, str, str]] = []
        self._began = time.perf_counter()
        builder, self._keys, inputs = tracing.declare(arguments)
        traced, self.skeleton = tracing.record(builder, function, arguments, inputs)
        self._note("graph", lambda: printing.print_graph(traced), _TRACED)

        facades = [node.payload for node in traced.nodes if isinstance(node.payload, FacadeOp)]
        expanded = expansion.expand(builder, traced)
        if facades:
            names = ", ".join(dict.fromkeys(op.name for op in facades))
            text = lambda: printing.print_graph(expanded)  # noqa: E731
            self._note("expand-graph", text, expansion.ABOUT, f"expanded {names}")

        graph = tracing.with_own_outputs(builder, expanded)
        steps = fusion.fuse(graph)
        self.reasons = [why for step in steps if isinstance(step, Group) for why in step.reasons]
        launches = [s for s in steps if isinstance(s, Group) or s.op == LAUNCH]
        self.reasons += [_own_kernel(s) for s in launches if isinstance(s, Node) and launches[1:]]
        count = sum(not node.result.weak for node in graph.nodes)
        summary = f"{count} op{'s' * (count != 1)} became {len(launches)} kernel"
        note = ". ".join([summary + "s" * (len(launches) != 1), *self.reasons])
        self._note("fuse", lambda: printing.print_steps(graph, steps), fusion.ABOUT, note)

        self.sources, self.outputs = builder.sources, graph.outputs
        self._inputs = inputs
        self._captured = list(builder.captured.values())
        self.example, self._conditions = builder.sizes.example, builder.sizes.conditions
        self.guards = watching.guards_for(function, [*arguments.statics, *facades])
        self._steps = [
            HostStep(step)
            if isinstance(step, Node)
            else KernelStep(step, _name(graph, step, launches), self.sources, options, fit_tiles)
            for step in steps
        ]
        self._last_read = {source_of(v): step for step in self._steps for v in step.inputs}

    def _note(self, name: str, text: Callable[[], str], about: str, note: str = "") -> None:
        now = time.perf_counter()
        self._stages.append((name, text, now - self._began, about, note))
        self._began = now

    def stages(self) -> list[Stage]:
        return [Stage(name, "mlir", text(), *rest) for name, text, *rest in self._stages]  # type: ignore[arg-type]

    def bind(self, leaves: Sequence[Leaf]) -> Bindings | None:
        """The sizes of a call, if this plan serves it."""
        bindings = tracing.bind_sizes(self._keys, leaves)
        try:
            return bindings if all(holds(bindings) for holds in self._conditions) else None
        except (ArithmeticError, ValueError):  # A new trace will meet it again, on the user's line.
            return None

    def start(self, bindings: Bindings, leaves: Sequence[Leaf]) -> Call:
        arrays = (leaf.value for leaf in leaves if not is_constant(leaf.value))
        call = Call(bindings, dict(zip(self._inputs, arrays, strict=True)))
        call.arrays.update((value, memory.view(array)) for array, value in self._captured)
        return call

    def is_read(self, value: Value) -> bool:
        """Whether a step reads this value back, or something other than our kernels writes it."""
        return value in self._last_read or (value.node is not None and value.node.op == LAUNCH)

    def run(self, call: Call) -> list[View]:
        for step in self._steps:
            step.run(call)
            for value in map(source_of, step.inputs):  # Free each temporary as soon as possible.
                if self._last_read[value] is step and value not in self.outputs:
                    call.arrays.pop(value, None)
        return [call.arrays[value] for value in self.outputs]


def _own_kernel(node: Node) -> str:
    return f"{node.attrs['callee']} is not fused: it launches a kernel of its own"


def _name(graph: Graph, group: Group, launches: Sequence[Group | Node]) -> str:
    return f"{graph.name}.{launches.index(group) + 1}" if launches[1:] else graph.name
