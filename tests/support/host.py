"""The host around a stand-in node's GPUs: a sound server with two sockets, as its sysfs and procfs show it."""

import os

from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.catalog import PROBES
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runner.runner import run_probe
from tests.support.node import Port

CPU = "sys/devices/system/cpu"
EDAC = "sys/devices/system/edac/mc/mc0"
DMI = "sys/class/dmi/id"
GIB_IN_KB = 1 << 20


def judged(node, **options):
    """Return the host probe's record. The probe runs in this process, which is much cheaper than running the module."""
    return run_probe(PROBES["host"], node.write().options | options)["gpu_host"]


def fit_sockets(node, gib=(1007, 1008), cores=(2, 2)):
    """Give the node its CPU sockets. Each core has two threads, and each socket is one NUMA node."""
    node.files = {name: text for name, text in node.files.items() if not name.startswith("sys/devices/system/node")}
    first = 0
    for socket, (size, count) in enumerate(zip(gib, cores)):
        for cpu in range(first, first + 2 * count):
            node.files[f"{CPU}/cpu{cpu}/topology/physical_package_id"] = str(socket)
            node.files[f"{CPU}/cpu{cpu}/topology/thread_siblings_list"] = f"{cpu // 2 * 2}-{cpu // 2 * 2 + 1}"
        folder = f"sys/devices/system/node/node{socket}"
        node.files[f"{folder}/cpulist"] = f"{first}-{first + 2 * count - 1}" if count else ""
        node.files[f"{folder}/meminfo"] = f"Node {socket} MemTotal: {int(size * GIB_IN_KB)} kB\n"
        first += 2 * count
    node.files |= dict.fromkeys((f"{CPU}/online", f"{CPU}/present"), f"0-{first - 1}")
    node.files["proc/meminfo"] = f"MemTotal: {int(sum(gib) * GIB_IN_KB)} kB\nMemAvailable: 500000000 kB\n"


def make_a_server(node):
    fit_sockets(node)
    node.files |= {
        "proc/cpuinfo": "processor\t: 0\nflags\t\t: fpu vme sse2\n",
        "proc/cmdline": f"BOOT_IMAGE=/vmlinuz-6.8.0 root=UUID={node.name} ro iommu=pt",
        "proc/sys/kernel/osrelease": "6.8.0-51-generic",
        "proc/self/limits": "Max locked memory         unlimited            unlimited            bytes\n",
        f"{DMI}/bios_version": "2.4.1",
        f"{DMI}/chassis_serial": f"CH-{node.name}",
        f"{DMI}/board_serial": "To be filled by O.E.M.",
        f"{EDAC}/ce_count": "3",
        f"{EDAC}/ue_count": "0",
        f"{EDAC}/seconds_since_reset": "5000",
    }
    return node


def make_a_guest(node):
    node.files["proc/cpuinfo"] = "processor\t: 0\nflags\t\t: fpu vme hypervisor sse2\n"
    return node


def add_nic(node, parent=None, link_layer="InfiniBand", state="4: ACTIVE", rate="400 Gb/sec (4X NDR)"):
    port = {"link_layer": link_layer, "state": state, "rate": rate}
    node.files |= {f"sys/class/infiniband/mlx5_0/ports/1/{name}": text for name, text in port.items()}
    nic = Port(node, parent, "0000:1f:00.0", kind="0x020700")
    folder = node.root / "sys/class/infiniband/mlx5_0"
    folder.mkdir(parents=True)
    (folder / "device").symlink_to(nic.path)


def add_nvswitch(node, fabric_manager=None):
    Port(node, None, f"0000:{0xC0 + len(node.ports):02x}:00.0", kind="0x068000").files["vendor"] = "0x10de"
    if fabric_manager:
        program = node.root / "usr/bin/nv-fabricmanager"
        program.parent.mkdir(parents=True, exist_ok=True)
        program.write_text(f"#!/bin/sh\necho 'Fabric Manager version is : {fabric_manager}'\n")
        program.chmod(0o755)


def redirect_with_acs(port):
    config = bytearray(port.files["config"])
    config[0x100:0x108] = bytes.fromhex("0d000100 1f00 1d00")
    port.files["config"] = bytes(config)


def fit_one_real_cpu(node, free_gib=500):
    """Give the node one CPU that this process may use, for a probe that pins itself to the node's CPUs."""
    cpu, folder = min(os.sched_getaffinity(0)), "sys/devices/system/node/node0"
    node.files = {name: text for name, text in node.files.items() if not name.startswith("sys/devices/system/node")}
    node.files |= {f"{CPU}/online": str(cpu), f"{folder}/cpulist": str(cpu)}
    node.files[f"{folder}/meminfo"] = (
        f"Node 0 MemTotal: {1000 * GIB_IN_KB} kB\nNode 0 MemFree: {free_gib * GIB_IN_KB} kB\n"
    )
    return node
