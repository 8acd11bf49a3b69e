import re
from pathlib import Path

import jinja2
import pytest

import playground
from playground.display.templating import render

PACKAGE = Path(playground.__file__).parent
TEMPLATES = sorted(PACKAGE.glob("**/templates/*"))


def test_values_are_escaped_and_layout_is_dropped():
    html = render("bench/templates/table.html", remarks=["<b>$a$ &\n  b"], listings=[])
    assert html == '<div class="tex2jax_ignore mathjax_ignore"><p>&lt;b&gt;$a$ &amp;\n  b</p></div>'


def test_a_name_that_was_not_passed_is_an_error():
    with pytest.raises(jinja2.UndefinedError, match="listings"):
        render("bench/templates/table.html", remarks=[])


def test_no_template_needs_a_script_or_a_style_sheet():
    assert TEMPLATES
    assert not [each for each in TEMPLATES if re.search("<(script|style|link)", each.read_text())]
