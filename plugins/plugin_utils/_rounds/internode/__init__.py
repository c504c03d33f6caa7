"""Plans the rounds between nodes, and makes each node's record of their results. All of it is pure."""
