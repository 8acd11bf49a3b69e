"""`pg.load_results`: opens what `to_json` or `to_csv` wrote."""

from __future__ import annotations

from pathlib import Path

from playground.bench import csv_format, formats
from playground.bench.benchmark import Benchmark
from playground.bench.estimate.results import Estimate
from playground.bench.history import History
from playground.bench.report import File, Report
from playground.bench.roofline import Roofline
from playground.bench.sweep import Sweep
from playground.bench.tuning import Tuning
from playground.errors import Error

_KINDS: dict[str, type[Report]] = {
    each.kind: each for each in (Benchmark, Estimate, Sweep, Tuning, Roofline, History)
}


def load_results(path: File) -> Report:
    """The benchmark, estimate, sweep, tuning, roofline or history in a JSON or CSV file."""
    fix = "pass a file that a result's to_json or to_csv wrote"
    try:
        text = Path(path).expanduser().read_bytes().decode("utf-8-sig")
        is_json = text.lstrip().startswith(("{", "["))
        contents = formats.from_json(text) if is_json else csv_format.read(text)
        if contents.kind not in _KINDS:
            raise ValueError(f"{contents.kind!r} is not a kind of result")
        return _KINDS[contents.kind]._from_contents(contents)
    except UnicodeDecodeError:
        raise Error(
            f"{path} is not UTF-8 text", 'in a spreadsheet, save it as "CSV UTF-8"'
        ) from None
    except OSError as error:
        raise Error(f"{path!s:.200} cannot be read: {error.strerror}", fix) from None
    except KeyError as error:
        raise Error(f"{path} holds no results: it lacks the field {error}", fix) from None
    except (TypeError, ValueError) as error:
        raise Error(f"{path!s:.200} holds no results: {error}", fix) from None
