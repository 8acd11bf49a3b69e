import dataclasses
import functools

import numpy as np
import pytest

import playground as pg
from playground.bench.benchmark import Benchmark
from playground.bench.results import Timing
from playground.display.text import duration
from playground.runtime.kernel import Launch
from tests.bench.kernels import arrays, scale


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def timed_target(request):
    with pg.use(request.param):
        yield


@pg.kernel
def add(x, amount=1):
    x[pg.global_id()] += amount


def test_a_kernel_is_timed_beside_its_checks_and_baselines(timed_target):
    x, seen = np.zeros(64, np.float32), set()

    def baseline(x, amount):
        seen.add((float(x[0]), amount))
        x += amount

    result = pg.bench(add[2, 32], x, amount=3, baselines={"NumPy": baseline})
    for timing in (result, result.checked, result.baselines["NumPy"]):
        assert 0 < timing.low <= timing.median <= timing.high
    assert seen == {(0, 3)}
    assert not x.any()


def test_a_device_array_is_left_as_it_was(timed_target):
    x = pg.to_device(np.arange(64, dtype=np.float32))
    pg.bench(add[2, 32], x)
    np.testing.assert_array_equal(x.numpy(), np.arange(64))


@pytest.mark.parametrize("kernel", [add, add.options(checked=False)])
@pytest.mark.parametrize("place", [np.asarray, pg.to_device])
def test_a_bad_kernel_raises_and_changes_nothing(timed_target, kernel, place):
    x = place(np.zeros(40, np.float32))
    with pytest.raises(pg.KernelError) as caught:
        pg.bench(kernel[2, 32], x)
    assert caught.value.kind == "bounds"
    assert not np.asarray(x).any()


def test_a_kernel_never_runs_on_its_own_output(timed_target):
    @pg.kernel
    def append(cursor, out):
        out[cursor[0]] = 1
        cursor[0] += 1

    memory = np.zeros(4096, np.int32)
    pg.bench(append[1, 1], np.zeros(1, np.int64), memory[:1])
    assert not memory.any()


def test_prints_appear_once(timed_target, capsys):
    @pg.kernel
    def greet():
        print("hello")

    pg.bench(greet[1, 1])
    assert capsys.readouterr().out == "hello\n"


@dataclasses.dataclass
class Box:
    inside: object


def test_a_callable_leaves_nested_strided_and_complex_arrays_alone():
    a, b, c = np.zeros(6), np.zeros(2, complex), np.zeros(())

    def change(nested, named):
        for array in (nested[0][0], nested[1].inside, named["c"]):
            array += 1

    result = pg.bench(change, ([a[::2]], Box(b)), named={"c": c})
    assert result.name == "change" and result.checked is None
    assert not (a.any() or b.any() or c.any())


def test_arrays_that_a_callable_captures_are_left_alone():
    x = np.zeros(32, np.float32)
    pg.bench(lambda: add[1, 32](x), baselines={"partial": functools.partial(np.add, x, 1, out=x)})
    assert not x.any()


@pytest.mark.parametrize("error", [KeyboardInterrupt, ValueError])
def test_arrays_are_restored_after_an_interrupt_or_an_error(error):
    x, calls = np.zeros(4), []

    def fail_later(x):
        x += 1
        calls.append(None)
        if len(calls) == 4:
            raise error

    with pytest.raises(error):
        pg.bench(fail_later, x)
    assert not x.any()


@pytest.mark.parametrize(
    ("subject", "options", "expected"),
    [
        (add, {}, r"pg.bench\(add\[blocks, threads\]"),
        (None, {}, "pass it uncalled"),
        (add.on("sim")[1, 1], {}, "pg.profile"),
        (add[0, 1], {}, "nothing to time"),
        (add[1, 1], {"baselines": [np.sum]}, "pass a dict"),
        (add[1, 1], {"baselines": {"sum": 3}}, "of type int"),
        (add[1, 1], {"wrong": 1}, "unexpected keyword"),
    ],
)
def test_bad_input_names_the_fix(subject, options, expected):
    with pytest.raises(pg.LaunchError, match=expected):
        pg.bench(subject, np.zeros(1), **options)


def test_text_and_plot_show_names_as_they_are():
    name = r"$\frac{$ <b>"
    checked, other = Timing("with checks", (2.2e-3,)), Timing(name, (6e-3,))
    result = Benchmark("k", (1e-3, 2e-3, 3e-3), "the CPU", checked, {name: other})
    assert repr(result).splitlines() == [
        "k on the CPU: 2 ms (1.5 ms to 2.5 ms, 3 runs)",
        "  with checks: 2.2 ms, checks cost less than the noise",
        f"  {name}: 6 ms, 3.00x the time",
    ]
    assert "checks cost +10%" in repr(dataclasses.replace(result, samples=(2e-3,)))
    (axes,) = result.plot().axes
    assert [label.get_text() for label in axes.get_yticklabels()] == ["k", "with checks", name]
    assert [bar.get_width() for bar in axes.patches] == pytest.approx([2, 2.2, 6])
    assert result._repr_png_()[0].startswith(b"\x89PNG")
    assert result.plot()._repr_png_() == result._repr_png_()  # So the figure shows in a notebook.


@pytest.mark.parametrize(
    ("seconds", "text"), [(4e-8, "40 ns"), (1.234e-5, "12.3 µs"), (9.999e-4, "1 ms"), (75, "75 s")]
)
def test_durations(seconds, text):
    assert duration(seconds) == text


def test_a_launch_is_timed_alike_with_keywords_and_without(on_cpu, monkeypatch):
    calls, launch = [], Launch.__call__

    def spy(self, *args, **kwargs):
        calls.append((args[2:], kwargs))
        launch(self, *args, **kwargs)

    monkeypatch.setattr(Launch, "__call__", spy)
    pg.bench(scale[2, 32], *arrays(), STEP=2, seconds=0)
    pg.tune(scale, *arrays(), space={"STEP": [2]}, grid=2, block=32, seconds=0, remember=False)
    assert calls and all(each == ((2,), {}) for each in calls)
