"""Passes that put threads into SIMD lanes and lower them for the CPU."""
