"""Checked loads that several probes run: matrix products, patterns in the free memory, and copies to the host."""
