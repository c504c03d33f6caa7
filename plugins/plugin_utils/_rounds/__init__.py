"""The controller's code for tests between nodes: a common protocol, and a folder with each such probe's planner."""
