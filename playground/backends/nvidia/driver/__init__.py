"""The CUDA driver: the device, its memory, and the queue of launches."""

ORDINAL = 0  # Among the GPUs that CUDA_VISIBLE_DEVICES leaves.
# The legacy default stream, as the driver, DLPack and __cuda_array_interface__ all number it.
DEFAULT_STREAM = 1
