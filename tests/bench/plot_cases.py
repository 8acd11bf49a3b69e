"""Results made from fixed samples: some realistic, and many awkward."""

import itertools

import playground as pg
from playground.bench.benchmark import Benchmark
from playground.bench.history import History
from playground.bench.results import Timing, Work
from playground.bench.roofline import Roofline
from playground.bench.sweep import Sweep
from playground.bench.tuning import Tuning

CPU = "Intel(R) Xeon(R) Platinum 8488C CPU @ 2.40GHz, 16 cores"
LONG = "matmul_with_shared_memory_tiles_and_double_buffering_" * 2
WORK = Work(2e6, 12e6, 12e6, "f32")


def caption_of(figure):
    return figure.get_supxlabel().replace("\n", " ")


def legend_of(figure):
    return [each.get_text().replace("\n", " ") for each in figure.axes[-1].get_legend().get_texts()]


def timed(name, seconds, work=WORK, role="", hardware=CPU, **parameters):
    samples = tuple(seconds * share for share in (0.97, 0.99, 1, 1.01, 1.03))
    return Timing(name, samples, parameters=parameters, work=work, role=role, hardware=hardware)


def failed(name, error="ZeroDivisionError: no", **parameters):
    return Timing(name, (), parameters=parameters, error=error, hardware=CPU)


def benchmark(subject, *baselines):
    return Benchmark._from_rows([subject, *baselines])


def history(*versions):
    return History(tuple(timed(n, t, version=k) for k, (n, t) in enumerate(versions, 1)))


def ceilings(memory=20e9, cache=200e9, **flats):
    limits = [timed(k, 1, Work(flops=v), "ceiling") for k, v in (flats or {"f32": 150e9}).items()]
    limits += [
        timed("memory", 1, Work(nbytes=memory), "ceiling"),
        timed("cache", 1, Work(nbytes=cache), "ceiling"),
        timed("launch", 1e-5, Work(), "ceiling"),
    ]
    return {each.name: each for each in limits}


def point(name, intensity, rate, **parameters):
    work = Work(rate, rate / intensity, rate / intensity, "f32")
    return timed(name, 1, work, "compulsory", **parameters)


def breakdown(shapes):
    head = "onednn_verbose,primitive,exec,cpu,convolution,brg_conv_fwd:avx512_core,forward_training"
    lines = [f"{head},src_f32::blocked:acdb::f0,,,{each},{k + 1}" for k, each in enumerate(shapes)]
    return pg.verbose.parse("\n".join(lines)).breakdown()


def slowed_before_the_final():
    """Three parameters. The final round's times are above two from the batches."""
    final = {(64, 64, 8): 1.5, (64, 32, 16): 1.51, (128, 64, 8): 1.6, (64, 64, 16): 1.7}
    timings = [failed("matmul", "ResultError: no", BM=16, BN=16, BK=k) for k in (8, 16)]
    for bm, bn, bk in itertools.product((16, 32, 64, 128), (16, 32, 64), (8, 16)):
        ms = final.get((bm, bn, bk), 0.9 + 24 / bm + 16 / bn + bk / 800 - 0.2)
        role = "winner" if ms == 1.5 else "finalist" if (bm, bn, bk) in final else "candidate"
        if (bm, bn) != (16, 16):
            timings.append(timed("matmul", ms / 1e3, role=role, BM=bm, BN=bn, BK=bk))
    return Tuning(tuple(timings))


def tuning(seconds_of, interrupted=False, **space):
    points = [dict(zip(space, each, strict=True)) for each in itertools.product(*space.values())]
    points = points[:-2] if interrupted else points
    best = min(points, key=lambda each: seconds_of(**each))
    roles = ["winner" if each is best else "candidate" for each in points]
    pairs = zip(points, roles, strict=True)
    return Tuning(tuple(timed(LONG, seconds_of(**p), role=r, **p) for p, r in pairs), interrupted)


def sweep(names, values, seconds_of=lambda k, j: (k + 1) * (j + 1) * 1e-3, work=WORK):
    pairs = itertools.product(enumerate(values), enumerate(names))
    return Sweep(tuple(timed(name, seconds_of(k, j), work, n=n) for (j, n), (k, name) in pairs))


