"""Every multiprocessor does the same seeded work, and they vote on the result."""
