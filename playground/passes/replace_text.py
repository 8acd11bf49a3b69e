"""IR that a user typed: an edited stage, which a pass puts in place, or a `%%mlir` cell."""

from __future__ import annotations

import difflib
import re
from dataclasses import dataclass

from mlir import ir

from playground.ir import edit, failures
from playground.ir.locations import spans_of
from playground.ir.pass_manager import Facts, Pass, Refusal, current_journal, digest_of

# The file name in the locations that the parser gives to a text that did not come from a file.
TYPED = "-"


@dataclass(frozen=True)
class ReplaceText(Pass):
    """Puts your edited text in place of the stage before. The passes after it start from that."""

    name = "edit"
    text: str
    original: str  # The digest of the text that was edited.

    def require_original(self, text: str) -> None:
        # Other types or options give other arguments and checks, which the edited text lacks.
        if digest_of(text) != self.original:
            raise Refusal(
                "the edit was made to other IR than this compile has at that stage",
                "keep the argument types, target and options as they were, or edit it again",
            )

    def run(self, module: ir.Module, facts: Facts) -> None:
        self.require_original(current_journal().text)
        try:
            edited = ir.Module.parse(self.text)
        except edit.MLIRError as error:
            message, spans = failures.diagnosis(error)
            raise Refusal(f"the edit is not valid MLIR: {message}", "correct it", spans) from None
        _inherit_locations(edit.walk(module.operation), edit.walk(edited.operation))
        for op in reversed(list(module.body)):
            op.erase()
        for op in list(edited.body):
            op.operation.clone(ip=ir.InsertionPoint(module.body))


def keep_names(module: ir.Module, text: str) -> None:
    """Name each value as `text` does. The parser drops names, but its locations point at them."""
    lines = text.split("\n")

    def named(place: ir.Location, is_result: bool) -> ir.Location:
        if not place.is_a_file() or place.filename != TYPED or not place.start_line:
            return place
        line, column = lines[place.start_line - 1], place.start_col - 1
        if is_result:
            found = re.search(r"(?<!, )%([A-Za-z_]\w*) *= *$", line[:column])
        else:
            found = re.match(r"%([A-Za-z_]\w*)", line[column:])
        return ir.Location.name(found[1], place) if found else place

    for op in edit.walk(module.operation):
        op.location = named(op.location, is_result=True)
        for argument in edit.block_arguments(op):
            argument.set_location(named(argument.location, is_result=False))


def _inherit_locations(old: list[ir.OpView], new: list[ir.OpView]) -> None:
    """Give each op that was typed with no location the source of the op that it replaced."""
    keys = [
        [(edit.name(op), *(str(result.type) for result in op.results)) for op in ops]
        for ops in (old, new)
    ]
    # Matching takes quadratic time, so the ops before the first difference are paired directly.
    differing = (k for k, (a, b) in enumerate(zip(*keys, strict=False)) if a != b)
    same = next(differing, min(map(len, keys)))
    matcher = difflib.SequenceMatcher(None, keys[0][same:], keys[1][same:])
    pairs = [(k, k, True) for k in range(same)]
    for kind, first, end, start, stop in matcher.get_opcodes():
        for k in range(stop - start):
            original = min(same + first + k, max(same + end - 1, 0), len(old) - 1)
            pairs.append((original, same + start + k, kind == "equal" or k < end - first))
    for original, own, keeps_name in pairs:
        source, op = old[original], new[own]
        if [span.label for span in spans_of(op.location)] != [TYPED]:
            continue
        place = source.location
        op.location = place.child_loc if place.is_a_name() and not keeps_name else place
        for theirs, ours in zip(edit.blocks(source), edit.blocks(op), strict=False):
            for named, argument in zip(theirs.arguments, ours.arguments, strict=False):
                argument.set_location(named.location)
