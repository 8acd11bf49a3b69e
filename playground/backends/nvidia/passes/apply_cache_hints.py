"""The pass that turns cache hints into PTX."""

from __future__ import annotations

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith, llvm, vector

from playground.backends.nvidia.chips import Chip
from playground.ir import attributes, edit, patterns
from playground.ir.pass_manager import Facts, Pass, Unchanged
from playground.passes.split_vectors import element_of

PTX_VERSION = 74  # The first with eviction priorities.


def _can_take_hint(op: ir.OpView) -> bool:
    """A hinted access is one instruction, so a vector must be aligned to its whole size."""
    if not attributes.CACHE.is_on(op):
        return False
    nbytes = edit.bytes_moved(op)
    return "alignment" not in op.attributes or edit.int_attr(op, "alignment") >= nbytes


@dataclass(frozen=True)
class ApplyCacheHints(Pass):
    """Writes each load and store that has a cache hint as inline PTX, since LLVM has no such op.

    From sm_80 on, the hint is an eviction policy for L2. Older chips take it only for L1.
    """

    name = "apply-cache-hints"
    optional = True
    chip: Chip

    def run(self, module: ir.Module, facts: Facts) -> str | None:
        kernel, accesses = edit.kernel_of(module), {"llvm.load", "llvm.store"}
        if not patterns.rewrite(kernel, accesses, self._access, where=_can_take_hint):
            return Unchanged()
        facts.require_ptx_version(PTX_VERSION)
        return None

    def _access(self, op: ir.OpView) -> list[ir.Value]:
        priority, type_ = attributes.CACHE.of(op), (op.results or op.operands)[0].type
        bits = 8 * edit.size_of(type_)
        whole = edit.integer_type(bits)
        count, width = (2, 64) if bits == 128 else (1, bits)
        word = edit.integer_type(max(width, 16))  # PTX has no 8-bit registers.
        pair = ir.VectorType.get([2], word)
        letter = {16: "h", 32: "r", 64: "l"}[edit.width(word)]

        inputs, suffix, policy = list(op.operands)[-1:], f".L1::{priority}", ""
        if self.chip.has_l2_cache_hints:
            create = f"createpolicy.fractional.L2::{priority}.b64 $0, 1.0;"
            inputs.append(llvm.inline_asm(edit.integer_type(), [], create, "=l"))
            suffix, policy = ".L2::cache_hint", f", ${count + 1}"
        suffix += f".v2.b{width}" if count == 2 else f".b{width}"
        data = "{$0, $1}" if count == 2 else "$0"
        pointers = ["l"] * len(inputs) + ["~{memory}"]

        if not op.results:
            raw = llvm.bitcast(pair if count == 2 else whole, op.operands[0])
            words = [element_of(raw, k) for k in range(2)] if count == 2 else [raw]
            words = [arith.extui(word, raw)] if bits == 8 else words
            text = f"st.global{suffix} [${count}], {data}{policy};"
            constraints = ",".join([letter] * count + pointers)
            llvm.inline_asm(None, words + inputs, text, constraints, has_side_effects=True)
            return []
        result = edit.struct_type([word, word]) if count == 2 else word
        text = f"ld.global{suffix} {data}, [${count}]{policy};"
        constraints = ",".join(["=" + letter] * count + pointers)
        raw = llvm.inline_asm(result, inputs, text, constraints, has_side_effects=True)
        if count == 2:
            raw = vector.from_elements(pair, [llvm.extractvalue(word, raw, [k]) for k in range(2)])
        return [llvm.bitcast(type_, arith.trunci(whole, raw) if bits == 8 else raw)]
