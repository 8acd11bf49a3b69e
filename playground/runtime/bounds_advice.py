"""The fix for an index that is out of bounds, in the words of the line that has the index."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from playground.errors import Quote
from playground.ir.facts import Site


def fix_for(site: Site, index: int, quotes: Sequence[Quote]) -> str:
    """What to do about `index`, which failed the check at `site`."""
    access = _access(quotes[0]) if quotes else None
    if access is None or site.axis is None or len(access[1]) != site.rank:
        fix = site.fix
    else:
        fix = _guard_or_correct(*access, site.axis, index)
    if index < 0:
        fix += " (only a literal index, such as -1, counts from the end)"
    return fix


def _guard_or_correct(tensor: str, indices: list[ast.expr], axis: int, index: int) -> str:
    written = indices[axis]
    if not any(isinstance(node, ast.Name) for node in ast.walk(written)):
        return f"every thread has this same index, so correct it, or make {tensor} larger"
    extent = f"len({tensor})" if len(indices) == 1 else f"{tensor}.shape[{axis}]"
    if index < 0 and ast.unparse(written).startswith("-"):
        return f"to go backwards, subtract from {extent} - 1"
    zero = ast.Constant(0)
    if index < 0:
        test = ast.Compare(written, [ast.GtE()], [zero])
    else:
        test = ast.Compare(zero, [ast.LtE(), ast.Lt()], [written, ast.Name(extent)])
    correct = "the index" if len(indices) == 1 else "the indices, or their order"
    return (
        f"if this is a spare thread, or one at an edge, guard the access, as in "
        f"`if {ast.unparse(test)}:`; otherwise correct {correct}"
    )


def _access(quote: Quote) -> tuple[str, list[ast.expr]] | None:
    """The tensor and the indices in the marked code, if it names them plainly."""
    try:
        statements = ast.parse(quote.text[quote.start : quote.end]).body
    except SyntaxError:  # The code goes on over several lines, and a quote has only the first.
        return None
    match statements:
        case [
            ast.Expr(ast.Subscript(ast.Name(tensor), key))  # x[i]
            | ast.AugAssign(ast.Subscript(ast.Name(tensor), key))  # x[i] += 1
            | ast.Expr(ast.Call(args=[ast.Name(tensor), key, *_]))  # pg.atomic_add(x, i, 1)
        ]:
            return tensor, key.elts if isinstance(key, ast.Tuple) else [key]
    return None
