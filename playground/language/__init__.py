"""What the author of a kernel touches: dtypes, scalars, tensors and the dialect proxy."""
