"""The vote: every SM does the same seeded work, and an SM whose result differs from the majority's is faulty.

A *unit* is one kind of work, such as FP32 arithmetic or shared memory. A *signature* is the checksum of one SM's
results. A *regime* is a kind of operand, such as subnormal numbers. A *round* runs each unit once on every SM.
"""
