"""The controller's half of the probes that span nodes: the protocol, the catalog, and a folder for each such probe."""
