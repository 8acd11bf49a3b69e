"""The checker and its reports, on puzzles defined as a teacher would."""

import runpy
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pytest

import playground as pg
from playground.course.puzzles import puzzle as registry
from playground.course.puzzles.comparison import Comparison

Case, PuzzleError, define = pg.puzzles.Case, pg.puzzles.PuzzleError, pg.puzzles.define
ONES = np.ones(4, np.float32)


@pytest.fixture(autouse=True)
def own_puzzles(monkeypatch):
    monkeypatch.setattr(registry, "_defined", dict(registry._defined))


def doubling(rng):
    """Double `x`."""
    x = rng.uniform(1, 2, pg.puzzles.ragged(rng, 32, 40, 200)).astype(np.float32)
    return Case(grid=pg.cdiv(len(x), 32), block=32, inputs={"x": x}, outputs={"out": 2 * x})


@pg.kernel
def right(out, x, factor=2):
    if (i := pg.global_id()) < len(x):
        out[i] = factor * x[i]


@pg.kernel
def skips_the_last(x, out):
    if (i := pg.global_id()) < len(x) - 1:
        out[i] = 2 * x[i]


@pg.kernel
def spoils_its_input(x, out):
    if (i := pg.global_id()) < len(x):
        x[i] *= 2
        out[i] = x[i]


@pg.kernel
def never_ends(x, out):
    i = 0
    while i < len(x):
        out[0] = 1


@pg.kernel
def misspelt(x, out):
    out[0] = pg.threadid()


@pg.kernel
def wants_ints(x: pg.GlobalTensor[pg.i32], out):
    out[0] = 1


@pg.kernel
def renamed(a, b):
    b[0] = a[0]


@pg.kernel
def untouched(x, out):
    """To do."""
    ...


@pytest.mark.parametrize(
    ("kernel", "reason", "words"),
    [
        (right, None, "Solved: doubling. Right on 4 random cases"),
        (skips_the_last, "unwritten", "No thread writes 1 of the"),
        (spoils_its_input, "input", "the kernel changed `x[0]`"),
        (never_ends, "endless", "Does every loop end"),
        (misspelt, "compile", "threadid"),
        (wants_ints, "launch", "i32"),
        (renamed, "signature", "must take `(x, out)`, but it takes `(a, b)`"),
        (pg.tile_kernel(right), "signature", "needs a thread kernel"),
        (untouched, "empty", "Not started"),
    ],
)
def test_each_fault_is_reported_and_none_is_raised(kernel, reason, words):
    report = define(doubling, max_steps=2000).check(kernel)
    assert (report.reason, bool(report)) == (reason, reason is None), report
    assert words in str(report)


def test_inputs_are_fresh_each_time_and_a_seed_repeats_them():
    puzzle = define(doubling)
    reports = [puzzle.check(skips_the_last) for _ in range(3)]
    assert len({report.case.inputs["x"].tobytes() for report in reports}) > 1
    first = reports[0]
    assert f"seed={first.seed}" in str(first)
    assert str(puzzle.check(skips_the_last, seed=first.seed)) == str(first)
    assert len(first.case.inputs["x"]) == min(len(x.inputs["x"]) for x in puzzle.cases(first.seed))


@pytest.mark.parametrize("dtype", [np.uint8, np.bool_, pg.bf16.numpy])
def test_junk_never_passes_for_an_answer(dtype):
    @define
    def anything(rng):
        """The answers cover every value that junk can have."""
        x = rng.integers(70, 120, 500).astype(dtype)
        return Case(grid=1, block=1, inputs={"x": x}, outputs={"out": x})

    @pg.kernel
    def idle(x, out):
        return

    @pg.kernel
    def always_99(x, out):
        for i in range(len(out)):
            out[i] = 99

    assert "500 not written" in str(anything.check(idle))
    assert "not written" not in str(anything.check(always_99))  # Some of the junk is 99 too.


@pytest.mark.parametrize(("factor", "reason"), [(2, None), (0, "wrong"), (2.01, "wrong")])
def test_small_answers_are_judged_as_strictly_as_others(factor, reason):
    @define
    def faint(rng):
        """Double `x`."""
        x = rng.uniform(1e-7, 1e-6, 20).astype(np.float32)
        return Case(grid=1, block=32, inputs={"x": x, "factor": factor}, outputs={"out": 2 * x})

    assert faint.check(right).reason == reason


