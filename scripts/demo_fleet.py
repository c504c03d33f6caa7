"""The simulated fleets of `make demo`: three racks of stand-in nodes with typical faults, and other hardware."""

from __future__ import annotations

import random

from tests.support.fleet import Fleet
from tests.support.history import replace_gpu
from tests.support.host import make_a_server
from tests.support.nccl import plant_on_port
from tests.support.network import free_ports
from tests.support.node import Gpu, Node
from tests.support.nvl72 import stop_imex, tray
from tests.support.rdma import fit_nics

RACKS, NODES_IN_A_RACK, GPUS = "ABC", 6, 4
TESTED_EARLIER = ("gpu03", "gpu04")
_TRAYS = 6
_HOT_RACK = "C"


def _vary(gpu: Gpu, chance: random.Random, warmer_c: int) -> None:
    """Give a healthy GPU slightly different rates, power and temperatures, as real GPUs have."""
    gpu.rates = {name: rate * chance.gauss(1, 0.008) for name, rate in gpu.rates.items()}
    gpu.nvlink_gbs = {end: rate * chance.gauss(1, 0.004) for end, rate in gpu.nvlink_gbs.items()}
    gpu.field("POWER_INSTANT", chance.randint(68_000, 76_000), under_load=chance.randint(640_000, 695_000))
    gpu.answer("GetTemperature(0)", chance.randint(31, 38) + warmer_c, under_load=chance.randint(60, 68) + warmer_c)
    gpu.answer("GetCurrentClocksEventReasons", 1, under_load=0)


def _plant_faults(fleet: Fleet, closed_port: int) -> None:
    nodes: dict[str, Node] = fleet.nodes
    nodes["gpu03"].gpus[0].stuck_at_zero = [(4 << 30, 17)]
    nodes["gpu07"].gpus[2].trained_at(5, 8)
    nodes["gpu15"].gpus[1].stuck_at_zero = [(20 << 30, 3)]
    nodes["gpu05"].gpus[3].wrong_sms = [{"sm": 87, "units": ["integer"]}]
    nodes["gpu10"].gpus[2].wrong_operations = [{"operation": 3, "steps": [1]}]
    nodes["gpu09"].gpus[1].peer_faults = {"to": {"share": 0.5}, "from": {"share": 0.5}}
    for name, node in nodes.items():
        nics = fit_nics(node)
        if name == "gpu12":
            plant_on_port(nics[2], speed=0.4, beside=[other for other in nodes if other != name])
    nodes["gpu02"].nvml["nvmlSystemGetDriverVersion"] = {"value": "580.95.05"}
    nodes["gpu02"].files["sys/module/nvidia/version"] = "580.95.05"
    for gpu in nodes["gpu11"].gpus:
        gpu.answer("GetVbiosVersion", "96.00.E1.00.01")
    fleet.host_vars["gpu11"]["gpu_validate_waivers"] = [{"check": "fleet.drift", "reason": "Trial of the next VBIOS."}]
    fleet.host_vars["gpu18"] |= {
        "ansible_connection": "ssh",
        "ansible_host": "127.0.0.1",
        "ansible_port": closed_port,
        "ansible_ssh_common_args": "-F /dev/null",
    }


def let_time_pass(fleet: Fleet) -> None:
    """Between the demo's two runs, replace a bad GPU and make another GPU slower."""
    bad = fleet.nodes["gpu03"].gpus[0]
    bad.stuck_at_zero = []
    replace_gpu(bad, 3)
    fleet.nodes["gpu04"].gpus[3].rates["fp16_tflops"] *= 0.87


def simulated_fleet(folder: str, closed_port: int) -> Fleet:
    fleet, chance = Fleet(folder), random.Random(7)
    for place in range(len(RACKS) * NODES_IN_A_RACK):
        rack = RACKS[place // NODES_IN_A_RACK]
        host_vars = {"gpu_validate_rack": rack, "gpu_validate_internode_address": f"127.0.0.{10 + place}"}
        warmer_c = 13 if rack == _HOT_RACK else 0
        for gpu in make_a_server(fleet.add(f"gpu{place + 1:02d}", GPUS, "switches", **host_vars)).gpus:
            _vary(gpu, chance, warmer_c)
    _plant_faults(fleet, closed_port)
    ports, fleet.claim = free_ports()
    fleet.vars |= {
        "gpu_validate_level": "standard",
        "gpu_validate_internode_ports": ports,
        "gpu_validate_expected_gpu_model": "H100",
        "gpu_validate_expected_gpu_count": GPUS,
        "gpu_validate_expected_ports": GPUS,
    }
    return _for_one_machine(fleet)


def nodes_of_a_job(folder: str) -> Fleet:
    fleet = Fleet(folder)
    for name in ("gpu21", "gpu22", "gpu23"):
        fleet.add(name, GPUS, "switches")
    fleet.options["watch"] = {"duration": "2s"}
    return _for_one_machine(fleet)


def other_hardware(folder: str) -> Fleet:
    """Return a node under MIG, a node with AMD cards, and some trays of an NVLink rack. Each kind has a fault."""
    fleet = Fleet(folder)
    split = fleet.add("mig01", 2, "switches").gpus[0]
    instances = [split.add_instance(profile) for profile in ("3g.40gb", "1g.10gb", "1g.10gb")]
    instances[2].stuck_at_zero = [(4096, 3)]
    fleet.add_amd("amd01", cards=4).cards[2].errors("umc", ue=1)
    for index in range(_TRAYS):
        name = f"tray{index + 1:02d}"
        fleet.nodes[name] = tray(fleet.root / "nodes" / name, index=index)
        fleet.host_vars[name] = {"gpu_validate_level": "passive"}
        if index >= _TRAYS // 2:
            stop_imex(fleet.nodes[name])
    return _for_one_machine(fleet)


def _for_one_machine(fleet: Fleet) -> Fleet:
    """All nodes share this machine's cores, so their work is short and their deadlines are long."""
    fleet.options |= {"memtest": {"tests": "quick"}, "stress": {"duration": "1.5s"}}
    fleet.options |= {probe: {"repeats": 1, "step_timeout": "5m"} for probe in ("nccl", "internode")}
    for probe in ("health", "pcie", "uvm", "memtest", "compute", "replay", "p2p", "nccl", "stress"):
        fleet.options[probe] = fleet.options.get(probe, {}) | {"timeout": "20m"}
    fleet.environment |= {"ANSIBLE_DISPLAY_OK_HOSTS": "false", "ANSIBLE_DISPLAY_SKIPPED_HOSTS": "false"}
    return fleet
