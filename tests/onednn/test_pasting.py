"""A log as people paste it reads like the clean one."""

import io
import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from playground import verbose as v
from playground.onednn import reader, wrapping
from tests.onednn.lines import HEADER, entry, line, only, tensors

GOOD = line()
UNUSUAL = [
    "onednn_verbose,v1,primitive,create:dispatch,matmul,cpu,matmul,ref,undef,"
    f"{tensors(src='u8', wei='s8', dst='f32')},,,256x256:256x256,unsupported isa,matmul.cpp:97\n",
    line("eltwise", tensors(data="f32"), "", "alg:eltwise_clip alpha:0 beta:6", "4x4", "1.5e-05"),
    line("reduction", tensors(src="f32", dst="f32"), "", "alg:reduction_sum p:0 eps:0", "4x4:4x1"),
    line(attrs="attr-scratchpad:user attr-post-ops:eltwise_clip:0:6+binary_add:f32:0:any"),
    line(shapes="2x4:4x12,energy:7", time="127.159"),
    "mkldnn_verbose,exec,softmax,ref:any,forward_inference,fdata:nc fdiff:undef,,mb2ic100,15.856\n",
]
SAMPLE = v.SAMPLE.read_text().splitlines(keepends=True)
# One line for each kind of primitive is enough.
KINDS = {tuple(each.split(",")[2:6]): each for each in SAMPLE}
CLEAN = "".join([*KINDS.values(), *UNUSUAL])
FOREIGN = ["loss, 0.3", "Epoch 3/10", "step,4", "ok", "2027-01-01 12:00:00 INFO done", "..."]


def read(text):
    log = v.parse(text)
    assert log.skipped == []
    return [str(each) for each in log]


def folded(text, width):
    """As a terminal wraps it."""
    lines = text.splitlines()
    return "".join(f"{each[k : k + width]}\n" for each in lines for k in range(0, len(each), width))


def each_line(pattern):
    return lambda text: "".join(pattern.format(each) + "\n" for each in text.splitlines())


def bold_times(text):
    parts = (each.rpartition(",") for each in text.splitlines())
    return "".join(f"{a},**{b}**\n" if b[:1].isdigit() else f"{a},{b}\n" for a, _, b in parts)


BEFORE_WRAPPING = [str, bold_times, *map(each_line, ["[1,0]<stdout>:{}", "INFO:root:{}", "**{}**"])]
AFTER_WRAPPING = [
    str,
    lambda text: "".join(each.rstrip() + "\n" for each in text.splitlines()),
    lambda text: f"Here is my log:\n```text\n{text}```\nThanks",
    lambda text: text.replace("\n", "\r\n"),
    *map(each_line, ["> {}", "    {}", "\x1b[1;32m{}\x1b[0m", "{} ", "{}  "]),
]


def test_wrapping_at_every_column():
    wanted = read(CLEAN)
    assert len(wanted) > 10
    widest, second = sorted(CLEAN.splitlines(), key=len, reverse=True)[:2]
    # Any wider, and only one line is wrapped, perhaps in its time. A later test has that case.
    for width in range(24, min(widest.rindex(","), len(second))):
        assert read(folded(CLEAN, width)) == wanted, width


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(
    st.sampled_from(BEFORE_WRAPPING),
    st.integers(24, 300),
    st.sampled_from(AFTER_WRAPPING),
    st.sampled_from(FOREIGN),
)
def test_a_pasted_log_equals_the_clean_one(before, width, after, foreign):
    mixed = before(CLEAN).replace("\n", f"\n{foreign}\n")
    assert read(after(folded(mixed, width))) == read(CLEAN)


@pytest.mark.parametrize("width", [60, 72, 100, 150])
def test_wrapping_between_words(width):
    text = "\n".join(textwrap.fill(each, width) for each in CLEAN.splitlines())
    assert read(text) == read(CLEAN)


def test_a_prefix_on_every_wrapped_line():
    assert read(each_line("[rank0]: {}")(folded(CLEAN, 80))) == read(CLEAN)


def test_breaks_after_commas_with_indentation():
    text = GOOD.replace("undef,", "undef,\n  ").replace("f0,", "f0,\n  ")
    assert [(each, each.line) for each in v.parse(text + GOOD)] == [(entry(), 1), (entry(), 4)]


@pytest.mark.parametrize("time", ["127.159", "0.00195312", "1.52588e-05", "123456"])
def test_a_cut_time_is_never_read_as_the_whole(time):
    record = line(time=time)
    for width in range(24, len(record)):
        log = v.parse(folded(record, width))
        if log.skipped:  # Nothing else shows the width.
            assert not log.entries and "may be wrapped" in log.skipped[0].reason
        else:
            assert [each.time_ms for each in log] == [float(time)]
        assert read(folded(record * 3, width)) == read(record * 3) or width > record.rindex(",")


def test_times_that_are_all_cut_at_one_column():
    log = line(time="127.159") + line(time="128.253") + line(time="131.001")
    assert read(folded(log, len(GOOD) + 1)) == read(log)


@pytest.mark.parametrize("foreign", [*FOREIGN, "7", "42", "0.693", "1,0.5", "e", "**3**"])
def test_other_output_is_never_glued_to_a_record(foreign):
    clean = HEADER + GOOD + line(time="3") + line(time="16.481") + line(time="0.0361328")
    assert read(clean.replace("\n", f"\n{foreign}\n")) == read(clean)
    for end in range(len("onednn_verbose,v1,primitive,exec"), GOOD.rindex(",") + 2):
        log = v.parse(HEADER + GOOD + GOOD[:end] + f"\n{foreign}\n" + GOOD)
        assert (log.entries, len(log.skipped)) == ([entry(), entry()], 1), end


@pytest.mark.parametrize("foreign", ["x", "ih", ".", "ok"])
def test_other_output_is_not_glued_to_a_problem(foreign):
    assert only(line("sdpa", time="") + foreign).shapes == "2x4:4x12"


@pytest.mark.parametrize(
    "time", ["**0.5**", "*0.5*", "__0.5__", "`0.5`", "<b>0.5</b>", "0.5.", "0.5 <-- slow", "0.5 |"]
)
def test_a_time_with_markup(time):
    assert only(line(time=time)).time_ms == 0.5


@pytest.mark.parametrize(
    "text",
    [
        GOOD.replace(":ab:", "🆎"),
        GOOD.replace("_", "\\_"),
        GOOD.replace("matmul", "**matmul**"),
        GOOD.replace("onednn_verbose", "**onednn_verbose**"),
        f'{{"log":"{GOOD.strip()}\\n","stream":"stdout"}}',
    ],
)
def test_other_markup(text):
    assert f"{only(text)}\n" == GOOD


@pytest.mark.parametrize("filler", [GOOD, GOOD[:60] + "\n", "1" * 60 + "\n"])
def test_reading_looks_only_a_little_way_ahead(filler):
    file = io.StringIO(GOOD[:60] + "\n" + filler * 5000)
    next(reader.scan(file))
    assert file.tell() <= (wrapping.MOST_LINES + 5) * len(filler)
