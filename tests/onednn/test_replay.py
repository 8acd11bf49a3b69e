import io
import math
from dataclasses import replace

import numpy as np
import pytest

import playground as pg
from playground import cli
from playground import verbose as v
from playground.onednn.replays import activations, inputs, reference
from playground.onednn.replays.kinds import workload_of
from tests.onednn.lines import entry, line, tensors

TWO = tensors(src="f32", dst="f32")
GELU = {
    "kind": "eltwise",
    "mds": tensors(data="f32"),
    "aux": "alg:eltwise_gelu_erf alpha:0 beta:0",
    "shapes": "9x7",
}


@pytest.fixture(autouse=True)
def on_the_cpu():
    with pg.use("cpu"):
        yield


def wide(done):
    return {name: array.astype(np.float64) for name, array in done.inputs.items()}


def test_a_quantised_batched_matmul():
    mds = tensors("abc", src="u8") + " " + tensors("acb", wei="s8", dst="s8")
    attrs = (
        "attr-scales:src0:0+wei:4+dst:0 attr-zero-points:src0:0+dst:4 "
        "attr-post-ops:sum:0.01:3+prelu:4+binary_sub:bf16:3:abc+eltwise_linear:0.5:0.25:2"
    )
    mds += " bia:f32::blocked:abc::f0_mask2"
    done = v.replay(entry(mds=mds, attrs=attrs, shapes="3x9x40:1x40x21"))
    t = wide(done)
    shapes = [t[name].shape for name in ("bias", "wei_scale", "post1", "post2")]
    assert shapes == [(1, 9, 1), (1, 1, 21), (1, 1, 21), (3, 9, 1)]
    x = (t["src"] - t["src_zero_point"]) @ t["wei"] * t["src_scale"] * t["wei_scale"] + t["bias"]
    x += 0.01 * (t["dst_before"] - 3)
    x = 2 * (0.5 * (np.where(x > 0, x, x * t["post1"]) - t["post2"]) + 0.25)
    wanted = np.clip(np.rint(x / t["dst_scale"] + t["dst_zero_point"]), -128, 127)
    np.testing.assert_array_equal(done.expected, wanted)
    assert np.abs(done.output - wanted).max() <= 1 and len(np.unique(wanted)) > 100
    assert (done.output.dtype, done.output.strides) == (np.int8, (189, 1, 9))


def test_weights_in_groups_of_four_bits():
    attrs = "attr-scales:wei:3:f16:8x1 attr-zero-points:wei:3:u4:8x1"
    done = v.replay(
        entry(mds=tensors(src="f32", wei="u4", dst="f16"), attrs=attrs, shapes="5x32:32x6")
    )
    t = wide(done)
    assert t["wei_scale"].shape == (4, 6) and t["wei"].max() == 15
    wei = (t["wei"].reshape(4, 8, 6) - t["wei_zero_point"][:, None]) * t["wei_scale"][:, None]
    np.testing.assert_allclose(done.output, t["src"] @ wei.reshape(32, 6), rtol=2e-3, atol=1e-4)
    assert done.notes == ["u4 values are held in u8"]


def test_an_inner_product_with_the_output_scale_of_2x():
    mds = f"{tensors('acdb', src='s8', wei='s8')} {tensors('a', bia='f32')} {tensors(dst='f32')}"
    done = v.replay(entry("inner_product", mds, "attr-oscale:0:0.5", shapes="mb5ic4ih3iw2oc7"))
    t = wide(done)
    wanted = (np.einsum("nchw,ochw->no", t["src"], t["wei"]) + t["bias"]) * 0.5
    np.testing.assert_allclose(done.output, wanted, rtol=1e-6)
    assert len(done.compiled.kernels) == 1


def test_the_gpus_code_is_checked_in_the_simulator():
    halves = tensors(src="f16", wei="f16", dst="f16")
    with pg.use("sim"):
        done = v.replay(entry(mds=halves, attrs="attr-post-ops:eltwise_relu", shapes="9x20:20x7"))
    t = wide(done)
    np.testing.assert_allclose(done.output, np.maximum(t["src"] @ t["wei"], 0), atol=4e-3)
    assert done.compiled.target == "sim"
    with pytest.raises(v.ReplayError, match="simulator"):
        done.bench()


def softmax(t):
    return np.log(np.exp(t["src"]) / np.exp(t["src"]).sum(0))


def layer_norm(t):
    x = t["src"] - t["src"].mean(1, keepdims=True)
    return x / np.sqrt(x.var(1, keepdims=True) + 1e-5) * t["gamma"] + t["beta"]


