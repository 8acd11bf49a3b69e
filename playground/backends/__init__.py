"""Where kernels run. `base.py` says what a target is, and each folder has one in `target.py`."""
