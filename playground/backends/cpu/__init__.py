"""The cpu target: native code, with threads in SIMD lanes and blocks spread over cores."""
