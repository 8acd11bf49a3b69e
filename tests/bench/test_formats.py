"""The files in saved/ were written by each version of the format. They must always open."""

import csv
import io
from dataclasses import replace
from pathlib import Path

import pytest

import playground as pg
from playground.bench import formats
from playground.bench.benchmark import Benchmark
from playground.bench.estimate.results import Estimate, LaunchCost, LineCost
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
def test_version_1_opens_whole(kind):
    for suffix in ("json", "csv"):
        loaded = pg.load_results(SAVED / f"{kind}.{suffix}")
        assert loaded == RESULTS[kind] and repr(loaded) == repr(RESULTS[kind])
    assert 5_000 < len(loaded._repr_png_()[0]) < 50_000


@pytest.mark.parametrize("suffix", ["json", "csv"])
def test_version_1_keeps_parameters_that_version_2_would_read_otherwise(suffix, tmp_path):
    text = (SAVED / f"tuning.{suffix}").read_text("utf-8").replace("fma", "interrupted")
    text = text.replace("true", '"True"').replace("false", '"16,8"')
    (tmp_path / "old").write_text(text, "utf-8")
    loaded = pg.load_results(tmp_path / "old")
    assert [each.parameters["interrupted"] for each in loaded.timings] == ["True", "16,8"]
    assert not loaded.interrupted


VERSION_2 = {
    "benchmark": replace(RESULTS["benchmark"], baselines={"key": timing("µ", 5e-3)}),
    "tuning": replace(RESULTS["tuning"], interrupted=True),
}


@pytest.mark.parametrize("kind", VERSION_2)
def test_version_2_opens_whole(kind):
    for suffix in ("json", "csv"):
        assert pg.load_results(SAVED / f"{kind}-2.{suffix}") == VERSION_2[kind]


@pytest.mark.parametrize("name", ["tuning.json", "tuning.csv", "tuning-2.json", "tuning-2.csv"])
def test_older_versions_keep_parameters_with_the_names_of_version_3s_columns(name, tmp_path):
    text = (SAVED / name).read_text("utf-8").replace("fma", "estimated").replace("block", "bound")
    (tmp_path / "old").write_text(text, "utf-8")
    loaded = pg.load_results(tmp_path / "old")
    assert loaded.best == {"bound": (16, 8), "estimated": True}
    assert not loaded.estimated and not loaded.timings[0].bound
    for write in (loaded.to_json, loaded.to_csv):
        write(tmp_path / "new")
        assert pg.load_results(tmp_path / "new") == loaded


def test_version_2_keeps_the_order_of_such_parameters(tmp_path):
    rows = (
        timing("a", 1.0, parameters=dict.fromkeys(names, 1)) for names in (["n", "M"], ["M", "n"])
    )
    text = Sweep(tuple(rows)).to_csv().replace("results 3", "results 2")
    text = text.replace(",estimated,bound,", ",x,y,").replace("M", "bound")
    (tmp_path / "old").write_text(text, "utf-8")
    assert list(pg.load_results(tmp_path / "old").timings[1].parameters)[:2] == ["bound", "n"]


ESTIMATED = {"hardware": "H100 (estimate)", "estimated": True, "bound": "DRAM"}
VERSION_3 = {
    "estimate": Estimate(
        "k",
        (9e-6,),
        work=WORK,
        limits={"DRAM": 5e-6, "launch": 4e-6},
        lines=(LineCost("k", 3, "y[i] = x[i]", 4e-6, "DRAM"), LineCost("k", 2, "", 1e-6, "DRAM")),
        launches=(LaunchCost("k", 9e-6, "DRAM", 64, 16, 0, 8, 1.0, "warps", 0.5, 1980.0, 1, 2, 3),),
        **ESTIMATED,
    ),
    "tuning": Tuning((timing("k", 0.25, parameters={"bound": 1}, role="winner", **ESTIMATED),)),
}


