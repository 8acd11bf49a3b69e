import re
from pathlib import Path

import jinja2
import numpy as np
import pytest

import playground as pg
from playground.display.templating import render

PACKAGE = Path(pg.__file__).parent
TEMPLATES = sorted(PACKAGE.glob("**/templates/*"))


def test_values_are_escaped_and_layout_is_dropped():
    html = render("bench/templates/table.html", remarks=["<b>$a$ &\n  b"], listings=[])
    assert html == '<div class="tex2jax_ignore mathjax_ignore"><p>&lt;b&gt;$a$ &amp;\n  b</p></div>'


def test_a_line_of_source_stays_text_in_a_profile_and_its_lane_maps():
    @pg.kernel
    def stage(x):
        staged = pg.shared(32, pg.f32)
        staged[pg.thread_id()] = x[pg.thread_id()]  # <img src=x>

    profile = pg.profile(stage[1, 32], np.zeros(32, np.float32))
    for shown in (profile, profile.lanes("x"), profile.lanes("staged")):
        html = shown._repr_html_()
        assert "&lt;img src=x&gt;" in html and "<img" not in html


def test_a_name_that_was_not_passed_is_an_error():
    with pytest.raises(jinja2.UndefinedError, match="listings"):
        render("bench/templates/table.html", remarks=[])


def test_no_template_needs_a_script_or_a_style_sheet():
    assert TEMPLATES
    assert not [each for each in TEMPLATES if re.search("<(script|style|link)", each.read_text())]
