"""The auxiliary field: a primitive's own settings, such as `alg:eltwise_relu alpha:0 beta:0`."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator

from playground.onednn import fields
from playground.onednn.fields import Damage, FrozenMap, quoted

_NUMBERS = ("alpha", "beta", "p", "eps", "axis")
_FLAG_BITS = {1: "G", 2: "S", 4: "R"}
_OLD_ELTWISE = re.compile(r"alg:(eltwise_\w+):([^:]+):([^:]+)")
_OLD_RNN = re.compile(r"alg:(\w+?)_((?:uni|bi)directional\w*)")


@functools.lru_cache(maxsize=1024)
def parse_aux(text: str) -> FrozenMap[str]:
    words = [new for word in text.split() for new in _as_of_today(word)]
    pairs = []
    for word in words:
        key, _, value = word.partition(":")
        if ":" not in words[0] or not key[:1].isalpha() or key.startswith("attr-"):
            raise Damage(f"{quoted(text)} is not auxiliary information: a field may be missing")
        if key in _NUMBERS:
            fields.real(value, key)
        pairs.append((key, value))
    return fields.without_repeats(pairs)


def _as_of_today(word: str) -> Iterator[str]:
    """The words that today's oneDNN has for one. Only those from before 1.1 differ."""
    key, _, value = word.partition(":")
    if match := _OLD_ELTWISE.fullmatch(word):
        yield from (f"alg:{match[1]}", f"alpha:{match[2]}", f"beta:{match[3]}")
    elif match := _OLD_RNN.fullmatch(word):
        yield from (f"alg:{match[1]}", f"direction:{match[2]}")
    elif re.fullmatch("flags:[0-7]", word):
        yield "flags:" + "".join(letter for bit, letter in _FLAG_BITS.items() if int(value) & bit)
    elif key == "group_size":
        yield f"group:{value}"
    elif key != "num":  # The number of inputs of a reorder, a sum or a concat.
        yield word
