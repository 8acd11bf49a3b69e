"""`make gpu-report`: what a real GPU makes of this checkout. See docs/cuda.md."""
