import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from playground import verbose as v
from playground.onednn.reader import LONGEST_LINE
from tests.onednn.lines import HEADER, entry, line, only

OLD = "src_f32::blocked:ab:f0 wei_f32::blocked:ab:f0 dst_f32::blocked:ab:f0"
STRIDED = OLD.replace(":f0", "::f0")
GOOD = line()


@pytest.mark.parametrize(
    "text",
    [
        f"mkldnn_verbose,exec,cpu,matmul,jit:any,undef,{OLD},,m2n12k4,3",
        f"dnnl_verbose,exec,cpu,matmul,jit:any,undef,{OLD},,,m2n12k4,3",
        f"dnnl_verbose,1700000000000.5,exec,cpu,matmul,jit:any,undef,{OLD},,,2x4:4x12:2x12,3",
        f"onednn_verbose,exec,cpu,matmul,jit:any,undef,{STRIDED},,,2x4:4x12,3",
        f"onednn_verbose,1700000000000.5,primitive,exec,cpu,matmul,jit:any,undef,{STRIDED},,,"
        "2x4:4x12,3",
        f"onednn_verbose,v0,primitive,exec,cpu,matmul,jit:any,undef,{STRIDED},,,2x4:4x12,3",
        "onednn_verbose,primitive,info,template:operation,engine,primitive,implementation,"
        "prop_kind,extra,memory_descriptors,attributes,auxiliary,exec_time,problem_desc\n"
        f"onednn_verbose,primitive,exec,cpu,matmul,jit:any,undef,?,{STRIDED},,,3,2x4:4x12",
    ],
)
def test_every_generation_gives_the_same_entry(text):
    it = only(text)
    assert (it, it.time_ms, it.dims) == (entry(), 3, ((2, 4), (4, 12)))
    assert it.timestamp_ms == (1700000000000.5 if "17000" in text else None)
    assert str(it).startswith("onednn_verbose,v1,")


def test_the_named_layouts_of_the_first_generation():
    reorder = "mkldnn_verbose,exec,reorder,jit,undef,in:s8_goihw out:s8_gOhwi8o,num:1,2x8x3x5x5,1"
    assert [(d.arg, d.dtype, d.tag) for d in only(reorder).descriptors] == [
        ("src", "s8", "abcde"),
        ("dst", "s8", "aBdec8b"),
    ]
    relu = only(
        "mkldnn_verbose,create,eltwise,ref,forward_training,fdata:nhwc fdiff:undef,"
        "alg:eltwise_relu,mb2ic3ih4iw5,0.25"
    )
    assert (relu.engine, relu.dims, relu.descriptors[0].tag) == ("cpu", ((2, 3, 4, 5),), "acdb")


def test_unusual_records():
    gemm = only(f"onednn_verbose,exec,cpu,gemm_api,,undef,{OLD},,2x4:4x12,7")
    assert (gemm.impl, gemm.shapes, gemm.time_ms) == ("", "2x4:4x12", 7)
    assert entry(time="", engine="gpu:1").time_ms is None
    assert entry(shapes="*x4:4x*").dims == ((None, 4), (4, None))
    nested = entry(operation="create_nested:cache_miss")
    assert (nested.operation, nested.event) == ("create_nested:cache_miss", "create_nested")


def test_a_live_log_from_pytorch():
    log = v.read(v.SAMPLE)
    lines = v.SAMPLE.read_text().splitlines()
    assert (len(log), log.skipped) == (sum(",exec," in each for each in lines), [])
    assert v.parse(str(log)).entries == log.entries
    assert all(lines[each.line - 1].endswith(f",{each.time_ms}") for each in log)
    partition = next(each for each in log if each.component == "graph")
    assert str(partition) == lines[partition.line - 1]
    assert (partition.event, partition.shapes) == ("graph_exec", "4x64x256:1024x256:1024")


def test_headers_diagnostics_and_other_output_are_not_damage():
    said = [
        "primitive,create:dispatch,matmul,cpu,matmul,ref,undef,src:u8::blocked:ab::f0,,,1x1,no isa",
        "primitive,create:check,matmul,bad dimensions,matmul.cpp:1",
        "primitive,exec:check,primitive,unused argument",
        "primitive,exec:external,cpu,reorder",
        "common,error,ocl,out of memory",
        "cpu,acl,unsupported: something",
    ]
    text = HEADER + "".join(f"onednn_verbose,v1,{each}\n" for each in said)
    assert only(f"export ONEDNN_VERBOSE=1\n{text}...\nloss, 0.3\n{GOOD}").line == 11


@pytest.mark.parametrize(
    "dress",
    ["    {}", "`{}`", "> {}  ", "[rank0]: {}", " 50%|##| 1/2{}", '"{}\\n",', "\x1b[32m{}\x1b[0m"],
)
def test_what_surrounds_a_record(dress):
    it = only(dress.format(GOOD.strip()))
    assert (it, it.time_ms) == (entry(), 0.5)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_files_as_people_save_them(tmp_path, newline, encoding):
    run = (GOOD + "época 1\n" + line(time="2")).replace("\n", newline).encode(encoding)
    (tmp_path / "joined.log").write_bytes(run + run)
    log = v.read(tmp_path / "joined.log")
    assert [(each.line, each.time_ms) for each in log] == [(1, 0.5), (3, 2), (4, 0.5), (6, 2)]
    assert log.skipped == []


