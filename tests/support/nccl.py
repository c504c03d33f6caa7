"""Plants faults that show only in a stand-in node's NCCL collectives.

On a GPU, a port or the node's network:
    speed           a share of the healthy rate
    hangs, corrupts
    refuses         NCCL fails to connect
    beside          the fault shows only when one of these GPUs or nodes takes part
On a GPU only: no_p2p
On a port only:
    unlisted        NCCL does not see the port
    uncounted       its traffic counters do not grow
    errors          how much each error counter grows
    no_gpu_direct
"""

import json

_ANYWHERE = {"speed", "hangs", "corrupts", "refuses", "beside"}


def _plant(node, path, faults, known):
    assert set(faults) <= known, faults
    planted = place = json.loads(node.files.get("nccl.json", "{}"))
    for key in path:
        place = place.setdefault(key, {})
    place.update({"with" if key == "beside" else key: value for key, value in faults.items()})
    node.files["nccl.json"] = json.dumps(planted)


def plant_on_gpu(node, gpu, **faults):
    _plant(node, ["gpus", gpu.address], faults, {*_ANYWHERE, "no_p2p"})


def plant_on_port(nic, **faults):
    _plant(nic.node, ["ports", nic.id], faults, {*_ANYWHERE, "unlisted", "uncounted", "errors", "no_gpu_direct"})


def plant_on_network(node, **faults):
    _plant(node, ["network"], faults, _ANYWHERE)


def plant_between_rails(node, **faults):
    _plant(node, ["between_rails"], faults, _ANYWHERE)


def plant_between_trays(node, **faults):
    _plant(node, ["between_trays"], faults, _ANYWHERE)


def plant_in_software(node, **faults):
    """Plant a fault in the node's NCCL.

    With `ignores_hca`, NCCL always takes the first port. `plugin` names a network plugin that needs no RDMA port.
    With `no_mnnvl`, NCCL does without NVLink between trays, and does not say so.
    `nvls` is "absent", or what NCCL does when multicast memory fails: "goes on", "stops" or "stops without a word".
    """
    _plant(
        node, [], faults, {"no_rdma_library", "nvls", "ignores_hca", "uncounted", "no_gpu_direct", "plugin", "no_mnnvl"}
    )
