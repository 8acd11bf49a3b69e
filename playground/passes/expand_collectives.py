"""The pass that builds counting barriers, matches and warp reductions from simpler ops."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from mlir import ir

from playground import dtypes
from playground.ir import attributes, edit, patterns
from playground.ir.pass_manager import Facts, Pass, Unchanged
from playground.language import scope, warp_collectives
from playground.language.atomics import atomic_add
from playground.language.local_tensor import shared
from playground.language.threads import ballot, barrier
from playground.language.values import Scalar, as_scalar

COUNTING_BARRIER, MATCH, REDUX = "nvvm.barrier", "nvvm.match.sync", "nvvm.redux.sync"


@dataclass(frozen=True)
class ExpandCollectives(Pass):
    """Builds the ops that the target has no instruction for, out of those that it has.

    A warp's reduction becomes five shuffles, and a match becomes a ballot for each bit. A barrier
    that counts becomes an atomic sum in shared memory, between plain barriers.
    """

    name = "expand-collectives"
    missing: tuple[str, ...] = (COUNTING_BARRIER, MATCH, REDUX)

    def run(self, module: ir.Module, facts: Facts) -> str:
        kernel = edit.kernel_of(module)
        with scope.in_pass(edit.body(kernel)):
            count = patterns.rewrite(kernel, self.missing, _expand, where=attributes.PORTABLE.is_on)
        return f"{count} expanded" if count else Unchanged()


def _expand(op: ir.OpView) -> list[ir.Value]:
    return [_EXPANSIONS[edit.name(op)](op).ir]


def _count(op: ir.OpView) -> Scalar:
    """Any thread may have returned, so all that are here clear the counter."""
    counter = shared(1, dtypes.i32)
    counter[0] = 0
    barrier()
    atomic_add(counter, 0, Scalar(op.operands[0], dtypes.i32) != 0)
    barrier()
    count = as_scalar(counter[0])
    barrier()
    return count


def _match(op: ir.OpView) -> Scalar:
    bits = Scalar(op.operands[1], dtypes.UNSIGNED[edit.width(op.operands[1])])
    return warp_collectives.match_by_ballots(bits, ballot(True))


def _reduce(op: ir.OpView) -> Scalar:
    kinds = {name: kind for kind, name in warp_collectives.REDUX_NAMES.items()}
    word, kind = Scalar(op.operands[0], dtypes.u32), kinds[edit.enum_name(op, "kind")]
    return warp_collectives.reduce_by_shuffles(word, kind, ballot(True))


_EXPANSIONS: dict[str, Callable[[ir.OpView], Scalar]] = {
    COUNTING_BARRIER: _count,
    MATCH: _match,
    REDUX: _reduce,
}
