"""Calls the nodes' installed command fleetcheck-gpu through ClusterShell. It knows nothing of Ansible or of probes."""
