"""The files in saved/ were written by version 1 of the format. They must always open."""

import csv
import io
from pathlib import Path

import pytest

import playground as pg
from playground.bench import formats
from playground.bench.benchmark import Benchmark
from playground.bench.history import History
from playground.bench.results import Timing, Work
from playground.bench.roofline import Roofline
from playground.bench.sweep import Sweep
from playground.bench.tuning import Tuning

SAVED = Path(__file__).parent / "saved"
WHERE = {"hardware": "NVIDIA H100", "versions": "kernel-playground 0.1.0, cuda 12.8"}
WORK = Work(2000, 12000, 24000, "f32")


def timing(name, *samples, **fields):
    return Timing(name, samples, **{"work": WORK, **WHERE} | fields)


RESULTS = {
    "benchmark": Benchmark(
        "saxpy",
        (1e-3, 2e-3, 4e-3),
        "NVIDIA H100",
        timing("with checks", 3e-3, role="checked"),
        {"µ": timing("µ", 5e-3, role="baseline")},
        work=WORK,
        notes=("One.", "Two."),
        **WHERE,
    ),
    "sweep": Sweep((timing("a", 0.5, parameters={"n": 1}), timing("a", 1.0, parameters={"n": 2}))),
    "tuning": Tuning(
        (
            timing("k", 0.25, parameters={"block": (16, 8), "fma": True}, role="winner"),
            timing("k", parameters={"block": (64, 64), "fma": False}, error="Too\nlarge"),
        )
    ),
    "roofline": Roofline(
        (timing("k", 1e-6, role="compulsory"),),
        ceilings={
            name: timing(name, 1e-7, work=work, role="ceiling")
            for name, work in zip(
                ("f32", "memory", "cache", "launch"),
                (Work(9000), Work(None, 5000), Work(None, 50000), Work()),
                strict=True,
            )
        },
    ),
    "history": History((timing("k", 0.5, parameters={"version": 1}, source="def k():\n    ..."),)),
}


@pytest.mark.parametrize("kind", RESULTS)
def test_version_1_opens_whole_and_is_what_is_written(kind):
    result = RESULTS[kind]
    for suffix, text in (("json", result.to_json()), ("csv", result.to_csv())):
        path = SAVED / f"{kind}.{suffix}"
        loaded = pg.load_results(path)
        assert loaded == result and repr(loaded) == repr(result)
        assert text.splitlines() == path.read_text("utf-8-sig").splitlines()
    assert 5_000 < len(loaded._repr_png_()[0]) < 30_000


LABELS = [
    "=1+1",
    "+x",
    "-x",
    "@x",
    "\tx",
    " =x",
    "'x",
    "12",
    "true",
    "",
    'a,"b"\nc',
    r"$\frac{$<b>",
]


def test_labels_stay_text_and_come_back_as_they_were(tmp_path):
    names = ["=cmd", "median", "parameter x"]
    rows = (
        timing(text, 1.0, parameters=dict(zip(names, (text, -k, None), strict=True)), error=text)
        for k, text in enumerate(LABELS)
    )
    result = Sweep(tuple(rows))
    for write in (result.to_json, result.to_csv):
        text = write(tmp_path / "out")
        assert pg.load_results(tmp_path / "out") == result
    cells = {cell for row in csv.reader(io.StringIO(text)) for cell in row}
    risky = {cell for cell in cells if cell.lstrip()[:1] in set("=+-@") or cell[:1] == "\t"}
    assert risky == {str(-k) for k in range(1, len(LABELS))}
    assert "<b>" not in result.text_html() and result._repr_png_()


def test_a_file_that_a_spreadsheet_saved_opens(tmp_path):
    text = io.StringIO()
    rows = csv.reader(io.StringIO(RESULTS["tuning"].to_csv().replace("true", "TRUE")))
    csv.writer(text, delimiter=";").writerows([*rows, [""] * 5])
    (tmp_path / "a.csv").write_bytes(text.getvalue().encode())
    assert pg.load_results(tmp_path / "a.csv").best == {"block": (16, 8), "fma": True}


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (None, "cannot be read"),
        (b"", "no rows"),
        (b"\xff\xfe", "holds no results"),
        (b"[1]", '"format" is not'),
        (b"a,b\n1,2\n", "lacks the field 'format'"),
        (RESULTS["sweep"].to_json().encode()[:-20], "holds no results"),
        (RESULTS["sweep"].to_json().replace("[0.5]", "[-1]").encode(), "not a positive number"),
        (formats.to_json("poem", []).encode(), "not a kind"),
        (formats.to_json("sweep", []).replace(": 1", ": 2").encode(), "upgrade"),
    ],
)
def test_a_bad_file_is_refused_with_the_reason(content, expected, tmp_path):
    if content is not None:
        (tmp_path / "file").write_bytes(content)
    with pytest.raises(pg.Error, match=expected):
        pg.load_results(tmp_path / "file")
