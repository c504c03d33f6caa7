"""Stand-ins of whole machines, each as sound as it leaves the factory."""

from tests.support.node import Node


def _named(node, model):
    for gpu in node.gpus:
        gpu.answer("GetName", model)
    return node


def hgx_board(root, gpus=8):
    """H100s on NVSwitches, two to a PCIe switch, on two sockets."""
    return Node(root, gpus, "switches")


def bridged_pair(root):
    """Two PCIe cards, each on a root port, joined by 12 NVLinks."""
    node = Node(root, 2, "direct")
    for gpu, partner in zip(node.gpus, node.gpus[::-1]):
        gpu.nvlinks(12, of=12, to=partner)
    return _named(node, "NVIDIA H100 NVL")


def pcie_box(root, gpus=4):
    """Cards without NVLink, two to a PCIe switch, on two sockets."""
    node = Node(root, gpus, "switches")
    for gpu in node.gpus:
        gpu.without_nvlinks()
    return _named(node, "NVIDIA L40S")


def gb200_tray(root):
    """Four GPUs, two to a Grace. Their NVLinks lead to switches in other trays."""
    node = Node(root, 4, "direct")
    for place, gpu in enumerate(node.gpus):
        gpu.nvlinks(18, mbps=53125)
        gpu.answer("GetC2cModeInfoV1", {"isC2cEnabled": 1})
        gpu.answer("GetCudaComputeCapability", [10, 0])
        gpu.answer("GetArchitecture", 10)
        gpu.port.files["numa_node"] = str(place // 2)
    return _named(node, "NVIDIA GB200")


def one_gpu_guest(root):
    return Node(root)


MACHINES = (hgx_board, bridged_pair, pcie_box, gb200_tray, one_gpu_guest)
