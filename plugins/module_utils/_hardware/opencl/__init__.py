"""OpenCL, through pyopencl. It runs the memory test and the host copies on a GPU that has no CUDA."""
