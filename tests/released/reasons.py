"""Pins the reasons that the gate writes into real schedulers: python -m tests.released.reasons VERSION."""

import sys
import tempfile
from pathlib import Path

import yaml

from tests.support import gate
from tests.support.fleet import Fleet
from tests.support.kubernetes import Kubernetes
from tests.support.slurm import Slurm

ANNOTATION = "fleetcheck.gpu/reason"
MEMTEST = {"size": "4G", "tests": ["solid", "own_address"], "iterations": 2}
# By host: its GPUs, and the probe that finds its fault, with its options.
NODES = {
    "stress": (2, "stress", {"duration": "1.2s", "precisions": ["fp16", "fp64"]}),
    "memtest": (1, "memtest", MEMTEST),
    "outlier": (8, "pcie", {"size": "4MiB", "window_ms": 200}),
    "drill": (1, "memtest", MEMTEST),
    "reviewed": (1, "pcie", {"size": "4MiB", "window_ms": 200}),
    "limit": (1, "memtest", MEMTEST),
    "links": (2, "health", {}),
    "xid": (1, "health", {}),
    "library": (1, "memtest", MEMTEST),
    "down": (1, "health", {}),
}


def add_sound_nodes(fleet):
    """Without the history, so that the gate knows a node's past by its reason alone."""
    fleet.vars |= {"gpu_history": False, "gpu_gate_require_probes": [], "gpu_fail_hosts": False}
    for name, (gpus, probe, options) in NODES.items():
        node = fleet.add(name, gpus, "switches" if name == "links" else "direct", gpu_validate_probes=["health", probe])
        fleet.host_vars[name]["gpu_validate_options"] = {"all": node.options, probe: dict(options)}


def slow_one_gpu(fleet):
    fleet.nodes["outlier"].gpus[3].rates["h2d_gbs"] = 46.75


def plant(fleet):
    nodes, variables = fleet.nodes, fleet.host_vars
    nodes["stress"].gpus[1].wrong_words_per_product = 1
    nodes["memtest"].gpu.stuck_at_zero = nodes["limit"].gpu.stuck_at_zero = [(1 << 20, 3)]
    slow_one_gpu(fleet)
    variables["outlier"]["gpu_validate_thresholds"] = {"fail_on_outliers": True}
    variables["drill"]["gpu_validate_options"]["memtest"]["inject"] = [{"offset": 4096, "bit": 2}]
    nodes["reviewed"].gpu.trained_at(5, 8)
    variables["reviewed"]["gpu_gate_review"] = "pcie"
    nodes["links"].gpus[1].nvlinks(16)
    nodes["xid"].log += "[ 4000.000000] NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus.\n"
    nodes["library"].missing.append("cupy")
    variables["down"] |= gate.unreachable()


def hold_all(fleet, scheduler):
    """What each host must pass. The first run may hold only one of two nodes."""
    add_sound_nodes(fleet)
    plant(fleet)
    fleet.vars |= scheduler.gate_vars
    fleet.play("onboard", "--limit", "limit,down", gpu_gate_max_held=1)
    fleet.play("onboard")
    return {name: decision["must_pass"] for name, decision in gate.decisions(fleet).items()}


def in_slurm(slurm):
    return {name: reason for name, (state, reason) in slurm.states().items() if state != "open"}


def in_kubernetes(cluster):
    held = {name: node for name, node in cluster.nodes().items() if node["spec"].get("taints")}
    return {name: node["metadata"]["annotations"][ANNOTATION] for name, node in held.items()}


def main(version):
    with tempfile.TemporaryDirectory() as root:
        with Slurm(f"{root}/slurm", list(NODES)) as slurm:
            must_pass = hold_all(Fleet(f"{root}/a"), slurm)
            drained = in_slurm(slurm)
        with Kubernetes(f"{root}/kubernetes") as cluster:
            cluster.add_nodes(**{name: {} for name in NODES})
            assert hold_all(Fleet(f"{root}/b"), cluster) == must_pass
            annotated = in_kubernetes(cluster)
    pins = {
        name: {"slurm": drained[name], "kubernetes": annotated[name], "must_pass": must_pass[name]} for name in NODES
    }
    with (Path(__file__).parent / version / "reasons.yml").open("x") as file:
        file.write(f"# The reasons that {version} wrote for the nodes of reasons.py.\n")
        yaml.safe_dump(pins, file, sort_keys=False, width=1000)


if __name__ == "__main__":
    main(*sys.argv[1:])
