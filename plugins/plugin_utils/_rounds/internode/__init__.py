"""The controller's half of the network test: it plans the rounds, and turns their results into each node's record."""
