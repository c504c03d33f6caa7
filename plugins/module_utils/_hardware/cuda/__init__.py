"""CUDA, through CuPy: the implementation of the protocols in `compute.py`."""
