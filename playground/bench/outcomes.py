"""What a call produced, and whether that agrees with what another produced."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from playground import dtypes
from playground.bench.snapshots import as_array
from playground.runtime import arrays

_CHUNK = 1 << 20


@dataclass(frozen=True)
class Outcome:
    """What one call returned, the arrays that it wrote, and its other arrays, by name."""

    returned: list[np.ndarray]
    written: dict[str, np.ndarray] = field(default_factory=dict)
    untouched: Mapping[str, np.ndarray] = field(default_factory=dict)


def results_in(value: object) -> list[np.ndarray]:
    """Copies of the arrays and numbers in what a call returned."""
    if isinstance(value, np.ndarray | np.generic | numbers.Number):
        return [np.array(value)]
    if isinstance(value, tuple | list) and value:
        if all(isinstance(each, numbers.Number) for each in value) and isinstance(value, list):
            return [np.array(value)]
        return [array for each in value for array in results_in(each)]
    if getattr(value, "requires_grad", False) and hasattr(value, "detach"):
        value = value.detach()  # torch will not share a tensor that needs a gradient.
    array = as_array(value)
    return [np.array(arrays.to_numpy(array))] if array else []


def identical(a: np.ndarray, b: np.ndarray) -> bool:
    if a.dtype.kind in "OT" or a.itemsize not in (1, 2, 4, 8):
        return a.tobytes() == b.tobytes()
    bits = f"u{a.itemsize}"  # As bits, so that a NaN equals itself.
    return np.array_equal(np.asarray(a).view(bits), np.asarray(b).view(bits))


def disagreement(actual: Outcome, expected: Outcome, tolerance: float | None) -> str | None:
    """How `actual` falls short of `expected`, or None if it holds every one of its results.

    A result may be written by one and returned by the other. Scratch arrays are not compared.
    """
    everything = [*actual.returned, *actual.written.values(), *actual.untouched.values()]
    coarsest = max(map(_tolerance_of, everything), default=0)
    wanted = [*expected.written.items(), *(("", each) for each in expected.returned)]
    if not wanted:  # The reference left everything as it was, and so must this.
        wanted = [(k, expected.untouched[k]) for k in actual.written if k in expected.untouched]
    own = {f"`{name}`": array for name, array in actual.written.items()}
    own |= {f"result {k}" if k else "the result": v for k, v in enumerate(actual.returned)}
    own = own or {f"`{name}`": array for name, array in actual.untouched.items()}
    for name, array in wanted:
        choices = {f"`{name}`": own[f"`{name}`"]} if f"`{name}`" in own else own
        fitting = {k: v for k, v in choices.items() if _fits(v, array)}
        if not fitting:
            return f"it has no result of shape {array.shape}"
        found = [_difference(k, v, array, coarsest, tolerance) for k, v in fitting.items()]
        if all(found):
            return found[-1]
    return None


def _tolerance_of(array: np.ndarray) -> float:
    """The relative error allowed by default. Integers must be equal."""
    name = np.finfo(array.dtype).dtype.name if array.dtype.kind == "c" else array.dtype.name
    return next((each.tolerance for each in dtypes.FLOATS if each.numpy.name == name), 0)


def _fits(a: np.ndarray, b: np.ndarray) -> bool:
    """Whether the shapes match. A kernel's output may be flat, or have axes of size 1."""
    a, b = a.squeeze(), b.squeeze()
    return a.shape == b.shape or (a.size == b.size and 1 in (a.ndim, b.ndim))


def _difference(
    name: str, actual: np.ndarray, expected: np.ndarray, default: float, given: float | None
) -> str | None:
    """Describes where two arrays differ by more than the relative error allowed, if they do.

    `given` is the tolerance that the user passed, if any. It also applies to integers.
    """
    a, b = np.ravel(actual), np.ravel(expected)
    if a.dtype == b.dtype and identical(a, b):
        return None
    is_number = all(x.dtype.kind in "biufc" or x.dtype in dtypes.BY_NUMPY for x in (a, b))
    if not is_number or (a.dtype.kind in "biu" and b.dtype.kind in "biu" and not given):
        wrong = np.asarray(a != b)
    else:
        share = max(default, _tolerance_of(b)) if given is None else given
        wide = np.complex128 if "c" in (a.dtype.kind, b.dtype.kind) else np.float64
        # A sum that cancels to nearly 0 still has the rounding error of its terms. So an error is
        # also allowed if it is small beside a typical element, which a sample estimates.
        sizes = np.abs(b[:: len(b) // 4099 + 1].astype(wide))
        sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
        floor = share * float(np.median(sizes)) if len(sizes) else 0.0
        wrong = np.empty(len(a), np.bool_)
        for start in range(0, len(a), _CHUNK):
            part = slice(start, start + _CHUNK)
            x, y = a[part].astype(wide), b[part].astype(wide)
            wrong[part] = ~np.isclose(x, y, rtol=share, atol=floor, equal_nan=True)
    if not wrong.any():
        return None
    if actual.ndim == 0:
        return f"{name} is {a[0]!s}, not {b[0]!s}"
    first = int(wrong.argmax())
    index = ", ".join(str(int(k)) for k in np.unravel_index(first, actual.shape))
    return (
        f"{name} differs in {np.count_nonzero(wrong):,} of {len(a):,} elements. "
        f"At [{index}] it has {a[first]!s}, not {b[first]!s}"
    )
