"""Results as flat records, and those as JSON or CSV. docs/results.md describes the format.

A result is nothing but its timings, so either file holds the whole of it.
"""

from __future__ import annotations

import csv
import io
import json
import math
from collections.abc import Iterable, Mapping
from types import UnionType
from typing import Any

from playground.bench.results import Timing, Work, plain

FORMAT, VERSION = "kernel-playground-results", 1
Record = dict[str, object]

_TEXTS = ("name", "role", "arithmetic", "device", "versions", "error", "notes", "source")
_NUMBERS = ("median", "low", "high", "runs", "bytes_per_second", "flops_per_second")
_COUNTS = ("flops", "nbytes", "requested_bytes")
_COLUMNS = {*_TEXTS, *_NUMBERS, *_COUNTS, "samples", "kind", "format"}
# Any other column is a parameter. A parameter that has a column's name gets this prefix.
_PARAMETER = "parameter "


def _column_of(parameter: str) -> str:
    is_taken = parameter in _COLUMNS or parameter.startswith(_PARAMETER)
    return _PARAMETER + parameter if is_taken else parameter


def record_of(timing: Timing) -> Record:
    ran, work = bool(timing.samples), timing.work
    parameters = {_column_of(name): value for name, value in timing.parameters.items()}
    return {
        "name": timing.name,
        **parameters,
        **{name: getattr(timing, name) if ran else None for name in ("median", "low", "high")},
        "runs": len(timing.samples),
        "bytes_per_second": timing.bytes_per_second,
        "flops_per_second": timing.flops_per_second,
        **{name: getattr(work, name) for name in (*_COUNTS, "arithmetic")},
        "role": timing.role,
        "error": timing.error,
        "notes": "\n".join(timing.notes),
        "device": timing.hardware,
        "versions": timing.versions,
        "source": timing.source,
        "samples": list(timing.samples),
    }


def timing_of(record: Mapping[str, object]) -> Timing:
    """Raises KeyError, TypeError or ValueError if the record is not one of ours."""
    name, role, arithmetic, device, versions, error, notes, source = (
        _typed(record, column, str) for column in _TEXTS
    )
    samples = tuple(map(float, _typed(record, "samples", list)))
    flops, nbytes, requested = (_typed(record, each, int | float | None) for each in _COUNTS)
    if not all(0 < sample < math.inf for sample in samples):
        raise ValueError("a sample is not a positive number")
    extra = (column for column in record if column not in _COLUMNS)
    return Timing(
        name,
        samples,
        parameters={column.removeprefix(_PARAMETER): plain(record[column]) for column in extra},
        work=Work(flops, nbytes, requested, arithmetic),
        hardware=device,
        versions=versions,
        error=error,
        notes=tuple(notes.split("\n")) if notes else (),
        source=source,
        role=role,
    )


def _typed(record: Mapping[str, object], column: str, kind: type | UnionType) -> Any:
    if not isinstance(record[column], kind):
        raise TypeError(f"`{column}` holds {record[column]!r:.40}")
    return record[column]


def to_json(kind: str, records: Iterable[Record]) -> str:
    """One record a line, so that a change to a file under version control is easy to read."""
    head = json.dumps({"format": FORMAT, "version": VERSION, "kind": kind})
    lines = ",\n".join(json.dumps(record) for record in records)
    return f'{head[:-1]}, "records": [\n{lines}\n]}}\n'


def to_csv(kind: str, records: list[Record]) -> str:
    columns = list(dict.fromkeys(column for record in records for column in record)) or ["name"]
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_guarded, [*columns, "kind", "format"]))
    for record in records:
        cells = (_cell(column, record[column]) if column in record else "" for column in columns)
        writer.writerow([*cells, kind, f"{FORMAT} {VERSION}"])
    return text.getvalue()


def _guarded(text: str) -> str:
    """A spreadsheet runs a cell that starts like a formula. An apostrophe makes it text."""
    risky = text.startswith(("'", "\t", "\r", "\n")) or text.lstrip()[:1] in set("=+-@")
    return "'" + text if risky else text


def _cell(column: str, value: object) -> str:
    """A value as JSON. A string goes without quotes, unless it would be read as something else."""
    if isinstance(value, str) and (column in _TEXTS or (value and _parsed(value) == value)):
        return _guarded(value)
    return "" if value is None and column in _COLUMNS else json.dumps(value)


def _parsed(cell: str) -> object:
    """The value that a cell spells in JSON, or else its text. Spreadsheets save true as TRUE."""
    try:
        return json.loads(cell.lower() if cell in ("TRUE", "FALSE") else cell)
    except ValueError:
        return cell


def parse(text: str) -> tuple[int, str, list[Record]]:
    """The version, the kind and the records. Raises as `timing_of` does."""
    if text.lstrip().startswith(("{", "[")):
        data = json.loads(text)
        if not isinstance(data, dict) or data.get("format") != FORMAT:
            raise ValueError(f'its "format" is not "{FORMAT}"')
        return int(data["version"]), data["kind"], data["records"]
    # A spreadsheet may save with semicolons or tabs. The first column is always `name`.
    delimiter = next((mark for mark in ";\t" if text.replace('"', "", 2)[4:5] == mark), ",")
    try:
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
        rows = [row for row in reader if "".join(row).strip()]
    except csv.Error as error:
        raise ValueError(error) from None
    if len(rows) < 2:
        raise ValueError("it has no rows")
    header, *body = ([cell.removeprefix("'") for cell in row] for row in rows)
    records: list[Record] = [
        {
            column: cell if column in _TEXTS else _parsed(cell) if cell else None
            for column, cell in zip(header, row, strict=False)
            if cell or column in _COLUMNS
        }
        for row in body
    ]
    return int(str(records[0]["format"]).removeprefix(FORMAT)), str(records[0]["kind"]), records
