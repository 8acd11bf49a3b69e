"""Every rich output stays readable in JupyterLab's export to HTML, which sanitises by default."""

import re

import pytest
from bs4 import BeautifulSoup
from nbclient import NotebookClient
from nbconvert import HTMLExporter
from nbformat.v4 import new_code_cell, new_notebook

SET_UP = "%load_ext playground\nimport numpy as np\nx = np.ones(64, np.float32)"
# Cells that between them show every rich output, each under words that an export must keep.
CELLS = {
    "takes its types from its first launch": """\
%%kernel
def unlaunched(x):
    x[0] = 1""",
    ".entry double_kernel": """\
%%kernel --target cpu
def double(x: pg.GlobalTensor[pg.f32]):
    x[pg.global_id()] *= 2  # <img src=x onerror=alert(1)>""",
    "this pass gives up": """\
class GiveUp(pg.Pass):
    after = "lower-tensors"
    def run(self, module):
        raise ValueError("this pass gives up")
double.compile(x, passes=[GiveUp()])""",
    "either one can get there first": """\
@pg.kernel(target="sim")
def racy(x):
    x[pg.thread_id()] = x[63 - pg.thread_id()]  # <img src=x onerror=alert(1)>
racy[1, 64](x)""",
    "wasted": """\
@pg.kernel
def strided(x):
    staged = pg.shared(128, pg.f32)
    staged[4 * pg.thread_id()] = x[2 * pg.thread_id()]  # <img src=x onerror=alert(1)>
profile = pg.profile(strided[1, 32], x)
profile""",
    "takes 8 sectors where 4 would do": 'profile.lanes("x")',
    "takes 4 wavefronts where 1 would do": 'profile.lanes("staged")',
    "2048 threads": """\
def sweep(sizes, **settings):
    launch = {"double": lambda n: double[1, n]}
    return pg.sweep(launch, {"n": sizes}, lambda n: (x,), seconds=0.01, **settings)
sweep([32, 64, 2048])""",
    "Counting: 1 of 3": """\
from playground.display import progress
progress.start("Counting", 3, True).update(1, lambda: sweep([32], progress=False))""",
    "Puzzle: copy": """\
@pg.puzzles.define(hints=["Use `x[i]`."])
def copy(rng):
    "Copy `x` to `out`."
    x = rng.random(256, np.float32) + 1
    return pg.puzzles.Case(
        grid=8, block=32, inputs={"x": x}, outputs={"out": x}, budget={"sectors": 64}
    )
copy""",
    "Hint 1 of 1": "copy.hint()",
    "All of out[256]": """\
@pg.kernel
def wrong(x, out):
    if (i := pg.global_id()) < 200:
        out[i] = x[i % 150]
copy.check(wrong)""",
    "of 64 allowed": """\
@pg.kernel
def scattered(x, out):
    i = pg.thread_id() * 8 + pg.block_id()
    out[i] = x[i]
copy.check(scattered)""",
    "exec: ": """\
with pg.verbose.record() as log:
    double[1, 64](x)
    strided[1, 32](x)
log.breakdown()""",
}


@pytest.fixture(scope="module")
def exported():
    notebook = new_notebook(cells=[new_code_cell(each) for each in (SET_UP, *CELLS.values())])
    NotebookClient(notebook, allow_errors=True, store_widget_state=False).execute()
    page, _ = HTMLExporter(sanitize_html=True, exclude_input=True).from_notebook_node(notebook)
    return dict(zip(CELLS, BeautifulSoup(page, "html.parser").select(".jp-Cell")[1:], strict=True))


@pytest.mark.parametrize("words", CELLS)
def test_an_output_keeps_its_words_and_shows_no_tags(exported, words):
    cell = exported[words]
    assert words in cell.text and not cell.select("[onerror]")
    assert not re.findall(r"</\w+>", cell.text)


def test_pictures_survive(exported):
    for words in "takes 8 sectors where 4 would do", "2048 threads":
        assert exported[words].select_one("img")["src"].startswith("data:image/png")