def test_no_seed_lets_an_idle_kernel_pass():
    @define(trials=1)
    def seldom(rng):
        """Clear `x`, which most often is clear already."""
        x = ONES * (rng.random() < 0.2)
        return Case(grid=1, block=1, inputs={"x": x}, outputs={"x": 0 * x})

    @pg.kernel
    def idle(x):
        return

    assert {seldom.check(idle, seed=seed).reason for seed in range(8)} == {"unwritten"}


@pytest.mark.parametrize(
    "starter",
    [
        None,
        "TWO = 2",
        "def doubling_of(v):\n    return 2 * v\n\ndef doubling(x, out):\n    pass",
        "@pg.kernel(fma=False)\ndef doubling(x, out):\n    pass",
    ],
)
def test_a_puzzles_cell_leaves_the_puzzles_variable_alone(starter, tmp_path):
    puzzle = define(doubling, hints=["gentle"], starter=starter)
    (tmp_path / "cell.py").write_text(puzzle.cell)
    variables = runpy.run_path(tmp_path / "cell.py", {"doubling": puzzle})
    assert variables["doubling"] is puzzle
    kernel = variables["my_doubling"]
    assert puzzle.cell.count("@pg.kernel") == 1 and pg.puzzles.get(kernel) is puzzle
    assert pg.puzzles.check(kernel).reason == "empty" and "gentle" in str(pg.puzzles.hint(kernel))


def test_what_a_kernel_prints_before_a_race_is_shown(capsys):
    @pg.kernel
    def chatty(x, out):
        if pg.global_id() == 3:
            print("here")
        out[0] = pg.global_id()

    assert define(doubling).check(chatty).reason == "race"
    assert capsys.readouterr().out == "here\n"


def test_hints_come_one_at_a_time():
    define(doubling, hints=["gentle", "plain"])
    assert str(pg.puzzles.hint("doubling")) == "Hint 1 of 2: gentle"
    for _ in range(2):
        assert str(pg.puzzles.hint("doubling")) == "Hint 1 of 2: gentle\nHint 2 of 2: plain"
    assert "no hints" in str(define(doubling).hint())


def test_the_picture_in_plain_text():
    expected = np.arange(6).reshape(2, 3)
    got = np.array([[0, 1, 99], [3, -4, 5]])
    assert [
        line.split() for line in str(Comparison("out", got == 99, got, expected, 0)).split("\n")
    ] == [
        "All of out[2, 3]: 4 right (.), 1 not written (?), 1 wrong (X)".split(),
        ["..?"],
        [".X."],
        ["expected", "0", "1", "2"],
        ["0", "0", "1", "2"],
        ["1", "3", "4", "5"],
        ["got", "0", "1", "2"],
        ["0", "0", "1", "?"],
        ["1", "3", "-4X", "5"],
    ]


@pytest.mark.parametrize("shape", [(1,), (100_003,), (301, 299), (3, 5, 7)])
def test_the_picture_stays_small_and_loses_no_fault(shape):
    expected = np.zeros(shape)
    got = expected.copy()
    got.flat[-1] = np.nan
    picture = Comparison("out", got == 9, got, expected, 1e-4)
    assert picture.first == tuple(n - 1 for n in shape)
    rows = [line.strip() for line in str(picture).split("\n") if set(line) <= set(" .X")]
    assert "".join(rows).count("X") == 1 and rows[-1].endswith("X")
    assert len(str(picture)) < 2500 and len(picture._repr_html_()) < 8000


