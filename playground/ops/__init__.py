"""NumPy-like calls, each done by a tile kernel that is short enough to read."""

from playground.language.dispatch import overridable as _overridable
from playground.ops._attention import attention
from playground.ops._matmul import matmul
from playground.ops._rows import layer_norm, softmax
from playground.ops._sum import sum
from playground.ops._transpose import transpose

__all__ = ["attention", "layer_norm", "matmul", "softmax", "sum", "transpose"]

# In a fused function, each of these adds an op to the graph and runs nothing.
globals().update({name: _overridable(globals()[name], "ops.") for name in __all__})