@pytest.mark.parametrize(
    ("fields", "maths"),
    [
        (("softmax", TWO, "", "alg:softmax_log axis:0", "9x7"), softmax),
        (("layer_normalization", TWO, "", "flags:CH", "9x7"), layer_norm),
        (
            ("layer_normalization", TWO, "", "flags:GM", "9x7"),
            lambda t: t["src"] / np.sqrt(t["variance"] + 1e-5),
        ),
        (
            (
                "reduction",
                TWO,
                "attr-post-ops:sum",
                "alg:reduction_norm_lp_sum p:3 eps:2",
                "9x7:9x1",
            ),
            lambda t: ((abs(t["src"]) ** 3).sum(1)[:, None] + 2) ** (1 / 3) + t["dst_before"],
        ),
        (
            ("reduction", TWO, "", "alg:reduction_mul p:0 eps:0", "9x7:1x7"),
            lambda t: t["src"].prod(0, keepdims=True),
        ),
        (
            (
                "binary",
                f"{tensors(src='u8')} {TWO}",
                "attr-scales:src0:0",
                "alg:binary_div",
                "9x1:1x7",
            ),
            lambda t: t["src"] * t["src_scale"] / t["src1"],
        ),
    ],
    ids=lambda value: value[0] if isinstance(value, tuple) else "",
)
def test_each_is_one_kernel(fields, maths):
    done = v.replay(entry(*fields))
    np.testing.assert_allclose(done.output, maths(wide(done)), rtol=1e-5, atol=1e-6)
    assert len(done.compiled.kernels) == 1


def test_a_reorder_moves_rounds_and_saturates():
    done = v.replay(
        entry("reorder", "src:f32::blocked:ab:8x1:f0 dst:u8::blocked:ba::f0", shapes="2x3")
    )
    assert (done.inputs["src"].strides, done.output.strides) == ((32, 4), (1, 2))
    done.inputs["src"][...] = [[-3, 0.5, 1.5], [2.5, 254.6, 1e9]]
    assert done.function(**done.inputs, out=done.output).tolist() == [[0, 0, 2], [2, 255, 255]]


def test_every_algorithm_agrees_with_the_reference():
    @pg.fuse
    def everything(x, y):
        unary = {name: f(x, 0.75, 2.0) for name, f in activations.ACTIVATIONS.items()}
        return unary | {name: f(x, y, y) for name, f in activations.BINARIES.items()}

    x, y = np.float32([-95, -1.5, 0, 0.5, 1, 2.5, 80]), np.float32([1, -2, 0, 3, 1, 0, 2])
    results = everything(x, y)
    np.testing.assert_array_equal(results.pop("binary_select"), np.where(y, x, y))
    with np.errstate(all="ignore"):
        for name, got in results.items():
            kind, alg = name.split("_", 1)
            if kind == "binary":
                wanted = reference._BINARY[alg](x, y)
            else:
                wanted = reference._ELTWISE[alg](np.float64(x), 0.75, 2.0)
            np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-6, err_msg=name)
    at_one = {name.removeprefix("eltwise_"): got[4] for name, got in results.items()}
    assert [
        at_one[name] for name in ("gelu_erf", "gelu_tanh", "mish", "soft_relu")
    ] == pytest.approx([0.8413447, 0.841192, 0.8650984, math.log(1 + math.exp(0.75)) / 0.75])


def test_the_check_tells_one_gelu_from_the_other(monkeypatch):
    table = activations.ACTIVATIONS
    monkeypatch.setitem(table, "eltwise_gelu_erf", table["eltwise_gelu_tanh"])
    with pytest.raises(v.ReplayError, match="disagrees with NumPy"):
        v.replay(entry(**GELU))


@pytest.mark.parametrize("dtype", ["f32", "bf16", "s8"])
def test_the_check_allows_rounding_and_nothing_more(dtype):
    attrs = "attr-scales:dst:0 attr-post-ops:eltwise_exp+eltwise_round+binary_add:f32:2"
    work = workload_of(
        entry(mds=tensors(src="f32", wei="f32", dst=dtype), attrs=attrs, shapes="300x64:64x200")
    )
    t = inputs.make(work, 0)
    output = (np.rint(np.exp(t["src"] @ t["wei"])) + t["post2"]) / t["dst_scale"]
    output = (np.rint(output).clip(-128, 127) if dtype == "s8" else output).astype(work.dst.held_as)
    assert reference.check(work, t, output)[1:3] == (0, 0)
    output[-1, -1] = output[-1, -1] ^ 1 if dtype == "s8" else output[-1, -1] * 1.02
    assert reference.check(work, t, output).wrong == 1


