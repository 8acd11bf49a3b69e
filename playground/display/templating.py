"""Renders HTML from Jinja templates. This is the only way that the package makes HTML.

Each package keeps its templates in a `templates` folder, and they share the macros in
display/templates/macros.html. Every value is escaped, so a user's text stays text, and a name that
was not passed is an error.

The same HTML must read well wherever a notebook goes. GitHub and untrusted notebooks strip scripts
and style sheets. JupyterLab's export to HTML is stricter: it strips inline styles too, and shows
any tag as raw text unless it is one of `TAGS`. So:

- A template uses only those tags, and says all that it has to with them and with its text. Inline
  styles only add to its looks.
- What a style draws, such as a bar, holds characters that draw it too. `display:none` hides them,
  so they show exactly where styles are stripped.
- A picture is a PNG in an output of its own: see illustrated.py.
"""

from __future__ import annotations

import functools
import re
from pathlib import Path
from typing import TYPE_CHECKING

from playground.display import colours

if TYPE_CHECKING:
    from jinja2 import Environment

# What the `clean_html` filter of nbconvert lets through. It keeps `class` and `id` on each.
TAGS = "a abbr b blockquote code div em i li ol pre span strong table td tr ul".split()

_PACKAGE = Path(__file__).parent.parent
_BREAK_BETWEEN_TAGS = re.compile(r"(?<=[>}])\n+(?=[<{])")


def render(template: str, /, **values: object) -> str:
    """Fills in a template, which is named by its path in the package: "sim/templates/race.html"."""
    return _environment().get_template(template).render(values)


def _load(template: str) -> str:
    """Reads a template, without the layout that would only make saved notebooks larger.

    Indentation is dropped, and so is a line break between two tags, whether HTML's or Jinja's. That
    break moves into a Jinja comment, so that an error still has the right line number.
    """
    lines = (_PACKAGE / template).read_text("utf-8").splitlines()
    return _BREAK_BETWEEN_TAGS.sub(r"{#\g<0>#}", "\n".join(line.strip() for line in lines))


@functools.cache
def _environment() -> Environment:
    import jinja2  # Imported on first use, to keep `import playground` quick.

    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_load), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.globals["colours"] = colours
    return environment