def test_text_stays_text_in_html():
    markup = '<img src=x onerror="alert(1)">'

    def marked(rng):
        case = doubling(rng)
        return Case(**vars(case) | {"budget": {"sectors": 0}})

    marked.__doc__ = f"{markup} and `{markup}`"
    puzzle = define(marked, hints=[markup], starter=f"# {markup}")

    @pg.kernel
    def costly(x, out):
        if (i := pg.global_id()) < len(x):
            out[i] = 2 * x[i]  # `<img src=x onerror="alert(1)">`

    @pg.kernel
    def unguarded(x, out):
        out[pg.global_id()] = 1  # <img src=x onerror="alert(1)">

    @pg.kernel
    def racy(x, out):
        out[0] = pg.global_id()  # <img src=x onerror="alert(1)">

    for shown in (puzzle, puzzle.hint(), *map(puzzle.check, (costly, unguarded, racy))):
        parser, tags, texts = HTMLParser(), [], []
        parser.handle_starttag = lambda tag, attributes, tags=tags: tags.append(tag)
        parser.handle_data = texts.append
        parser.feed(shown._repr_html_())
        assert "img" not in tags and markup in "".join(texts)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"outputs": {}}, "has no outputs"),
        ({"outputs": ONES}, "`outputs` must be a dict"),
        ({"outputs": {"out": ONES.sum()}}, "`out` is a float32, not an array"),
        ({"outputs": {"out": ONES[:0]}}, "has 0 elements"),
        ({"outputs": {"x": ONES.astype(float)}}, "float32.4. as an input, but float64"),
        ({"inputs": {"x": [1, 2]}}, "`x` is a list"),
        ({"inputs": {"x": ONES * 1j}}, "dtype complex64"),
        ({"inputs": {"<b>": ONES}}, "cannot name a parameter"),
        ({"inputs": {"x": np.zeros(1 << 21, bool)}}, "2,097,152 elements"),
        ({"budget": {"conflicts": 0}}, "did you mean `bank_conflicts`"),
        ({"budget": {"sectors": -1}}, "the budget for `sectors` is -1"),
        ({"tolerance": "tight"}, "the tolerance is 'tight'"),
        ({"grid": 2.5}, "the grid must be an int"),
        ({"grid": 0}, "launches 0 threads"),
        ({"grid": 1 << 30}, "it can have 1 to"),
        ({"block": 2000}, "the block has 2000 threads"),
    ],
)
def test_a_wrong_case_is_explained(changes, words):
    with pytest.raises(PuzzleError, match=words):
        Case(**{"grid": 1, "block": 4, "inputs": {"x": ONES}, "outputs": {"out": ONES}} | changes)


def no_statement(rng):
    return doubling(rng)


def no_generator():
    """Text."""


def no_case(rng):
    """Text."""


def unseeded(rng):
    """Text."""
    return doubling(np.random.default_rng())


def done_already(rng):
    """Text."""
    x = ONES.copy()
    x *= 2  # Which changes the input too.
    return Case(grid=1, block=4, inputs={"x": x}, outputs={"x": x})


def lenient(rng):
    """Text."""
    return Case(grid=1, block=4, outputs={"out": ONES}, tolerance=1)


def fickle(rng):
    """Text."""
    return Case(grid=1, block=4, outputs={f"out{rng.integers(1000)}": ONES})


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: define(no_statement), "give it a docstring"),
        (lambda: define(no_generator), "must take one argument"),
        (lambda: define(no_case), "returns a NoneType, not a case"),
        (lambda: define(unseeded), "draw everything from `rng`"),
        (lambda: define(fickle).cases(0), "do not all fit one kernel"),
        (lambda: define(done_already), "a kernel that does nothing"),
        (lambda: define(lenient), "stores only zeros"),
        (lambda: define(doubling, starter="def twice(x, out): ..."), "twice, but no `doubling`"),
        (lambda: pg.puzzles.check(define(doubling)), "the puzzle doubling itself"),
        (lambda: define(right), "in an ordinary cell"),
        (lambda: define(doubling, hints="one"), "give a list of strings"),
        (lambda: define(doubling, starter=right), "as a string"),
        (lambda: define(doubling, trials=0), "from 1 to 100"),
        (lambda: define(hint=[]), "did you mean `hints`"),
        (lambda: define(budget={}), "give it to each Case"),
        (lambda: define(doubling).check(right, seed=-1), "`seed` is -1"),
        (lambda: pg.puzzles.check(doubling), "takes a kernel, not a function"),
        (lambda: pg.puzzles.check(right), "name the kernel after its puzzle"),
        (lambda: pg.puzzles.hint("miror"), "did you mean `mirror`"),
        (lambda: pg.puzzles.ragged(np.random.default_rng(), 32, 64, 64), "no size from 64 to 64"),
    ],
)
def test_a_wrong_definition_or_call_is_explained(call, words):
    with pytest.raises(PuzzleError, match=words):
        call()


def test_a_script_needs_no_ipython():
    program = "import sys, playground as pg; print(pg.puzzles.get('mirror'), *sys.modules)"
    words = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "backwards." in words and not {"IPython", "matplotlib", "nbformat"} & set(words)
