"""The CUDA driver: the device, its memory, and the queue of launches."""
