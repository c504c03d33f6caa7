"""Runs the real playbook validate over a simulated fleet with a few typical faults. It needs no GPU."""

from __future__ import annotations

import argparse
import random
import signal
import socket
import tempfile
from pathlib import Path

from tests.support.fleet import Fleet
from tests.support.node import Gpu, Node
from tests.support.rdma import fit_nics

NODES, GPUS = 24, 4
LABEL = "Simulated fleet: stand-in nodes with planted faults. No figure here was measured on a GPU."


def vary(gpu: Gpu, chance: random.Random) -> None:
    """No two sound GPUs are quite alike, and each warms up under load."""
    gpu.rates = {name: rate * chance.gauss(1, 0.008) for name, rate in gpu.rates.items()}
    gpu.nvlink_gbs = {end: rate * chance.gauss(1, 0.004) for end, rate in gpu.nvlink_gbs.items()}
    gpu.field("POWER_INSTANT", chance.randint(68_000, 76_000), under_load=chance.randint(640_000, 695_000))
    gpu.answer("GetTemperature(0)", chance.randint(31, 38), under_load=chance.randint(62, 73))
    gpu.answer("GetCurrentClocksEventReasons", 1, under_load=0)


def plant_faults(fleet: Fleet, closed_port: int) -> None:
    nodes: dict[str, Node] = fleet.nodes
    nodes["gpu07"].gpus[2].trained_at(5, 8)
    nodes["gpu15"].gpus[1].stuck_at_zero = [(20 << 30, 3)]
    nodes["gpu04"].gpus[3].rates["fp16_tflops"] *= 0.87
    nodes["gpu09"].gpus[1].peer_faults = {"to": {"share": 0.5}, "from": {"share": 0.5}}
    for name, node in nodes.items():
        nics = fit_nics(node)
        if name == "gpu13":
            nics[2].up(200)
    for name in ("gpu21", "gpu22"):
        nodes[name].nvml["nvmlSystemGetDriverVersion"] = {"value": "580.95.05"}
        nodes[name].files["sys/module/nvidia/version"] = "580.95.05"
    for gpu in nodes["gpu11"].gpus:
        gpu.answer("GetVbiosVersion", "96.00.E1.00.01")
    fleet.host_vars["gpu11"]["gpu_validate_waivers"] = [{"check": "fleet.drift", "reason": "Trial of the next VBIOS."}]
    fleet.host_vars["gpu18"] |= {
        "ansible_connection": "ssh",
        "ansible_host": "127.0.0.1",
        "ansible_port": closed_port,
        "ansible_ssh_common_args": "-F /dev/null",
    }


def simulated_fleet(folder: str, closed_port: int) -> Fleet:
    fleet, chance = Fleet(folder), random.Random(7)
    for number in range(1, NODES + 1):
        for gpu in fleet.add(f"gpu{number:02d}", GPUS, "switches").gpus:
            vary(gpu, chance)
    plant_faults(fleet, closed_port)
    fleet.vars["gpu_validate_level"] = "standard"
    fleet.options |= {"memtest": {"tests": "quick"}, "p2p": {"copies": 1}, "stress": {"duration": "1.5s"}}
    fleet.environment |= {"ANSIBLE_DISPLAY_OK_HOSTS": "false", "ANSIBLE_DISPLAY_SKIPPED_HOSTS": "false"}
    return fleet


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--report-dir", type=Path, default=Path("gpu-reports"), help="default: gpu-reports")
    report_dir: Path = parser.parse_args().report_dir.resolve()
    page = report_dir / "latest/report.html"
    earlier = page.resolve()
    print(f"Validating {NODES} simulated nodes with {GPUS} GPUs each. This takes a minute or two.", flush=True)
    with tempfile.TemporaryDirectory(prefix="fleetcheck-demo-") as folder, socket.socket() as closed:
        # Bound but not listening: connections are refused, and nothing else can take the port meanwhile.
        closed.bind(("127.0.0.1", 0))
        fleet = simulated_fleet(folder, closed.getsockname()[1])
        settings = {"gpu_report_dir": str(report_dir), "gpu_report_label": LABEL, "gpu_fail_hosts": False}
        with fleet.start("validate", **settings) as play:
            try:
                for line in play.stdout:
                    print(line, end="", flush=True)
            except KeyboardInterrupt:
                play.send_signal(signal.SIGINT)  # It has a session of its own, which Ctrl-C does not reach.
                print(play.communicate()[0])
                return 130
    if not page.exists() or page.resolve() == earlier:
        raise SystemExit("The playbook wrote no report.")
    print(f"\nThe faults were planted on purpose. Open {page}")
    return 0


if __name__ == "__main__":
    raise SystemExit(main())
