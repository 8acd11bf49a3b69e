import shlex

import pytest

from playground import verbose as v
from tests.onednn.lines import entry, line, tensors

COMMON = "--reset --allow-enum-tags-only=0 --engine=cpu "
WINDOW = "mb2_ic4oc8_ih7oh7kh3sh1dh0ph1_iw7ow7kw3sw1dw0pw1"


def test_a_matmul():
    mds = (
        "src:f16::blocked:ab::f0 wei:f16::blocked:ba::f0 bia:f16::blocked:ab::f0_mask2 "
        "dst:f16::blocked:ab::f0"
    )
    assert v.benchdnn(entry(mds=mds, engine="gpu", shapes="2x4:4x12:2x12")) == (
        "--matmul --reset --allow-enum-tags-only=0 --engine=gpu --bia_mask=2 --dt=f16:f16:f16 "
        "--bia-dt=f16 --stag=ab --wtag=ba --dtag=ab 2x4:4x12"
    )


@pytest.mark.parametrize(
    ("fields", "wanted"),
    [
        (
            (
                "convolution",
                "src:u8:a:blocked:acdb::f0 wei:s8::blocked:ABcd8b8a::f8:zpm1 "
                "bia:f32::blocked:a::f0 dst:u8::blocked:acdb::f0",
                "attr-scales:wei:1+dst:0 attr-zero-points:src0:2 attr-post-ops:prelu:2+dw:k3s1p1",
                "alg:convolution_direct",
                WINDOW,
            ),
            "--conv --alg=direct --dt=u8:s8:u8 --bia-dt=f32 --stag=any --wtag=any --dtag=acdb "
            "--attr-post-ops=prelu:per_oc+dw:k3s1p1:f32 --attr-scales=dst:common:2+wei:per_oc "
            f"--attr-zero-points=src0:per_dim_1 {WINDOW}",
        ),
        (
            (
                "matmul",
                "src:f32::blocked:abc:64x8x1:f0 " + tensors("abc", wei="s4", dst="f32"),
                "attr-scales:wei:6:f16:2x1 attr-fpmath:f16:true attr-deterministic:1 attr-dropout",
                "",
                "b3m2n12k4",
            ),
            "--matmul --dt=f32:s4:f32 --wtag=abc --dtag=abc --strides=64x8x1:: "
            "--attr-scales=wei:per_ocic:f16:2x1 --attr-fpmath=f16:true --attr-dropout=0.5:0 "
            "--attr-deterministic=true 3x2x4:3x4x12",
        ),
        (
            ("reorder", "src:f32::blocked:ab::f0 dst:s8::blocked:ba::f9:s8m1:zpm2", "", "", "4x4"),
            "--reorder --sdt=f32 --ddt=s8 --stag=ab --dtag=ba --oflag=s8s8_comp:1+zp_comp:2 4x4",
        ),
        (
            ("eltwise", tensors(data="f32"), "", "alg:eltwise_bounded_relu alpha:6 beta:0", "4x4"),
            "--eltwise --alg=eltwise_clip --alpha=0 --beta=6 --dt=f32 --tag=ab 4x4",
        ),
        (
            ("binary", tensors(src="u8", src_="s8", dst="u8"), "", "alg:binary_add", "4x4:1x4 4x4"),
            "--binary --alg=add --sdt=u8:s8 --ddt=u8 --stag=ab:ab --dtag=ab 4x4:1x4",
        ),
        (
            ("softmax_v2", tensors(src="f32", dst="f32"), "", "alg:softmax_log axis:1", "4x4"),
            "--softmax --alg=softmax_log --axis=1 --sdt=f32 --ddt=f32 --stag=ab --dtag=ab 4x4",
        ),
        (
            ("layer_normalization", tensors(src="f32", dst="s8"), "", "flags:S", "4x4"),
            "--lnorm --flags=CH --dt=f32:s8 --tag=ab:ab 4x4",
        ),
    ],
    ids=lambda value: value[0] if isinstance(value, tuple) else "",
)
def test_drivers(fields, wanted):
    assert v.benchdnn(entry(*fields)).replace(COMMON, "") == wanted


@pytest.mark.parametrize(
    ("attrs", "wanted"),
    [
        ("scales:src0:1+wei:4+dst:2", "scales=dst:2+src0:1+wei:per_oc"),
        ("scales:src0:7:f16:1x2+wei:5", "scales=src0:per_tensor:f16:1x2+wei:5"),
        ("scales:dst:7:e8m0:1x32:dynamic_mx", "scales=dst:mx:e8m0:1x32"),
        ("post-ops:eltwise_clip:0:3.40282e+38", "post-ops=eltwise_clip:0:3.40282e38"),
        ("post-ops:eltwise_relu:0:0:2", "post-ops=eltwise_relu+eltwise_linear:2"),
        ("post-ops:binary_select:f32:7:abc+prelu:2", "post-ops=binary_select:f32.7.abc+prelu:2"),
        ("dropout:abc:s64:1:1", "dropout=0.5:0:abc:1:1"),
    ],
)
def test_attributes_mean_to_benchdnn_what_they_meant_in_the_log(attrs, wanted):
    it = entry(attrs=f"attr-{attrs}", shapes="3x2x4:3x4x32")
    assert f"--attr-{wanted}" in shlex.split(v.benchdnn(it))


GAPS = "src:f32::blocked:ab:8x1:f0 " + tensors(wei="f32", dst="f32")
RNN = "alg:vanilla_lstm direction:unidirectional_left2right activation:undef flags:"


@pytest.mark.parametrize(
    ("kind", "mds", "aux", "wanted"),
    [
        ("matmul", "src:f32::sparse:csr::f0 " + tensors(wei="f32"), "", "--encoding=csr:: "),
        ("inner_product", GAPS, "", "--dtag=ab 5x4:4x4 # Left out: 'the strides of src'"),
        ("batch_normalization", tensors(data="f32"), "flags:GS", "--flags=GCH "),
        ("rnn", tensors(src_layer="u8", wei_layer="s8", dst_layer="f32"), RNN, "=u8u8u8f32 "),
    ],
    ids=lambda value: value[:12],
)
def test_options_of_single_drivers(kind, mds, aux, wanted):
    assert wanted in v.benchdnn(entry(kind, mds, "", aux, "5x4:4x4"))


def test_each_record_gets_a_line_or_a_reason():
    log = v.parse(line() * 2 + line("sdpa") + line(shapes="*x4:4x12"))
    first, second, unknown, runtime = log.benchdnn()
    assert first == second and log.benchdnn("matmul", unique=True) == [first, runtime]
    assert unknown.startswith("#") and "sdpa" in unknown
    assert runtime.startswith("#") and "run time" in runtime
    lines = v.read(v.SAMPLE).benchdnn()
    assert all(each.startswith("--") or "the graph" in each for each in lines)


def test_the_logs_text_is_one_word_to_a_shell():
    alg = "$(date);`id`'>x"
    command = v.benchdnn(entry("softmax", tensors(data="f32"), aux=f"alg:{alg}", shapes="4x4"))
    assert shlex.quote(f"--alg={alg}") in command and f"--alg={alg}" in shlex.split(command)
