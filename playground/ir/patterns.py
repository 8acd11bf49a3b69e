"""Finding and rewriting ops by name, with MLIR's `RewritePatternSet` and its walk driver.

The driver walks in C++ and calls Python only for an op whose name matches. It visits an op after
those nested in it, and skips the root and any block that no branch can reach.

MLIR's greedy driver is not used. Even with folding off it erases ops whose results are unused, and
the simulator must run the kernel as it was written.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from mlir import ir
from mlir.rewrite import RewritePatternSet, walk_and_apply_patterns

from playground.ir import edit

# Builds the values that replace an op's results, or returns None to leave the op in place.
Rule = Callable[[ir.OpView], Sequence[ir.Value] | None]


def rewrite(
    root: edit.Op,
    names: Iterable[str],
    rule: Rule,
    where: Callable[[ir.OpView], bool] = lambda op: True,
) -> int:
    """Apply `rule` once to each op with one of these names, and count the ops that it replaced.

    What the rule builds goes in front of its op, and is not visited. It may erase only ops
    nested in that op. It is given only the ops for which `where` is true.
    """
    replaced = 0

    def apply(op: ir.OpView) -> None:
        nonlocal replaced
        if not where(op):
            return
        with edit.before(op):
            if (values := rule(op)) is not None:
                edit.replace(op, values)
                replaced += 1

    _visit(root, names, apply)
    return replaced


def matching(root: edit.Op, names: Iterable[str]) -> list[ir.OpView]:
    """The ops with these names. It is quicker than `edit.find`, but lists inner ops first."""
    found: list[ir.OpView] = []
    _visit(root, names, found.append)
    return found


def _visit(root: edit.Op, names: Iterable[str], visit: Callable[[ir.OpView], None]) -> None:
    errors: list[Exception] = []

    def pattern(op: ir.Operation, rewriter: object) -> None:
        # MLIR is built without exceptions, so one must not unwind through the driver.
        try:
            if not errors:
                visit(op.opview)
        except Exception as error:
            errors.append(error)

    patterns = RewritePatternSet(root.context)
    for name in names:
        patterns.add(name, pattern)
    walk_and_apply_patterns(root, patterns.freeze())
    if errors:
        raise errors.pop()
