"""NVML, the NVIDIA driver's monitoring library: the implementation of the protocols in `device.py`."""
