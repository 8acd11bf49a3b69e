import copy
import dataclasses
import pickle

import pytest

from playground import verbose as v
from tests.onednn.lines import entry, line, only

EVERYTHING = (
    "attr-scratchpad:user attr-fpmath:bf16:true attr-acc-mode:relaxed "
    "attr-rounding-mode:dst:stochastic attr-deterministic:1 "
    "attr-scales:dst:0:f32:host_scalar+wei:3:e8m0:32x1:dynamic_mx attr-zero-points:wei:2:s8 "
    "attr-precomputed-reductions:src0:3:s32:1x32 "
    "attr-post-ops:sum:0.5:3:s8+eltwise_clip:-inf:1e+16+binary_mul:f8_e4m3:3:ab:24x1+prelu:2"
    "+dw:k3s2p1:u8+novel:7 attr-dropout:ab:s64:1:0 attr-future:1:2"
)


def attributes(text):
    return entry(attrs=text).attributes


def test_every_attribute_is_typed_and_prints_as_it_was_logged():
    assert attributes(EVERYTHING) == v.Attributes(
        post_ops=[
            v.Sum(0.5, 3, "s8"),
            v.Eltwise("eltwise_clip", float("-inf"), 1e16),
            v.Binary("binary_mul", "f8_e4m3", 3, "ab", (24, 1)),
            v.PReLU(2),
            v.Depthwise(3, 2, 1, "u8"),
            v.UnknownPostOp("novel:7"),
        ],
        scales={
            "wei": v.Quantization(3, "e8m0", (32, 1), mode="dynamic_mx"),
            "dst": v.Quantization(host_scalar=True),
        },
        zero_points={"wei": v.Quantization(2, "s8")},
        precomputed_reductions={"src0": v.Quantization(3, "s32", (1, 32))},
        fpmath=v.FpMath("bf16", True),
        acc_mode="relaxed",
        dropout=v.Dropout("ab", "s64", True, False),
        rounding_mode={"dst": "stochastic"},
        scratchpad="user",
        deterministic=True,
        unknown=["attr-future:1:2"],
    )
    assert f"{entry(attrs=EVERYTHING)}\n" == line(attrs=EVERYTHING)


def test_an_entry_is_immutable_and_can_be_copied():
    it = entry(attrs=EVERYTHING, aux="alg:x")
    for value, name in ((it, "shapes"), (it.attributes, "scales"), (it.descriptors[0], "tag")):
        with pytest.raises(dataclasses.FrozenInstanceError):
            setattr(value, name, None)
    for mapping in (it.aux, it.attributes.scales):
        with pytest.raises(TypeError):
            mapping["key"] = 1
        assert "items" not in mapping
    assert {it, copy.deepcopy(it), pickle.loads(pickle.dumps(it))} == {it}


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("attr-scratchpad:user attr-post-ops:sum ", "attr-post-ops:sum:1:0 attr-scratchpad:user"),
        ("attr-scales:src0:0+wei:2", "attr-scales:wei:2:f32:+src0:0:*"),
        ("attr-acc:f16", "attr-acc-mode:f16"),
        ("attr-dropout", "attr-dropout:"),
        ("attr-fpmath:strict attr-rounding-mode:dst:environment attr-deterministic:0", ""),
        ("attr-b:1 attr-a", "attr-a attr-b:1"),
        (
            "scratchpad_mode:user;oscale:0:2;post_ops:'sum;eltwise_relu:0.1;dw_k3s1p1:u8:0:2;';",
            "attr-scratchpad:user attr-oscale:0:2 "
            "attr-post-ops:sum+eltwise_relu:0.1+dw:k3s1p1:u8:0:2",
        ),
        ("zero_points:'src:0:1_dst:0:*';", "attr-zero-points:src0:0:1+dst:0:s32"),
    ],
)
def test_spellings_of_the_same_attributes(one, other):
    assert len({attributes(one), attributes(other)}) == 1
    assert str(attributes(one)) == str(attributes(other))


def test_attributes_that_differ_compare_unequal():
    texts = [
        *("", "attr-oscale:0:2", "attr-oscale:0:3", "attr-scales:src0:0:2", "attr-scales:src0:0:3"),
        *("attr-zero-points:src0:0:2", "attr-dropout", "attr-x:1", "attr-x:2", "lda:8"),
        *("attr-post-ops:sum+eltwise_relu", "attr-post-ops:eltwise_relu+sum"),
        *("attr-post-ops:eltwise_linear:1e+06", "attr-post-ops:eltwise_linear:1000000.1"),
    ]
    assert len({entry(attrs=text) for text in texts}) == len(texts)


def test_descriptors_are_typed():
    mds = (
        "diff_src:f8_e4m3:p0:blocked:aBcd16b:64x1:f11:s8m1:zpm2:sa0.5:zs4 "
        "bia:f32::blocked:ab::f0_mask2 stats:undef::undef:::"
    )
    it = entry(mds=mds)
    flags = v.Flags(11, 1, 2, 0.5, ("zs4",))
    assert it.descriptors[0] == v.MemoryDescriptor(
        "diff_src", "f8_e4m3", "p0", "blocked", "aBcd16b", (64, 1), flags
    )
    assert (it.descriptor("bia").mask, it.descriptor("stats")) == (2, None)
    assert mds in str(it)
    assert entry(mds="diff_src_f8_e4m3::blocked:ab:f0") == entry(
        mds="diff_src:f8_e4m3::blocked:ab::f0"
    )


def test_only_a_layout_that_the_library_chose_is_ignored():
    def weights(text, time="1"):
        return entry(mds=f"wei:s8:{text}", time=time)

    assert len({weights("a:blocked:ab::f0"), weights("ap:blocked:BA16a4b::f0", time="7")}) == 1
    others = [":blocked:ab::f0", ":blocked:ba::f0", ":blocked:ab:9x1:f0", "a:blocked:ab::f0"]
    others += [":blocked:ab::f9:s8m1", ":blocked:ab::f9:zpm1"]
    assert len(set(map(weights, others))) == len(others)


@pytest.mark.parametrize(
    ("release", "logged", "meant"),
    [
        ("2.7", "eltwise_soft_relu:2", "eltwise_soft_relu:1"),
        ("2.7", "eltwise_soft_relu_v2:2", "eltwise_soft_relu:2"),
        ("3.1", "eltwise_soft_relu:2", "eltwise_soft_relu:2"),
        ("2.7", "eltwise_hardswish:3:4", "eltwise_hardswish:0.166667:0.5"),
        ("3.1", "eltwise_hardswish:3:4", "eltwise_hardswish:3:4"),
        (None, "eltwise_hardswish", "eltwise_hardswish:0.166667:0.5"),
    ],
)
def test_an_old_activation_keeps_its_meaning_in_todays_format(release, logged, meant):
    header = f"onednn_verbose,info,oneDNN v{release}.0 (commit N/A)\n" * bool(release)
    alg, alpha, beta = [*logged.split(":"), "0", "0"][:3]
    it = only(
        f"{header}onednn_verbose,exec,cpu,eltwise,ref,forward_inference,data_f32::blocked:a:f0,"
        f"attr-post-ops:{logged} ,alg:{alg} alpha:{alpha} beta:{beta},8,1"
    )
    [op] = it.attributes.post_ops
    assert str(op) == meant
    assert v.Eltwise(it.aux["alg"], float(it.aux["alpha"]), float(it.aux["beta"])) == op
