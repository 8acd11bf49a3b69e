"""Lines as the source of oneDNN 3.14 prints them, as that of 1.0 did, and as a later one might."""

import shlex

import numpy as np
import pytest

from playground import verbose as v
from tests.onednn.lines import MATMUL, entry, line, only, tensors

PARTITION = (
    "onednn_verbose,v1,graph,exec,cpu,7,sdp,{ops},,in0_f32:0:strided:undef:2x4:4s1 "
    "out0_f32:1:strided:undef:2x4:4s1,fpm:strict,{middle}kernel_t,dnnl_backend,{end}\n"
)
GEMM = (
    "onednn_verbose,v1,primitive,exec,cpu,gemm_api,,undef,src_f32::blocked:ab:f0 "
    "wei_f32::blocked:ba:f0 dst_f32::blocked:ab:f0,lda:8 ldb:16 attr-scales:src:common:0.5 "
    "attr-post-ops:sum:2 ,,2x4:4x12,0.25"
)


@pytest.mark.parametrize("scratchpad", ["64", "user:64"])
def test_a_partition_with_a_scratchpad(scratchpad):
    text = PARTITION.format(ops="mm[0,1];sm", middle=f"scratchpad:{scratchpad},", end="0.5")
    it = only(text)
    assert (it.aux["scratchpad"], it.aux["ops"], it.impl) == (scratchpad, "mm[0,1];sm", "kernel_t")
    assert f"{it}\n" == text


def test_a_partition_with_new_fields():
    it = only(PARTITION.format(ops="mm", middle="threads:4,", end="0.5,9"))
    assert (it.impl, it.time_ms, it.extra) == ("kernel_t", 0.5, ("9", "threads:4"))


def test_an_op_of_a_graph_is_counted_with_the_primitives():
    text = (
        "onednn_verbose,v1,graph,exec,cpu,GenIndex(rows),3,attrs:{axis:2;order:[0, 1]},"
        "inputs:{f32:0:strided:undef:2x4:4x1},outputs:{s32:1:strided:undef:2x4:4x1},0.5"
    )
    it = only(text)
    assert (it.prim_kind, it.shapes, it.event, str(it)) == ("GenIndex", "2x4", "exec", text)


def test_the_leading_dimensions_of_a_gemm_are_strides():
    it = only(GEMM)
    assert [each.strides for each in it.descriptors] == [(8, 1), (1, 16), ()]
    assert "--strides=8x1:1x16: " in v.benchdnn(it)
    done = v.replay(it)
    src, wei, before = (done.inputs[name] for name in ("src", "wei", "dst_before"))
    assert (src.strides, wei.strides) == ((32, 4), (4, 64))
    assert done.output == pytest.approx(0.5 * src @ wei + 2 * before, abs=1e-5)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("alg:eltwise_relu:0.1:0", "alg:eltwise_relu alpha:0.1 beta:0"),
        ("num:2", ""),
        ("flags:3", "flags:GS"),
        ("axis:1 group_size:4", "axis:1 group:4"),
        ("alg:lbr_gru_bidirectional_sum", "alg:lbr_gru direction:bidirectional_sum"),
    ],
)
def test_the_auxiliary_field_of_release_1_0(old, new):
    text = f"mkldnn_verbose,exec,cpu,eltwise,jit,undef,data_f32::blocked:ab:f0,{old},4x8,0.1"
    assert only(text).aux_text == new


def test_an_activation_of_release_1_0_keeps_its_parameters():
    start = "mkldnn_verbose,exec,cpu,eltwise,jit,undef,data_f32::blocked:ab:f0,alg:eltwise_relu"
    leaky = only(f"{start}:0.1:0,4x8,0.1")
    assert "--alg=eltwise_relu --alpha=0.1 " in v.benchdnn(leaky)
    done = v.replay(leaky)
    src = done.inputs["src"]
    assert done.output == pytest.approx(np.where(src > 0, src, 0.1 * src))
    assert "taken as 0" in v.replay(only(f"{start},4x8,0.1")).notes[0]


