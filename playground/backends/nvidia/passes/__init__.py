"""Passes that lower one thread's program to NVIDIA's instructions."""
