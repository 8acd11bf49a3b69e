"""A string with a second spelling, for the facts that we and NumPy have different words for."""

from __future__ import annotations

from collections.abc import Mapping, Set
from typing import Self, SupportsIndex

_Affixes = str | tuple[str, ...]


class Synonyms(str):
    """It prints and hashes as `text`, and passes a test that `text` or `synonym` would pass."""

    synonym: str

    def __new__(cls, text: str, synonym: str = "") -> Self:
        self = super().__new__(cls, text)
        self.synonym = synonym
        return self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, str) and (super().__eq__(other) or other == self.synonym)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__

    def __contains__(self, part: object) -> bool:
        return isinstance(part, str) and (super().__contains__(part) or part in self.synonym)

    def startswith(self, prefix: _Affixes, *span: SupportsIndex | None) -> bool:
        return super().startswith(prefix, *span) or self.synonym.startswith(prefix, *span)

    def endswith(self, suffix: _Affixes, *span: SupportsIndex | None) -> bool:
        return super().endswith(suffix, *span) or self.synonym.endswith(suffix, *span)


def as_key_of(container: object, key: object) -> object:
    """A dict or a set goes by one hash, so a `Synonyms` needs the spelling that it holds."""
    if isinstance(key, Synonyms) and isinstance(container, Mapping | Set) and key not in container:
        return key.synonym if key.synonym in container else key
    return key
