"""Finds the parts of an entry that were kept without being understood.

A newer oneDNN may have added them. Any of them could change what the primitive computes, so
neither a replay nor a reproducer goes on without it.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from playground.onednn.entry import Entry
from playground.onednn.post_ops import UnknownPostOp

# The auxiliary keys of each kind of primitive, besides `alg`.
_AUX_KEYS = {
    "batch_normalization": ("flags",),
    "concat": ("axis",),
    "eltwise": ("alpha", "beta"),
    "group_normalization": ("flags",),
    "layer_normalization": ("flags",),
    "logsoftmax": ("axis",),
    "matmul": ("runtime_dims_masks",),
    "reduction": ("p", "eps"),
    "reorder": ("runtime-dim-mask",),
    "rnn": ("direction", "activation", "flags"),
    "shuffle": ("axis", "group"),
    "softmax": ("axis",),
}
_TENSOR = re.compile(r"diff|src|wei|bia|dst|data|ws|stats|scale|shift")
# The sizes of the zero-point compensation that a GPU convolution keeps with its weights.
_COMPENSATION = re.compile(r"z(?:[iopd][dhw]|s)-?\d+")
_MODES = ("", "dynamic_mx", "dynamic_fp")


def first_unknown(entry: Entry) -> str | None:
    """The text of one, from the descriptors, the attributes or the auxiliary field."""
    return next(_unknown_parts(entry), None)


def _unknown_parts(entry: Entry) -> Iterator[str]:
    for tensor in entry.descriptors:
        flags = tensor.flags.other
        if "convolution" in entry.kind:
            flags = tuple(flag for flag in flags if not _COMPENSATION.fullmatch(flag))
        yield from flags
        if not tensor.is_absent and not _TENSOR.match(tensor.arg):
            yield str(tensor)
    given = entry.attributes
    yield from (word for word in given.unknown if not word.startswith("rnn_data_qparams:"))
    yield from (op.text for op in given.post_ops if isinstance(op, UnknownPostOp))
    quantizations = [*given.scales.values(), *given.zero_points.values(), given.output_scale]
    for each in (*quantizations, *given.precomputed_reductions.values()):
        if each and each.mode not in _MODES:
            yield each.mode
    for key, value in entry.aux.items():
        if key != "alg" and key not in _AUX_KEYS.get(entry.kind, ()):
            yield f"{key}:{value}".removesuffix(":")
