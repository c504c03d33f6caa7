"""The replay: a seeded training step in which every tensor is hashed, so that two runs of it can be compared exactly.

model.py lists the step's operations, in the terms of graph.py. launcher.py runs them on a GPU, with kernels.py and
cuBLAS. comparison.py runs each step twice, and rules.py turns the result into findings.
"""
