"""The controller's half of the network test: it plans the rounds, and makes each node's measurements of the results."""
