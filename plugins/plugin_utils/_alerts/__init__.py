"""Tells people and monitoring how the fleet stands: the metrics in fleet.prom, and notices to gpu_notify."""
