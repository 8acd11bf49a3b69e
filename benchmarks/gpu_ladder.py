"""The course's matmul ladder on a GPU.

Each rung of lesson 7 beside cuBLAS, in f32 with TF32 off. The kernels are read from the lesson.
"""

import functools
import json
import tempfile
import types
from pathlib import Path

import harness
import numpy as np

import playground as pg

torch = harness.optional("torch")

LESSON = Path(__file__).resolve().parents[1] / "notebooks" / "07-matmul-ladder.ipynb"


def read_ladder(folder):
    """The lesson's `ladder` function, from running its cells that are tagged "ladder".

    This needs no IPython. A kernel needs its source, so each cell is written to `folder`.
    """
    names = {"__name__": "__main__"}
    for number, cell in enumerate(json.loads(LESSON.read_text("utf-8"))["cells"]):
        if "ladder" not in cell["metadata"].get("tags", ()):
            continue
        path = Path(folder, f"cell_{number}.py")
        source = "".join("\n" if line[:1] == "%" else line for line in cell["source"])
        path.write_text(source, "utf-8")
        exec(compile(source, path, "exec"), names)
        if cell["source"][0].startswith("%%kernel"):
            for name, value in names.items():
                if isinstance(value, types.FunctionType):
                    names[name] = pg.kernel(value)
    return names["ladder"]


def rungs():
    n = harness.size(4096, smoke=128)
    hosted = np.random.default_rng(0).standard_normal((2, n, n), np.float32)
    expected = hosted[0] @ hosted[1]
    a, b = map(pg.to_device, hosted)
    cublas = None
    if torch and torch.cuda.is_available():
        torch.backends.cuda.matmul.allow_tf32 = False
        x, y = torch.from_numpy(hosted).cuda()
        cublas = functools.partial(torch.matmul, x, y, out=torch.empty_like(x))
    with tempfile.TemporaryDirectory() as folder:
        launches = read_ladder(folder)(n, n, target="cuda", checked=False)
        for name, launch in launches.items():
            c = pg.to_device(np.zeros_like(expected))
            ours = functools.partial(launch, a, b, c)
            ours()
            np.testing.assert_allclose(c.numpy(), expected, atol=1e-4 * n**0.5)
            yield harness.compare(
                f"`{name}`, {n}x{n}x{n}",
                ours,
                {"cuBLAS": cublas},
                bar=0.85 if name == list(launches)[-1] else None,
                flops=2 * n**3,
                medians=harness.gpu_medians,
                rounds=3,
            )


if __name__ == "__main__":
    harness.main(rungs)
