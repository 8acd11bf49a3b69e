"""Applies one atomic instruction for many lanes, as if they went one after another."""

from __future__ import annotations

import numpy as np

from playground.sim import floats
from playground.sim.values import Array, Function, Ints, raw

# The updates that NumPy can accumulate along a queue of lanes in one call.
UFUNCS: dict[str, np.ufunc] = {
    "add": np.add, "fadd": np.add, "sub": np.subtract, "fsub": np.subtract,
    "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor,
    "max": np.maximum, "umax": np.maximum, "min": np.minimum, "umin": np.minimum,
    "fmaximum": np.maximum, "fminimum": np.minimum, "fmax": np.fmax, "fmin": np.fmin,
}  # fmt: skip
UPDATES: dict[str, Function] = {
    **UFUNCS,
    "fmaximum": floats.maximum,
    "fminimum": floats.minimum,
    "xchg": lambda old, value: value,
    "cas": lambda old, expected, value: np.where(old == expected, value, old),
    "nand": lambda old, value: ~(old & value),
    "uinc_wrap": lambda old, limit: np.where(old >= limit, 0, old + 1),
    "udec_wrap": lambda old, limit: np.where((old == 0) | (old > limit), limit, old - 1),
    "usub_cond": lambda old, value: np.where(old >= value, old - value, old),
    "usub_sat": lambda old, value: old - np.minimum(old, value),
}
_LONG_QUEUE = 32


def update_of(operation: str, type_: str) -> str:
    """The key in `UPDATES` for an operation and a type as PTX spells them, such as "min", "u32"."""
    if "f" in type_:
        return f"f{operation}"
    if operation in ("min", "max") and type_[0] == "u":
        return f"u{operation}"
    return {"exch": "xchg", "inc": "uinc_wrap", "dec": "udec_wrap"}.get(operation, operation)


def apply(kind: str, words: Array, index: Ints, operands: list[Array]) -> tuple[Array, Array]:
    """Update `words[index]`, and return what each lane found there and what it left."""
    dtype = words.dtype
    if kind.startswith("u"):
        words, operands = raw(words), [raw(each) for each in operands]
    order = np.argsort(index, kind="stable")
    starts = np.flatnonzero(np.diff(index[order], prepend=-1))
    lengths = np.diff(starts, append=len(index))
    old, new = np.empty((2, len(index)), words.dtype)

    # The lanes that want one word form a queue. A long queue is served on its own...
    is_long = lengths > _LONG_QUEUE
    for start, length in zip(starts[is_long], lengths[is_long], strict=True):
        queue = order[start : start + length]
        history = _serve(kind, words[index[queue[:1]]], [each[queue] for each in operands])
        old[queue], new[queue], words[index[queue[0]]] = history[:-1], history[1:], history[-1]
    # ...and the short ones side by side: every first lane, then every second lane, and so on.
    starts, lengths = starts[~is_long], lengths[~is_long]
    for rank in range(lengths.max(initial=0)):
        lanes = order[starts[lengths > rank] + rank]
        old[lanes] = found = words[index[lanes]]
        new[lanes] = words[index[lanes]] = UPDATES[kind](found, *(x[lanes] for x in operands))
    return old.view(dtype), new.view(dtype)


def swap_pairs(words: Array, index: Ints, expected: Array, values: Array) -> tuple[Array, Array]:
    """As `apply`, for a compare-and-swap of two words at once. Each lane has a column."""
    old, new = np.empty((2, *index.shape), words.dtype)
    for lane, places in enumerate(index.T):
        old[:, lane] = words[places]
        if (words[places] == expected[:, lane]).all():
            words[places] = values[:, lane]
        new[:, lane] = words[places]
    return old, new


def _serve(kind: str, first: Array, operands: list[Array]) -> Array:
    """The values that one word takes: `first`, then one after each lane."""
    history = np.concatenate([first, operands[-1]])
    if kind == "xchg":
        return history
    signed_zeros = kind in ("fmaximum", "fminimum") and (np.signbit(history) & (history == 0)).any()
    if kind in UFUNCS and not signed_zeros:
        return UFUNCS[kind].accumulate(history, dtype=history.dtype)
    if kind.endswith("_wrap") and history.itemsize <= 4 and (history[1:] == history[1]).all():
        # The first lane leaves the word between 0 and the limit, and the others count round.
        start, limit = int(UPDATES[kind](first, history[1:2])[0]), int(history[1])
        steps = np.arange(len(history) - 1) * (1 if kind == "uinc_wrap" else -1)
        history[1:] = (start + steps) % (limit + 1)
        return history
    done = 0
    while done < len(history) - 1:  # Skip to the next lane that changes the word, as few do.
        current = history[done : done + 1]
        results = UPDATES[kind](current, *(each[done:] for each in operands))
        changes = np.flatnonzero(raw(results) != raw(current))
        history[done + 1 :] = current
        if not len(changes):
            break
        done += changes[0] + 1
        history[done] = results[changes[0]]
    return history