@pytest.mark.parametrize("kind", VERSION_3)
def test_version_3_opens_whole_and_is_what_is_written(kind):
    result = VERSION_3[kind]
    for suffix, text in (("json", result.to_json()), ("csv", result.to_csv())):
        path = SAVED / f"{kind}-3.{suffix}"
        assert pg.load_results(path) == result
        assert text.splitlines() == path.read_text("utf-8-sig").splitlines()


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
    assert "$<b>" not in result.text_html() and result._repr_png_()


def respelled(rows, spellings):
    return [[spellings.get(cell, cell) for cell in row] for row in rows]


EDITS = {
    "a spreadsheet's booleans": lambda rows: respelled(rows, {"true": "TRUE", "false": "FALSE"}),
    "pandas's booleans": lambda rows: respelled(rows, {"true": "True", "false": "False"}),
    "pandas's index": lambda rows: [[k or "", *row] for k, row in enumerate(rows)],
    "a title and empty rows": lambda rows: [["My kernel"], [], *rows, [""] * 5],
    "empty columns": lambda rows: [[*row, "", ""] for row in rows],
    "moved columns": lambda rows: [[*row[3:], *row[:3]] for row in rows],
    "a median with a decimal comma": lambda rows: respelled(rows, {"0.25": "0,25"}),
}


def resaved(result, edit, path, delimiter=","):
    rows = edit(list(csv.reader(io.StringIO(result.to_csv()))))
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows(rows)
    return pg.load_results(path)


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("edit", EDITS)
def test_a_file_that_another_program_saved_opens(edit, delimiter, tmp_path):
    result = VERSION_2["tuning"]
    assert resaved(result, EDITS[edit], tmp_path / "a.csv", delimiter) == result


def test_sorted_rows_keep_their_parts(tmp_path):
    history = History(tuple(timing("k", 1 / n, parameters={"version": n}) for n in (1, 2)))
    for result in (RESULTS["benchmark"], history, VERSION_3["estimate"]):
        assert resaved(result, lambda rows: [rows[0], *rows[:0:-1]], tmp_path / "a.csv") == result


def with_first_estimated(result):
    return result.to_json().replace('"estimated": false', '"estimated": true', 1).encode()


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (None, "cannot be read"),
        (b"", "no rows"),
        (b"\xff\xfe", "not UTF-8"),
        (b"[1]", '"format" is not'),
        (b"a,b\n1,2\n", "header with the columns"),
        (RESULTS["sweep"].to_json().encode()[:-20], "holds no results"),
        (RESULTS["sweep"].to_csv().encode()[:-40], "row 3 has 23 cells"),
        (RESULTS["sweep"].to_json().replace("[0.5]", "[-1]").encode(), "not a positive number"),
        (RESULTS["sweep"].to_json().replace("12000,", "NaN,").encode(), "not finite"),
        (RESULTS["sweep"].to_csv().replace("a,2,", 'a,"0,5",').encode(), "row 3, '0,5' is ambig"),
        (RESULTS["sweep"].to_csv().replace("sweep", "tuning", 1).encode(), "not of one result"),
        (formats.to_json(formats.Contents("poem", [])).encode(), "not a kind"),
        (Sweep(()).to_json().replace(": 3", ": 4").encode(), "upgrade"),
        (Sweep(()).to_csv().replace("results 3", "results 4").encode(), "upgrade"),
        (with_first_estimated(RESULTS["benchmark"]), "holds measurements"),
        (with_first_estimated(RESULTS["roofline"]), "both estimates and measurements"),
        (VERSION_3["estimate"].to_json().replace("true", "false").encode(), "one estimated time"),
    ],
)
def test_a_bad_file_is_refused_with_the_reason(content, expected, tmp_path):
    if content is not None:
        (tmp_path / "file").write_bytes(content)
    with pytest.raises(pg.Error, match=expected):
        pg.load_results(tmp_path / "file")
