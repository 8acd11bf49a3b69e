"""`pg.FacadeOp`: an op that can be called in a fused function, in a kernel, or on real arrays."""

from __future__ import annotations

from typing import Any

from playground.frontend.tracer import Tracer
from playground.fusion import in_kernel
from playground.fusion.fused import fuse
from playground.fusion.graph.builder import active_builder
from playground.fusion.tracing.facades import Facade, check_call


class FacadeOp(Facade):
    """Subclass this to declare an op, and call an instance in a fused function or a kernel.

    name: the op's name in the IR, such as "my.swish".
    num_inputs: how many inputs it takes; if negative, any number.
    expand(self, *inputs, **attrs): its meaning, in the language's operators and functions.
    launch(self, *inputs, *outputs, **attrs): in place of `expand`, for fused functions alone, host
        code that fills the outputs with kernels of its own.

    An op with neither must be replaced by a pass. `infer_meta` and `infer_symbolic` may each be
    given as "module.function", naming a function of `(inputs, attrs)`.
    """

    __module__ = "playground"

    def __call__(self, /, *inputs: object, **attrs: object) -> Any:
        """One result, or a tuple if there are several. On arrays, it runs as a fused function."""
        if active_builder():
            return super().__call__(*inputs, **attrs)
        out = None if "out" in self._schema else attrs.pop("out", None)
        return facade_op(self, inputs, attrs, out=out)

    def _call_in_kernel(self, tracer: Tracer, /, *inputs: object, **attrs: object) -> object:
        return in_kernel.emit(tracer, self, inputs, check_call(self, inputs, attrs))


@fuse
def facade_op(op: Facade, inputs: tuple[object, ...], attrs: dict[str, object]) -> object:
    return op(*inputs, **attrs)
