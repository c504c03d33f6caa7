"""A saved run of any size, with the records of every probe as large as the standard level makes them."""

from __future__ import annotations

import json
import math
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.catalog import PROBES
from ansible_collections.fleetcheck.gpu.plugins.module_utils._worker.sampler import SERIES_POINTS
from benchmarks.network_model import Network
from tests.support.host import make_a_server
from tests.support.node import Node
from tests.support.probes import run_module
from tests.support.rdma import fit_nics
from tests.support.simulated import MODELS, host_events, measure, twin

Facts = dict[str, Any]
_ONE_FAULTY_IN = 50
_NODES_IN_A_RACK = 32
_AT = "2026-03-01T09:30:00Z"


def core_facts(node: Node) -> Facts:
    """Return the facts of seven probes, with the full memory suite and with time series of full length."""
    facts: Facts = measure(node, ("health", "network", "pcie", "p2p", "uvm"))
    facts |= run_module("memtest", node, tests="full")["ansible_facts"]
    facts |= run_module("stress", node, duration="3s")["ansible_facts"]
    for gpu in (*facts["gpu_pcie"]["gpus"], *facts["gpu_stress"]["gpus"]):
        gpu["series"] = {
            key: [round(400 + 200 * math.sin(n), 2) for n in range(SERIES_POINTS)] for key in gpu["series"]
        }
        gpu["series"]["temperature_c"] = [round(70 + 5 * math.sin(n), 2) for n in range(SERIES_POINTS)]
    return facts


def _standard_facts(node: Node) -> Facts:
    facts: Facts = core_facts(node) | measure(node, ("host",))
    facts |= run_module("nccl", node, **PROBES["nccl"].options.levels["standard"])["ansible_facts"]
    facts |= run_module("compute", node, units="all")["ansible_facts"]
    facts |= run_module("replay", node, steps=None)["ansible_facts"]
    return facts


def sound_and_faulty(scratch: Path) -> tuple[Facts, Facts]:
    """The facts of two stand-in nodes with eight GPUs and eight ports."""
    sound, faulty = (make_a_server(Node(scratch / name, 8, "switches")) for name in ("sound", "faulty"))
    fit_nics(sound)
    fit_nics(faulty)[4].up(200)
    faulty.gpus[6].peer_faults = {"to": {"share": 0.5}, "from": {"share": 0.5}}
    faulty.gpus[2].trained_at(5, 8)
    faulty.gpus[5].stuck_at_zero = [(20 << 30, 3)]
    return _standard_facts(sound), _standard_facts(faulty)


def _events(sound: Facts, faulty: Facts, nodes: int) -> Iterator[Facts]:
    chance, models = random.Random(1), list(MODELS)
    racks: dict[str, str | None] = {f"node{place:04d}": f"r{place // _NODES_IN_A_RACK}" for place in range(nodes)}
    between_nodes = Network(racks, noise=0.01).play()
    yield {"event": "run", "run": {"schema": 1, "id": "large", "started_at": _AT, "check_mode": False, "label": None}}
    for place, name in enumerate(racks):
        facts = faulty if place % _ONE_FAULTY_IN == 7 else sound
        node_facts = twin(facts, name, models[2 * place // nodes], 0.01, chance)
        yield from host_events(name, node_facts | {"gpu_internode": between_nodes[name]}, rack=racks[name])
    yield {"event": "end", "end": {"ended_at": _AT, "partial": False}}


def save_large_run(results: Path, facts: tuple[Facts, Facts], nodes: int) -> None:
    with results.open("w") as lines:
        lines.writelines(json.dumps(event, separators=(",", ":")) + "\n" for event in _events(*facts, nodes))
