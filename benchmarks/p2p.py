"""The time of the peer probe's real schedule on eight GPUs, worked out from healthy rates and stated overheads.

On a machine with a GPU it also measures the overheads that one GPU can show, and works the time out again.
"""

from __future__ import annotations

import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple, cast

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.info import GpuInfo
from ansible_collections.fleetcheck.gpu.plugins.module_utils._hardware.cuda.device import Cuda
from ansible_collections.fleetcheck.gpu.plugins.module_utils._hardware.device import SWITCH, Bundles
from ansible_collections.fleetcheck.gpu.plugins.module_utils._hardware.drivers import (
    WORKER_ENVIRONMENT,
    import_libraries,
    only_these_targets,
)
from ansible_collections.fleetcheck.gpu.plugins.module_utils._hardware.routes import Route
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.health.probe import HEALTH
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.p2p.copier import POLL_S
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.p2p.endpoint import (
    TIMED_LOADS,
    UNTIMED_LOADS,
    Endpoint,
)
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.p2p.probe import P2P
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.p2p.record import copy_bytes
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.p2p.schedule import rounds, routes_among
from ansible_collections.fleetcheck.gpu.plugins.module_utils._rules.blame import Link
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runner.runner import run_probe
from benchmarks.common import Table, isolated

GPUS, TARGET_S = 8, 3.0
QUICK = P2P.parameters(P2P.options.levels["quick"])
BOTH_WAYS_SHARE = 0.75  # of the one-way rate, for each way


class Machine(NamedTuple):
    name: str
    nvlinks: Bundles
    gbs: Mapping[str | None, float]  # by the PCIe distance; None is NVLink
    latency_us: float
    memory_share: float  # the rate of its GPUs' memory, as a share of an H100's


MACHINES = (
    Machine("HGX H100", {SWITCH: {"count": 18, "gbs": 478.1}}, {None: 0.76 * 478.1}, 1.0, 1),
    Machine("Gen4 PCIe box", {}, {"switch": 24, "socket": 18, "sockets": 10}, 2.0, 0.25),
)


class Overheads(NamedTuple):
    """What the peer probe spends beside its copies. All fields but check_gbs are in seconds."""

    check_gbs: float  # of the kernels that prefill and verify, in bytes of the buffer
    move: float  # the host's part in one copy: launches, polling and reading the tally
    access: float  # turning peer access on and off, one way
    counters: float  # reading one GPU's error counters before and after
    cuda: float  # starting the driver; the worker has imported CuPy during the probes before
    context: float  # for each GPU
    set_up: float  # for each GPU: loading the kernels, allocating and the self-check


ASSUMED = Overheads(check_gbs=1000, move=0.0005, access=0.005, counters=0.05, cuda=0.5, context=0.3, set_up=0.1)


