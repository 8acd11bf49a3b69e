"""The old home of `playground.ir.constants`, until its importers have moved."""

from playground.dtypes import DType
from playground.ir.constants import constant as constant


def round_to(number: float, dtype: DType) -> float:
    return dtype.round(number)
