"""Runs NCCL collectives and checks their results, for the probes that test the links between GPUs and between nodes.

A rank is one worker on one GPU. A team is the ranks that run collectives together, on one node or on several.
"""