def sweep_with_holes():
    ours = [timed("ours", 1e-3, n=1), failed("ours", n=2), timed("ours", 3e-3, n=3)]
    wrong = [failed("sloppy", "ResultError: no", n=n) for n in (1, 2, 3)]
    return Sweep((*ours, *wrong, timed("NumPy", 1e-3, Work(), n=1)), interrupted=True)


LAYOUTS = [f"{each}_major_with_padding" for each in ("row", "column", "tile", "block", "z", "x")]
VARIANTS = [f"{LONG}, BM={m}, {LONG}, BK={k}" for m in (64, 128) for k in (8, 16)]
GRID = list(itertools.product((0.01, 0.05, 0.3, 2, 10, 100), (0.2, 1, 8, 40, 150, 170)))

CASES = {
    "bars": lambda: benchmark(
        timed("saxpy", 1e-3), timed("with checks", 1.4e-3, role="checked"), timed("NumPy", 3e-3)
    ),
    "bars with long names": lambda: benchmark(*(timed(each, 1e-3) for each in VARIANTS)),
    "bars over a huge range": lambda: benchmark(
        timed("k", 2e-8), timed("Python " * 9, 75, hardware="another")
    ),
    "lines": lambda: sweep(["ours", "NumPy"], [2**k for k in range(10, 25, 2)]),
    "lines with holes": sweep_with_holes,
    "40 lines": lambda: sweep([f"kernel {k}" for k in range(40)], [1, 2, 3]),
    "60 lines": lambda: sweep([f"k{k}" for k in range(60)], [1, 2], work=Work()),
    "one point": lambda: sweep(["ours"], [1000], work=Work()),
    "equal lines": lambda: sweep(VARIANTS, [1, 2, 3], lambda k, j: 1e-3, Work()),
    "lines over text": lambda: sweep(["a", "b"], LAYOUTS),
    "lines from 0": lambda: sweep(
        ["a"], [0, *(4**k for k in range(12))], lambda k, j: 1e-8 * 7**j, Work()
    ),
    "lines in clusters": lambda: sweep(["a"], [1000, 1023, 1024, 1025, 4096, 10**6]),
    "heat map": slowed_before_the_final,
    "heat map of ties": lambda: tuning(lambda **_: 1e-3, True, a=LAYOUTS, b=LAYOUTS[:2]),
    "heat map of one": lambda: tuning(lambda block: 1e-3, block=[32]),
    "wide heat map": lambda: tuning(lambda a, b: 1e-3 * (a + b), a=range(1000, 1030), b=range(9)),
    "history": lambda: history(("k", 4e-3), ("k", 2e-3), ("k", 2.5e-3), ("k", 1e-3)),
    "history of one": lambda: history((LONG, 4e-3)),
    "history of several": lambda: history(*zip(VARIANTS, (1, 1e-3, 30, 1e-5), strict=True)),
    "long history": lambda: history(*((f"k{k % 3}", 1 / (k + 1)) for k in range(40))),
    "roofline": lambda: Roofline(
        (point("saxpy", 1 / 6, 3e9), point("naive", 43, 4e9), point("tiled", 43, 140e9)),
        ceilings=ceilings(),
    ),
    "crowded roofline": lambda: Roofline(
        tuple(point(f"kernel {k}", x, y * 1e9) for k, (x, y) in enumerate(GRID)),
        ceilings=ceilings(f32=150e9, f64=140e9),
    ),
    "roofline of a GPU": lambda: Roofline(
        tuple(point(each, 1300, 600e12) for each in VARIANTS),
        ceilings=ceilings(2800e9, 3000e9, **{"f32": 60e12, "f16 dot": 7e14, "bf16 dot": 7e14}),
    ),
    "roofline over a huge range": lambda: Roofline(
        (point("a", 1e-6, 1e3), point("b", 1e6, 1e11), timed("copy", 1, Work(0, 8, 8))),
        ceilings=ceilings(),
    ),
    "breakdown": lambda: breakdown(
        f"mb1_ic256oc512_ih56oh28kh3sh2dh0ph1_iw56ow28kw3sw2dw0pw{k}" for k in range(20)
    ),
}
