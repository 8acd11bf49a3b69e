"""Results that a notebook shows as HTML with pictures under it."""

from __future__ import annotations

import abc

from playground.display import Png
from playground.forward import Forward


class Illustrated(abc.ABC):
    """Each picture is an output of its own, because an export drops any that is inside HTML."""

    @abc.abstractmethod
    def _repr_html_(self) -> str: ...

    @abc.abstractmethod
    def _pictures(self) -> list[Png]: ...

    def _ipython_display_(self) -> None:
        if not (pictures := self._pictures()):
            raise NotImplementedError  # IPython then shows the HTML in its usual way.
        show_in_notebook(self, pictures)


# playground/__init__.py defines this, since it is above `notebook/`.
show_in_notebook: Forward[[Illustrated, list[Png]], None] = Forward()
