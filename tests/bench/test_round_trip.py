"""Whatever a result holds, it loads from JSON and CSV equal, and prints and plots the same."""

import csv
import enum
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import playground as pg
from playground.bench import formats
from playground.bench.benchmark import Benchmark
from playground.bench.history import History
from playground.bench.results import Timing, Work, plain
from playground.bench.sweep import Sweep
from playground.bench.tuning import Tuning
from tests.bench.test_formats import LABELS, RESULTS


class Layout(enum.StrEnum):
    ROWS = "rows"


LOOKALIKES = ["True", "FALSE", "NaN", "null", "1,024", "1e5", "[1]", "{", " ", "\r", "\0", "\ufeff"]
texts = st.sampled_from([*LABELS, *LOOKALIKES]) | st.text(max_size=5)
names = st.sampled_from([*sorted(formats.COLUMNS), "parameter kind", "a;b"]) | texts
objects = st.sampled_from([pg.f16, np.sum, np.float32(0.1), np.str_("a"), Layout.ROWS, {"a": 1}])
scalars = st.none() | st.booleans() | st.integers() | st.floats() | texts | objects
values = st.recursive(scalars, lambda inner: st.lists(inner, max_size=2), max_leaves=3).map(plain)
parameters = st.dictionaries(st.sampled_from("mnk") | names, values, max_size=3)
counts = st.none() | st.integers(0, 2**70) | st.floats(0, 1e20)
samples = st.lists(st.floats(1e-9, 1e3), min_size=1, max_size=4).map(tuple)


def timings(*roles, samples=samples, parameters=parameters, error=st.just("")):  # noqa: B008
    return st.builds(
        Timing,
        texts,
        samples,
        parameters=parameters,
        work=st.builds(Work, counts, counts, counts, texts),
        hardware=texts,
        versions=texts,
        error=error,
        notes=st.lists(texts, max_size=2).map(tuple),
        source=texts,
        role=st.sampled_from(roles),
    )


def rows(timings):
    return st.lists(timings, max_size=3).map(tuple)


def benchmark(subject, checked, baselines):
    return replace(Benchmark._from_rows([subject]), checked=checked, baselines=baselines)


def history(timings):
    numbered = enumerate(timings, 1)
    return History(
        tuple(replace(t, parameters={**t.parameters, "version": k}) for k, t in numbered)
    )


failures = timings("", "candidate", samples=st.just(()), error=texts.filter(bool))
KINDS = {
    "benchmark": st.builds(
        benchmark,
        timings(""),
        st.none() | timings("checked"),
        st.dictionaries(texts, timings("baseline", ""), max_size=2),
    ),
    "sweep": st.builds(Sweep, rows(timings("") | failures), st.booleans()),
    "tuning": st.builds(
        Tuning,
        rows(timings("candidate", "finalist", "winner") | failures),
        st.booleans(),
        st.booleans(),
    ),
    "roofline": st.builds(
        replace,
        st.just(RESULTS["roofline"]),
        timings=rows(timings("compulsory", "requested")),
        interrupted=st.booleans(),
    ),
    "history": rows(timings("")).map(history),
}


@pytest.fixture(scope="module")
def loaded_copies(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "result"

    def copies(result):
        for save in (result.to_json, result.to_csv):
            save(path)
            yield pg.load_results(path)

    return copies


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(data=st.data())
def test_any_result_loads_equal_and_prints_the_same(kind, data, loaded_copies):
    result = data.draw(KINDS[kind])
    for loaded in loaded_copies(result):
        assert loaded == result and repr(loaded) == repr(result)
        assert loaded.to_json() == result.to_json()  # This also tells 1 from 1.0 and from True.


@pytest.mark.parametrize("kind", RESULTS)
def test_a_loaded_result_draws_the_same_picture(kind, loaded_copies):
    result = RESULTS[kind] if kind == "benchmark" else replace(RESULTS[kind], interrupted=True)
    assert {each._repr_png_()[0] for each in loaded_copies(result)} == {result._repr_png_()[0]}


def test_parameters_keep_their_order_in_each_row(loaded_copies):
    points = [{"m": 1, "n": 2}, {"k": 3, "n": 4}]
    result = Sweep(tuple(Timing("a", (1.0,), parameters=each) for each in points))
    assert all("a (k=3, n=4)" in repr(each) for each in loaded_copies(result))


def test_huge_cells_load_and_the_csv_modules_limit_is_left_alone(loaded_copies):
    limit = csv.field_size_limit()
    huge = Timing("a", tuple(np.linspace(1e-3, 2e-3, 20_000).tolist()), source="x\n" * limit)
    result = Sweep((huge,))
    assert list(loaded_copies(result)) == [result, result] and csv.field_size_limit() == limit


def test_a_replays_benchmark_loads_equal(loaded_copies):
    line = (
        "onednn_verbose,v1,primitive,exec,cpu,eltwise,jit:any,forward_inference,"
        "data:f32::blocked:a::f0,,alg:eltwise_relu alpha:0 beta:0,8,0.5"
    )
    with pg.use("cpu"):
        result = pg.verbose.replay(pg.verbose.parse(line).entries[0]).bench(seconds=0)
    for loaded in loaded_copies(result):
        assert loaded == result and repr(loaded) == repr(result)
        assert loaded.baselines["logged"].samples == (0.0005,)
