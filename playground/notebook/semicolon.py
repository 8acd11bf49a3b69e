"""A final semicolon hides a magic's value, as it hides that of any other cell."""

from __future__ import annotations

import io
import tokenize

_NOT_CODE = (tokenize.COMMENT, tokenize.NL, tokenize.NEWLINE, tokenize.DEDENT, tokenize.ENDMARKER)


def hides_value(code: str) -> bool:
    """IPython can do this for a magic, but not in version 7, which Colab has."""
    tokens = tokenize.generate_tokens(io.StringIO(code).readline)
    texts = [token.string for token in tokens if token.type not in _NOT_CODE]
    return texts[-1:] == [";"]
