"""The node's half of the test between nodes, and its rules. plugin_utils/_internode plans the rounds."""
