"""What the release tests look at. Everything here is reached as a user would reach it.

record.py runs this file against the release, and the tests run it against today's code.
"""

import hashlib
import inspect
import re
from pathlib import Path

import numpy as np

import playground as pg

DATA = Path(__file__).with_name("data")
SAVED_RESULTS = Path(__file__).parents[1] / "bench" / "saved"
MODULES = {"pg": pg, "pg.ops": pg.ops, "pg.verbose": pg.verbose, "pg.puzzles": pg.puzzles}
X = np.ones(32, np.float32)


def double(x):
    x[pg.thread_id()] *= 2


def reverse(x):
    staged, t = pg.shared(32), pg.thread_id()
    staged[t] = x[t]
    x[t] = staged[31 - t]


def product(a, b, c):
    pg.store(c, (0, 0), pg.dot(pg.load(a, (0, 0), (16, 16)), pg.load(b, (0, 0), (16, 16))))


def mirror(x, out):
    pass


def doubled(x):
    return x * 2


def error_of(launch, *args):
    try:
        launch(*args)
    except pg.Error as error:
        return error
    raise AssertionError("the launch did not fail")


def exported():
    """Every name in an `__all__`, such as "pg.ops.matmul", with its value."""
    return {
        f"{prefix}.{name}": getattr(module, name)
        for prefix, module in MODULES.items()
        for name in module.__all__
    }


def returned():
    """One of each kind of object that the public functions return or raise."""
    kernel = pg.kernel(double, target="sim")
    compiled = kernel.compile(X, target="sm_80")
    profile = pg.profile(kernel[1, 32], X)
    log = pg.verbose.read(pg.verbose.SAMPLE)
    breakdown = log.breakdown()
    results = {path.stem: pg.load_results(path) for path in SAVED_RESULTS.glob("*.json")}
    objects = {
        "kernel": kernel,
        "tile kernel": pg.tile_kernel(product),
        "launch": kernel[1, 32],
        "compiled kernel": compiled,
        "stage": compiled.stage("ptx"),
        "fused function": pg.fuse(doubled),
        "compiled fused function": pg.fuse(doubled).compile(X, target="sm_80"),
        "verdict": pg.bisect(kernel[1, 32], X),
        "device array": pg.to_device(X),
        "type record": pg.typeof(1),
        "dtype": pg.f32,
        "compile error": error_of(pg.kernel(doubled, target="sim")[1, 32], X),
        "launch error": error_of(kernel[1, 32]),
        "kernel error": error_of(kernel[1, 33], X.copy()),
        "race error": error_of(pg.kernel(reverse, target="sim")[1, 32], X.copy()),
        "profile": profile,
        "profile line": next(iter(profile.lines.values())),
        "lane map": profile.lanes(),
        **results,
        "timing": results["sweep"].timings[0],
        "work": results["benchmark"].work,
        "log": log,
        "log entry": log.entries[0],
        "breakdown": breakdown,
        "breakdown row": breakdown[0],
        "replay": pg.verbose.replay(pg.verbose.parse(_SMALL_RECORD).entries[0]),
        "puzzle": pg.puzzles.get("mirror"),
        "puzzle report": pg.puzzles.check(pg.kernel(mirror)),
    }
    if compiled.stages[-1].name == "sass":
        objects |= {"resources": compiled.resources, "occupancy": compiled.occupancy()}
    return objects


_SMALL_RECORD = (
    "onednn_verbose,v1,primitive,exec,cpu,eltwise,jit:avx2,forward_inference,"
    "data:f32::blocked:a::f0,,alg:eltwise_relu alpha:0 beta:0,32,0.01"
)
NEED_ASSEMBLER = ("resources", "occupancy")

PIPELINES = [
    *(f"thread {target}" for target in ("cpu", "sim", "sm_80")),
    *(f"tile {target}" for target in ("cpu", "sim:sm_80", "sm_80", "sm_90")),
    "fused sm_80",
]


def compile_for(pipeline, **options):
    """Compiles a small kernel for one of PIPELINES."""
    kind, target = pipeline.split()
    if kind == "thread":
        return pg.kernel(double, **options).compile(X, target=target)
    if kind == "tile":
        tiles = np.ones((3, 16, 16), np.float16)
        return pg.tile_kernel(product, **options).compile(*tiles, target=target)
    return pg.fuse(doubled, **options).compile(X, target=target)


def tune():
    kernel = pg.kernel(double, target="cpu")
    return pg.tune(kernel, X, space={"block": [32]}, grid=1, seconds=0, progress=False)


def members_of(value):
    return {*dir(value), *getattr(value, "__dataclass_fields__", ())}


def parameters_of(function):
    """Each parameter as [name, kind], followed by the text of its default if it has one."""
    described = []
    for each in inspect.signature(function).parameters.values():
        described.append([each.name, _KINDS[each.kind]])
        if type(each.default) in (bool, int, float, str, type(None), pg.DType):
            described[-1].append(repr(each.default))
        elif each.default is not each.empty:
            described[-1].append("...")
    return described


_KINDS = {
    inspect.Parameter.POSITIONAL_ONLY: "position",
    inspect.Parameter.POSITIONAL_OR_KEYWORD: "either",
    inspect.Parameter.VAR_POSITIONAL: "*",
    inspect.Parameter.KEYWORD_ONLY: "keyword",
    inspect.Parameter.VAR_KEYWORD: "**",
}


def flags_in(text):
    """The flags that a command's help mentions."""
    return sorted(set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", text)))


def examples_in(page):
    """The code of each Python or IPython block of a Markdown page."""
    return re.findall(r"(?ms)^```i?python\n(.*?)^```", page.read_text("utf-8"))


def digest_of(code):
    return hashlib.sha256(code.encode()).hexdigest()[:12]