def routes_of(machine: Machine) -> dict[Link, Route]:
    """Return the routes between eight GPUs: two sockets, each with two PCIe switches, each with two GPUs."""
    gpus = []
    with tempfile.TemporaryDirectory() as root:
        devices = Path(root, "sys/bus/pci/devices")
        devices.mkdir(parents=True)
        for place in range(GPUS):
            bus, address = 0x10 + 0x10 * (place // 2), f"0000:{0x13 + 0x10 * (place // 2) + place % 2:02x}:00.0"
            ports = f"0000:{bus:02x}:01.0", f"0000:{bus + 1:02x}:00.0", f"0000:{bus + 2:02x}:{place % 2:02x}.0"
            folder = Path(root, "sys/devices", *ports, address)
            folder.mkdir(parents=True)
            (folder / "numa_node").write_text(str(2 * place // GPUS))
            (devices / address).symlink_to(folder)
            gpus.append({"pci_address": address, "max_pcie_gen": 4, "max_pcie_width": 16, "virtualization": "none"})
        bundles = {str(gpu["pci_address"]): machine.nvlinks for gpu in gpus}
        return routes_among(root, cast("list[GpuInfo]", gpus), bundles)


def _pair_s(route: Route, machine: Machine, overheads: Overheads) -> float:
    """Return one pair's seconds on the GPUs: stores, copies and loads in each direction, then copies both ways."""
    size, copies = copy_bytes(QUICK, route.nvlinks), QUICK["copies"]
    copy_s, check_s = size / machine.gbs[route.distance] / 1e9, size / overheads.check_gbs / machine.memory_share / 1e9
    one_way_s = (1 + copies) * (copy_s + check_s) + (UNTIMED_LOADS + TIMED_LOADS) * machine.latency_us / 1e6
    return check_s + 2 * one_way_s + copies * (copy_s / BOTH_WAYS_SHARE + check_s)


def schedule_s(machine: Machine, overheads: Overheads) -> float:
    """A round takes as long as its slowest pair. The host's work for each link is added, as if nothing overlapped."""
    routes = routes_of(machine)
    on_the_gpus = sum(max(_pair_s(routes[pair], machine, overheads) for pair in pairs) for pairs in rounds(routes))
    moves = 2 + 2 * QUICK["copies"]
    return on_the_gpus + len(routes) * (moves * overheads.move + overheads.access) + GPUS * overheads.counters


def start_up_s(overheads: Overheads) -> float:
    return overheads.cuda + GPUS * (overheads.context + overheads.set_up)


def seconds_of(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def measure_overheads(address: str, uuid: str) -> Overheads:
    """Measure the overheads on one GPU. Peer access and NVLink counters need two, so their values stay as assumed."""
    os.environ.update(WORKER_ENVIRONMENT | only_these_targets([uuid]))
    import_libraries()
    size, started = QUICK["size_bytes"], time.perf_counter()
    cuda = Cuda(address, "nvrtc")
    cuda_s, context_s = time.perf_counter() - started, seconds_of(cuda.start)
    first_s = seconds_of(lambda: Endpoint(cuda, size).self_check())
    source, target = Endpoint(cuda, size), Endpoint(cuda, size)

    def move(size_bytes: int) -> float:
        """Return the seconds that a checked copy takes in addition to the copy itself."""
        started = time.perf_counter()
        source.copy_to(target, size_bytes)
        while (copy_s := source.seconds()) is None:
            time.sleep(POLL_S)
        target.check(source, size_bytes)
        if target.arrival().wrong_bytes:
            raise SystemExit("A copy within one GPU arrived changed.")
        return time.perf_counter() - started - copy_s

    move_s, whole_s = (statistics.median(move(size_bytes) for _ in range(50)) for size_bytes in (1024, size))
    return ASSUMED._replace(check_gbs=size / whole_s / 1e9, move=move_s, cuda=cuda_s, context=context_s, set_up=first_s)


def show(table: Table, origin: str, overheads: Overheads) -> None:
    for name, value in overheads._asdict().items():
        if name.endswith("gbs"):
            table.note(f"{origin}: {name}", value)
        else:
            table.note(f"{origin}: {name}, ms", value * 1e3)
    for machine in MACHINES:
        what = f"{machine.name}: {len(rounds(routes_of(machine)))} rounds, s"
        table.target(what, schedule_s(machine, overheads), "<=", TARGET_S)
    table.note(f"before that, starting CUDA on {GPUS} GPUs, s", start_up_s(overheads))


def main() -> int:
    table = Table()
    for machine in MACHINES:
        for distance, gbs in machine.gbs.items():
            table.note(f"assumed: {machine.name}, {distance or 'NVLink'}, GB/s", gbs)
        table.note(f"assumed: {machine.name}, latency, us", machine.latency_us)
        table.note(f"assumed: {machine.name}, memory rate over an H100's", machine.memory_share)
    table.note("assumed: each way's rate both ways at once, over one way", BOTH_WAYS_SHARE)
    show(table, "assumed", ASSUMED)
    if gpus := [gpu for gpu in run_probe(HEALTH, {"python": sys.executable})["gpu_info"]["gpus"] if gpu["uuid"]]:
        print(gpus[0]["name"], "(access and counters stay as assumed)")
        show(table, "this GPU", isolated(measure_overheads, gpus[0]["pci_address"], gpus[0]["uuid"]))
    return table.missed


if __name__ == "__main__":
    raise SystemExit(main())
