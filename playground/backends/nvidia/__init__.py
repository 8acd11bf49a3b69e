"""NVIDIA's GPUs: the chips, the passes that lead to PTX, and launches through the driver."""
