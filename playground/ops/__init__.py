"""NumPy-like calls, each done by a tile kernel that is short enough to read."""

from playground.ops._attention import attention
from playground.ops._matmul import matmul
from playground.ops._rows import layer_norm, softmax
from playground.ops._sum import sum
from playground.ops._transpose import transpose

__all__ = ["attention", "layer_norm", "matmul", "softmax", "sum", "transpose"]
