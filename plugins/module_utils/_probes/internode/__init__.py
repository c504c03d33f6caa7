"""The network test: its work on a node, and its rules. The controller's half is in plugin_utils/_rounds/internode.

In each round, the nodes are tested in pairs. A "trial" is one NCCL measurement. A pair runs one trial on each rail
alone, and one on all rails together. A "rail" is the RDMA port in the same slot of each node, with its nearest GPU.
"Like" nodes, ports or trials are those with the same hardware and settings, whose rates can be compared.
"""
