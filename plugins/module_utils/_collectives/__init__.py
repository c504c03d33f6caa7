"""Checked NCCL collectives among ranks, for the probes that test what joins GPUs and nodes."""