def test_a_repeated_line_is_read_in_the_light_of_its_own_header():
    attrs = "attr-post-ops:eltwise_soft_relu:2"
    record = f"onednn_verbose,exec,cpu,matmul,ref,undef,{OLD},{attrs},,2x4:4x2,"
    runs = [f"onednn_verbose,info,oneDNN v{n}.1.0\n{record}1\n{record}{n}.5\n" for n in (2, 3)]
    log = v.parse("".join(runs))
    found = [(each.line, each.time_ms, each.attributes.post_ops[0].alpha) for each in log]
    assert found == [(2, 1, 1), (3, 2.5, 1), (5, 1, 2), (6, 3.5, 2)]
    assert log[0] == log[1] and log[1].version == 0


def test_two_records_on_one_line():
    log = v.parse(GOOD[:-6] + GOOD.strip() + line(time="2"))
    assert [each.time_ms for each in log] == [0.5, 2]
    assert log.skipped == [(1, "it is cut short by the next record")]


@pytest.mark.parametrize(
    ("damaged", "reason"),
    [
        (GOOD[:90] + "...\n", "ellipsis"),
        (GOOD.replace("4x12", "4x1\n2"), "wrapped"),
        (GOOD.replace("4x12,", "4x12,\n"), "wrapped"),
        (GOOD.replace("exec,", ""), "not an operation"),
        (GOOD[40:], "start is missing"),
        (GOOD.replace(",,,", ",,"), "field may be missing"),
        (GOOD.replace(",,,", ",,,,"), "too many fields"),
        (GOOD.replace(",", ";"), "commas"),
        (GOOD.replace("v1", "v2"), "v2"),
        (GOOD.replace("f32", "f23"), "not a memory descriptor"),
        (line(time="0.5.1"), "not a number"),
        (line(time="nan"), "not a number"),
        (line(time="1e999"), "nothing can take"),
        (line(time="-1"), "nothing can take"),
        (line(shapes="2x4:4x"), "not a list of sizes"),
        (line(shapes="9" * 5000), "not a list of sizes"),
        (line(shapes="2x4:4", time=""), "cut short"),
        (line(operation="exe"), "not an operation"),
        (line(impl="a\x1b]0;b\x07"), "control character"),
        (line(attrs="attr-post-ops:eltwise_relu:x"), "not a number"),
        (line(attrs="attr-post-ops:sum+"), "not a post-op"),
        (line(attrs="attr-post-ops:binary_add"), "data type"),
        (line(attrs="attr-scales:wei:0+wei:2"), "twice"),
        (line(attrs="post_ops:'sum;"), "lost a quote"),
        ("x" * (LONGEST_LINE - 9) + GOOD, "longer than"),
    ],
    ids=lambda value: value[:20],
)
def test_damage_is_reported_and_costs_no_other_record(damaged, reason):
    log = v.parse(GOOD + damaged + GOOD)
    assert log.entries == [entry(), entry()]
    [skipped] = log.skipped
    assert skipped.line == 2 and reason in skipped.reason and len(skipped.reason) < 200


def test_each_headless_record_is_reported():
    assert [each.line for each in v.parse(line(time="x") + GOOD[20:] * 2).skipped] == [1, 2, 3]


def test_a_missing_time_is_damage_only_where_the_run_has_times():
    untimed = line(time="")
    assert v.parse(HEADER + GOOD + untimed + GOOD).skipped == [
        (3, "it is cut short before its time")
    ]
    assert len(v.parse(HEADER + GOOD + untimed * 2 + GOOD)) == 4
    assert len(v.parse(GOOD + untimed + GOOD + untimed.strip())) == 4


def test_a_run_that_was_killed_at_any_character():
    for end in range(len("onednn_verbose"), GOOD.rindex(",") + 2):
        log = v.parse(HEADER + GOOD[:end])
        assert (log.entries, [each.line for each in log.skipped]) == ([], [2])


RECORDS = [each for each in v.SAMPLE.read_text().splitlines() if ",exec," in each]


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(
    st.sampled_from(RECORDS),
    st.integers(15, 300),
    st.integers(0, 9),
    st.text(",:+;' _x0.-*af²\t", max_size=3),
)
def test_a_mangled_record_is_reported_or_prints_back(record, start, length, insert):
    text = record[:start] + insert + record[start + length :]
    log = v.parse(text)
    assert len(log.entries) + len(log.skipped) == 1
    if log.entries:
        only(text)


@pytest.mark.parametrize("path", [v.SAMPLE, str(v.SAMPLE), __file__, "missing.log"])
def test_parse_refuses_a_path(path):
    with pytest.raises(v.LogError, match=r"pg\.verbose\.read"):
        v.parse(path)


def test_read_refuses_a_logs_text():
    with pytest.raises(v.LogError, match=r"pg\.verbose\.parse"):
        v.read(GOOD * 3)