def test_it_opens_in_the_explorer_and_is_plotted_beside_the_log():
    times = "".join(line(**GELU, impl="$x_{$", time=time) for time in "1 2 9".split())
    done = v.parse(times + line()).replay(0)
    assert "1 kernel for cpu" in repr(done) and done.max_error < 1e-6
    assert any('"onednn.eltwise"' in stage.text for stage in done.compiled.stages)
    assert "application/vnd.jupyter.widget-view+json" in done._repr_mimebundle_()[0]
    result = done.bench(seconds=0)
    assert len(result.samples) == 3
    assert result.baselines["logged"].median == 0.002 and result.median > 0
    figure = result.plot()
    figure.savefig(io.BytesIO())
    labels = [label.get_text().replace("\n", " ") for label in figure.axes[0].get_yticklabels()]
    assert labels == ["our eltwise", "logged on cpu, by $x_{$"]
    with v.record() as log:
        done.function(**done.inputs)
    assert (log[-1].prim_kind, log[-1].impl) == ("eltwise", "tile")
    with pytest.raises(v.ReplayError, match="ours already"):
        log.replay(-1)


def test_the_time_of_a_creation_is_not_compared():
    done = v.replay(entry(**GELU, operation="create:cache_miss"))
    assert done.notes == ["the log has no time for running it"] and not done.bench().baselines


def test_the_command_replays_what_it_can(tmp_path, capsys):
    (tmp_path / "a.log").write_text(line(**GELU) + line("convolution", time="9") + line(time="0"))
    assert cli.main(["verbose", str(tmp_path / "a.log"), "--replay", "2"]) == 0
    first, second = capsys.readouterr().out.split("line 1:")
    assert "cannot replay 'convolution'" in first
    assert "of NumPy" in second and "logged on cpu, by jit:any: 500 µs" in second


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"kind": "convolution"}, "no kernel for it yet"),
        ({**GELU, "prop": "backward_data"}, "only forward"),
        ({**GELU, "aux": "alg:eltwise_new"}, "eltwise_new"),
        ({**GELU, "aux": "alg:eltwise_soft_relu"}, "divides by 0"),
        ({"shapes": f"{10**18}x4:4x{10**18}"}, "too large"),
        ({"shapes": "6600x6600:6600x6600"}, "flops"),
        (
            {"kind": "reorder", "mds": TWO.replace("ab:", f"ab:{10**12}x1"), "shapes": "2x2"},
            "large",
        ),
        ({"kind": "reorder", "mds": TWO.replace("ab:", "ab:1x1"), "shapes": "2x2"}, "overlap"),
        ({"kind": "reorder", "mds": TWO.replace("ab", "aB8b"), "shapes": "2x8"}, "blocked"),
        ({"kind": "softmax", "aux": "axis:2", "shapes": "2x8"}, "axis is 2"),
        ({"kind": "reduction", "aux": "alg:reduction_sum", "shapes": "2x8:2x4"}, "broadcast"),
        ({"shapes": "*x4:4x2"}, "run time"),
        ({"shapes": "0x4:4x2"}, "empty"),
        ({"shapes": "2x4:5x2"}, "cannot be multiplied"),
        ({"shapes": "2x4"}, "does not give"),
        ({"mds": TWO}, "no descriptor for wei"),
        ({"mds": tensors(src="f32", wei="f32", dst="f8_e4m3")}, "cannot round"),
        ({"attrs": "attr-dropout"}, "probability"),
        ({"attrs": "attr-rounding-mode:dst:stochastic"}, "seed"),
        ({"attrs": "attr-new:1"}, "attr-new"),
        ({"attrs": "attr-post-ops:dw:k3s1p1"}, "dw:k3s1p1"),
        ({"attrs": "attr-post-ops:" + "+".join(["sum"] * 33)}, "limit is 32"),
        ({"attrs": "attr-post-ops:prelu:4"}, "does not fit 2 dimensions"),
        ({"attrs": "attr-scales:wei:3:f32:3x1"}, "do not divide"),
        ({"attrs": "attr-scales:src1:0"}, "no use"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_it_says_why_not_before_making_any_data(changes, reason, monkeypatch):
    monkeypatch.setattr(inputs, "make", None)
    with pytest.raises(v.ReplayError, match=reason):
        v.replay(entry(**changes))


def test_it_takes_an_entry_whose_sizes_may_have_been_changed():
    assert v.replay(replace(entry(**GELU), shapes="9x6")).output.shape == (9, 6)
    with pytest.raises(v.ReplayError, match="one entry"):
        v.replay(v.parse(line()))
