"""The records of a result as CSV, which may come back from a spreadsheet or from pandas."""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Sequence

from playground.bench import formats
from playground.bench.formats import FLAGS, FORMAT, PARAMETER_ORDER, TEXTS, Contents, Record

# "0,5" is a half where the decimal mark is a comma, and "1,024" is a thousand and more elsewhere.
_NUMBER_WITH_COMMAS = re.compile(r"-?\d[\d.]*(,\d[\d.]*)+([eE][-+]?\d+)?")


def write(contents: Contents) -> str:
    """Each row repeats what is known of the whole result, so that rows can be sorted or removed."""
    whole = {flag: flag in contents.flags for flag in FLAGS}
    whole_cells = [*map(json.dumps, whole.values()), contents.kind, f"{FORMAT} {formats.VERSION}"]
    order = formats.parameter_columns(_columns_of(contents.records))
    records = [_with_own_order(record, order) for record in contents.records]
    columns = _columns_of(records)
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_guarded, [*columns, *whole, "kind", "format"]))
    for record in records or [{}]:  # A result with no timings still needs a row for its kind.
        cells = (_cell(column, record[column]) if column in record else "" for column in columns)
        writer.writerow([*cells, *whole_cells])
    return text.getvalue()


def _columns_of(records: Sequence[Record]) -> list[str]:
    return list(dict.fromkeys(["name", *(column for record in records for column in record)]))


def _with_own_order(record: Record, order: Sequence[str]) -> Record:
    """The record, with the order of its parameters if that is not the order of the columns."""
    own = formats.parameter_columns(record)
    if own == [column for column in order if column in record]:
        return record
    return record | {PARAMETER_ORDER: own}


def _guarded(text: str) -> str:
    """A spreadsheet runs a cell that starts like a formula. An apostrophe makes it text."""
    risky = text.startswith(("'", "\t", "\r", "\n")) or text.lstrip()[:1] in set("=+-@")
    return "'" + text if risky else text


def _cell(column: str, value: object) -> str:
    """A value as JSON. A string goes without quotes, unless it would be read as something else."""
    if isinstance(value, str) and (column in TEXTS or _reads_as_itself(value)):
        return _guarded(value)
    return "" if value is None and column in formats.COLUMNS else json.dumps(value)


def _reads_as_itself(text: str) -> bool:
    try:
        return bool(text) and _value_of(text, formats.VERSION) == text
    except ValueError:
        return False


def _value_of(cell: str, version: int) -> object:
    """The value that a cell spells in JSON, or else its text."""
    if cell in ("TRUE", "FALSE"):  # As a spreadsheet saves them.
        return cell == "TRUE"
    if version > 1:  # Version 1 wrote text that looks like these without quotes.
        if cell in ("True", "False"):  # As pandas saves them.
            return cell == "True"
        if _NUMBER_WITH_COMMAS.fullmatch(cell):
            raise ValueError(f"{cell!r} is ambiguous: write numbers as 1024.5, with no commas")
    try:
        return json.loads(cell)
    except (ValueError, RecursionError):
        return cell


def read(text: str) -> Contents:
    """Raises KeyError, TypeError or ValueError if the text is not what `write` gives."""
    header, rows = _table_of(text)
    stamps = {(row["kind"].strip(), row["format"].strip()) for row in rows.values()}
    if len(stamps) > 1:
        raise ValueError("its rows differ in `kind` or `format`, so they are not of one result")
    ((kind, stamp),) = stamps
    version = formats.supported(int(stamp.removeprefix(FORMAT)))
    records, flags = [], set()
    for number, row in rows.items():
        try:
            record = _record_of(row, version)
        except ValueError as error:
            raise ValueError(f"in row {number}, {error}") from None
        flags |= {flag for flag in FLAGS if record.pop(flag, None) is True}
        if "samples" in header or record.get("name"):
            records.append(record)
    return Contents(kind, records, frozenset(flags), version)


def _table_of(text: str) -> tuple[list[str], dict[int, dict[str, str]]]:
    """The header, and each row's cells by column. Rows are numbered as in a spreadsheet."""
    # A spreadsheet may save with semicolons or tabs, and its user may add a title above the header.
    for delimiter in ",;\t":
        header: list[str] = []
        rows = {}
        for number, cells in enumerate(_rows_of(text, delimiter), 1):
            if not header and {"name", "kind", "format"} <= set(cells):
                header = cells
            elif header and cells != header and "".join(cells).strip():
                if len(cells) < len(header) or any(cells[len(header) :]):
                    raise ValueError(f"row {number} has {len(cells)} cells, not {len(header)}")
                rows[number] = dict(zip(header, cells, strict=False))
        if rows:
            return header, rows
    raise ValueError("it has no rows under a header with the columns name, kind and format")


def _rows_of(text: str, delimiter: str) -> list[list[str]]:
    # The samples of one timing can be far longer than the cell that the csv module expects.
    usual_limit = csv.field_size_limit(len(text) + 1)
    try:
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
        return [[cell.removeprefix("'") for cell in row] for row in reader]
    except csv.Error as error:
        raise ValueError(error) from None
    finally:
        csv.field_size_limit(usual_limit)


def _record_of(row: dict[str, str], version: int) -> Record:
    record: Record = {}
    for column, cell in row.items():
        column = formats.current_name(column, version)
        if column in formats.DERIVED or not column:  # pandas adds its index with no name.
            continue
        if column in TEXTS:
            record[column] = cell
        elif cell:
            record[column] = _value_of(cell, version)
        elif column in formats.COLUMNS:
            record[column] = None
    if isinstance(order := record.pop(PARAMETER_ORDER, None), list):
        columns = (formats.current_name(column, version) for column in order)
        record = {column: record[column] for column in columns if column in record} | record
    return formats.completed(record, version)
