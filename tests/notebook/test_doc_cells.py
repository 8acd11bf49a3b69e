import re
import textwrap

import pytest

from tests.test_docs import PAGES


def cells(page):
    """A page's blocks, up to the last that needs IPython. tests/test_docs.py runs the others."""
    blocks = re.findall(r"^```(i?)python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    while blocks and not blocks[-1][0]:
        blocks.pop()
    return [code for _, code in blocks]


@pytest.mark.parametrize("page", list(filter(cells, PAGES)), ids=lambda page: page.name)
def test_the_examples_with_magics_run(page, session):
    shown = [display for code in cells(page) for display in session.ok(code).displays]
    assert any("text/html" in display or "image/png" in display for display in shown)


def test_the_readmes_kernel_runs_from_its_ptx(session):
    _, kernel, launch = cells(PAGES[0])[:3]
    session.ok(kernel)
    session.ok("with pg.use('ptx:sm_90'):\n" + textwrap.indent(launch.split("pg.bench")[0], "  "))
    assert session.evaluate("np.unique(y).tolist()") == [3]
