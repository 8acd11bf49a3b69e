"""Tables, pictures and plots, shared by every package that shows something."""

from collections.abc import Mapping

# One output of a cell, as `_repr_mimebundle_` returns it: data and metadata, each by MIME type.
Bundle = tuple[Mapping[str, object], Mapping[str, object]]
# An image and its metadata, as `_repr_png_` returns them.
Png = tuple[bytes, dict[str, int]]
