"""The command fleetcheck-gpu. It runs on a node, so it and all that it imports need only Python 3.9 and PyYAML."""
