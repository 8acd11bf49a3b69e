import re
from pathlib import Path

import jinja2
import numpy as np
import pytest
from nbconvert.filters import clean_html

import playground as pg
from playground.display.templating import TAGS, render

PACKAGE = Path(pg.__file__).parent
TEMPLATES = sorted(PACKAGE.glob("**/templates/*"))


def test_values_are_escaped_and_layout_is_dropped():
    html = render("bench/templates/table.html", remarks=["<b>$a$ &\n  b"], listings=[])
    assert html.startswith('<div class="tex2jax_ignore mathjax_ignore"><div ')
    assert ">&lt;b&gt;$a$ &amp;\n  b</div>" in html and html.count("\n") == 1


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


def test_templates_use_only_tags_that_the_sanitiser_of_an_export_keeps():
    used = {tag for each in TEMPLATES for tag in re.findall(r"<([\w{]+)", each.read_text())}
    assert used and used <= set(TAGS)
    for tag in TAGS:
        assert "&lt;" not in clean_html(f"<{tag}></{tag}>")