def test_rare_descriptors_and_attributes():
    mds = "src:f32::sparse:grouped:0:4::f0 wei:s8::opaque:f0 dst:f32::opaque:col32_2r_4r4:f0"
    assert entry(mds=mds).descriptors[0].grouped == (0, 4)
    with pytest.raises(v.LogError, match="sizes of its groups"):
        v.benchdnn(entry(mds=mds))
    scales = entry("gated_mlp", attrs="attr-scales:src0:0+wei:1+wei:2+wei:3").attributes.scales
    assert [scales[arg].mask for arg in ("wei", "wei1", "wei2")] == [1, 2, 3]
    rounding = entry(attrs="attr-rounding-mode:+unsupported arg:stochastic").attributes
    assert list(rounding.rounding_mode.values()) == ["stochastic"]


@pytest.mark.parametrize(
    "message",
    [
        "[WARNING] matmul grf modes are inconsistent",
        "tile : @@@ type:f32:f32 ndims:2 [4:0:0:0:1:1] off:0:0",
        "ndims_ker_max = 2",
        "cpu,debuginfo,platform,cache",
        "primitive,debuginfo,matmul,blocks 4x4,matmul.cpp:9",
        "graph,warn,pattern,ignore config file",
        "primitive,warning,matmul,slow,matmul.cpp:9",
        "primitive,trace,matmul,a level of a later release",
    ],
)
def test_messages_are_not_damage(message):
    assert only(f"onednn_verbose,v1,{message}\n{line()}").line == 2


@pytest.mark.parametrize(
    ("ending", "time", "extra"),
    [
        ("0.5,energy:7", 0.5, ("energy:7",)),
        ("energy:7,3", 3, ("energy:7",)),
        ("0.5,64", 0.5, ("64",)),
        ("0.5,1.25,new", 0.5, ("1.25", "new")),
        ("energy:7", None, ("energy:7",)),
    ],
)
def test_new_fields_are_kept_and_never_taken_for_the_time(ending, time, extra):
    log = v.parse(line(time=ending) * 3)
    assert [(each, each.time_ms, each.extra) for each in log] == [(entry(), time, extra)] * 3
    assert only(line(time=ending)).extra == extra
    assert v.benchdnn(log[0]).endswith(f"2x4:4x12 # Left out: {shlex.join(extra)}")


def test_a_count_is_not_taken_for_the_time():
    assert v.parse(line(time="64,0.5")).skipped == [(1, "its time may be '64' or '0.5'")]


def test_a_template_names_a_new_field():
    template = (
        "onednn_verbose,v1,primitive,info,template:operation,engine,primitive,implementation,"
        "prop_kind,memory_descriptors,attributes,auxiliary,problem_desc,exec_time,energy\n"
    )
    it = only(template + line(time="3,1.25"))
    assert (it.time_ms, it.extra) == (3, ("energy:1.25",))


def test_a_replay_in_a_notebook_shows_its_check_and_its_notes():
    page = v.replay(entry(time="0.5,energy:<x>"))._repr_mimebundle_()[0]["text/html"]
    assert "of NumPy" in page and "energy:&lt;x&gt;" in page


@pytest.mark.parametrize(
    "fields",
    [
        {"mds": MATMUL + ":Novel_1"},
        {"mds": MATMUL + " bia:f32::blocked:ab::f0_mask2:novel"},
        {"mds": MATMUL + " " + tensors(novel="f32")},
        {"attrs": "attr-novel:1"},
        {"attrs": "attr-scratchpad:user:novel"},
        {"attrs": "attr-fpmath:bf16:true:novel"},
        {"attrs": "attr-scales:wei:2:f32:novel"},
        {"attrs": "attr-scales:dst:0+wei:2:f32:7:novel"},
        {"attrs": "attr-dropout:ab:s64:0:0:novel"},
        {"attrs": "attr-post-ops:eltwise_relu:0:0:1:novel"},
        {"attrs": "attr-post-ops:sum:1:novel+eltwise_relu"},
        {"attrs": "attr-post-ops:binary_add:f32:3:ab:12x1:novel"},
        {"aux": "novel:1"},
        {"kind": "softmax", "aux": "alg:softmax_log axis:1 novel", "shapes": "4x4"},
    ],
    ids=lambda fields: str(fields)[-30:],
)
def test_an_unknown_part_is_kept_and_nothing_runs_without_it(fields):
    it = entry(**fields)
    assert it.time_ms == 0.5 and "novel" in str(it).lower()
    for run in (v.replay, v.benchdnn):
        with pytest.raises(v.LogError, match=r"(?i)do not know what .*novel"):
            run(it)
