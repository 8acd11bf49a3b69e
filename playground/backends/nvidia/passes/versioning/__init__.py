"""What `version-loops` needs to replace the checks in a loop by one test in front of it.

In an order for reading:

    affine        Sums such as `16 * k + x - 1`, in exact arithmetic
    invariants    Which values are known before the loop starts
    idioms        The ops that stand for Python's `and`, `or`, `not` and `%`, a check and a counter
    expressions   From the IR's integers and comparisons to such sums
    elimination   From `i + k < n` in every iteration to `i + stop - 1 < n` before the first
    entry_test    From those conditions back to IR, with no overflow
"""
