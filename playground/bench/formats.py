"""Results as flat records, and those as JSON. docs/results.md describes the format.

A result is its timings and a few flags, and a file holds the whole of it. csv_format.py has CSV.
"""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Mapping
from types import UnionType
from typing import Any, NamedTuple

from playground.bench.results import Timing, Work, plain
from playground.errors import Error

FORMAT, VERSION = "kernel-playground-results", 3
Record = dict[str, object]

TEXTS = ("name", "role", "arithmetic", "device", "versions", "error", "notes", "source", "bound")
DERIVED = ("median", "low", "high", "runs", "bytes_per_second", "flops_per_second")
_COUNTS = ("flops", "nbytes", "requested_bytes")
FLAGS = ("interrupted", "remembered")  # Each is true or false of a whole result.
BASELINE_KEY, PARAMETER_ORDER = "baseline_key", "parameter_order"
# What files before version 3 leave unsaid.
_UNESTIMATED: Record = {"estimated": False, "bound": ""}
# The version that added each of the columns that version 1 lacks.
_ADDED_IN = dict.fromkeys([*FLAGS, BASELINE_KEY, PARAMETER_ORDER, ""], 2)
_ADDED_IN |= dict.fromkeys(_UNESTIMATED, 3)
COLUMNS = {*TEXTS, *DERIVED, *_COUNTS, "samples", "kind", "format", *_ADDED_IN}
# Any other column is a parameter. A parameter that has a column's name gets this prefix.
_PARAMETER = "parameter "


class Contents(NamedTuple):
    """What a file holds. `flags` has those of `FLAGS` that are true."""

    kind: str
    records: list[Record]
    flags: frozenset[str] = frozenset()
    version: int = VERSION


def supported(version: int) -> int:
    if version > VERSION:
        raise Error(
            f"the file has version {version} of the results format, and this release reads up to "
            f"{VERSION}",
            "upgrade kernel-playground",
        )
    return version


def _column_of(parameter: str) -> str:
    is_taken = parameter in COLUMNS or parameter.startswith(_PARAMETER)
    return _PARAMETER + parameter if is_taken else parameter


def parameter_columns(columns: Iterable[str]) -> list[str]:
    return [column for column in columns if column not in COLUMNS]


def current_name(column: str, version: int) -> str:
    """The name today of a column of an older file, in which it may have been a parameter's."""
    return _column_of(column) if version < _ADDED_IN.get(column, 0) else column


def completed(record: Record, version: int) -> Record:
    """A record of an older file, with the fields that a timing has gained since."""
    return record | _UNESTIMATED if version < 3 else record


def record_of(timing: Timing) -> Record:
    ran, work = bool(timing.samples), timing.work
    parameters = {_column_of(name): value for name, value in timing.parameters.items()}
    record: Record = {
        "name": timing.name,
        **parameters,
        **{name: getattr(timing, name) if ran else None for name in ("median", "low", "high")},
        "runs": len(timing.samples),
        "bytes_per_second": timing.bytes_per_second,
        "flops_per_second": timing.flops_per_second,
        **{name: getattr(work, name) for name in (*_COUNTS, "arithmetic")},
        "estimated": timing.estimated,
        "bound": timing.bound,
        "role": timing.role,
        "error": timing.error,
        "notes": "\n".join(timing.notes),
        "device": timing.hardware,
        "versions": timing.versions,
        "source": timing.source,
        "samples": list(timing.samples),
    }
    return record | dict.fromkeys(("low", "high", "runs")) if timing.estimated else record


def timing_of(record: Mapping[str, object]) -> Timing:
    """Raises KeyError, TypeError or ValueError if the record is not one of ours."""
    name, role, arithmetic, device, versions, error, notes, source, bound = (
        _typed(record, column, str) for column in TEXTS
    )
    samples = tuple(map(float, _typed(record, "samples", list)))
    flops, nbytes, requested = (_typed(record, each, int | float | None) for each in _COUNTS)
    if not all(0 < sample < math.inf for sample in samples):
        raise ValueError("a sample is not a positive number")
    if not all(count is None or 0 <= count < math.inf for count in (flops, nbytes, requested)):
        raise ValueError("a count of flops or bytes is negative or not finite")
    extra = parameter_columns(record)
    return Timing(
        name,
        samples,
        parameters={column.removeprefix(_PARAMETER): plain(record[column]) for column in extra},
        work=Work(flops, nbytes, requested, arithmetic),
        hardware=device,
        versions=versions,
        error=error,
        notes=(notes,),
        source=source,
        role=role,
        estimated=_typed(record, "estimated", bool),
        bound=bound,
    )


def _typed(record: Mapping[str, object], column: str, kind: type | UnionType) -> Any:
    if not isinstance(record[column], kind):
        raise TypeError(f"`{column}` holds {record[column]!r:.40}")
    return record[column]


def to_json(contents: Contents) -> str:
    """One record a line, so that a change to a file under version control is easy to read."""
    flags = {flag: flag in contents.flags for flag in FLAGS}
    head = json.dumps({"format": FORMAT, "version": VERSION, "kind": contents.kind, **flags})
    lines = ",\n".join(json.dumps(record) for record in contents.records)
    return f'{head[:-1]}, "records": [\n{lines}\n]}}\n'


def from_json(text: str) -> Contents:
    """Raises as `timing_of` does."""
    data = json.loads(text)
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise ValueError(f'its "format" is not "{FORMAT}"')
    version = supported(int(data["version"]))
    records = [
        completed({current_name(k, version): v for k, v in dict(record).items()}, version)
        for record in _typed(data, "records", list)
    ]
    flags = frozenset(flag for flag in FLAGS if flag in data and _typed(data, flag, bool))
    return Contents(data["kind"], records, flags, version)
