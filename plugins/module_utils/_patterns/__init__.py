"""Kernels that write and check patterns in a device's memory."""
