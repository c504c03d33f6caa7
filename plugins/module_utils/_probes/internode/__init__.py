"""The network test: its work on a node, and its rules. The controller's half is in plugin_utils/_rounds/internode.

In each round, nodes meet in pairs. A pair runs one trial on each rail alone, and one on all rails together.
"""
