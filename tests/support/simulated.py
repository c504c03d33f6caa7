"""Large simulated runs, made by copying one stand-in node's real records and adding seeded noise."""

import json
import random
import uuid

from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.declarations import METRICS
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._runs.run import Run
from tests.support.probes import run_module

MODELS = {"NVIDIA H100 80GB HBM3": 1.0, "NVIDIA H200": 1.15}
RATES = [metric.key for metric in METRICS.values() if metric.comparable_when]


def measure(node, probes=("health", "pcie", "uvm", "memtest", "stress")):
    """Run the real modules on a stand-in node, and return their facts."""
    return {key: fact for probe in probes for key, fact in run_module(probe, node)["ansible_facts"].items()}


def without_order(record):
    return {key: value for key, value in record.items() if key != "order"}


def host_events(name, facts, **plan):
    """Return one host's events in a run. Records lose their `order`, since the same facts serve for many runs."""
    records = [without_order(fact) for key, fact in facts.items() if key != "gpu_info"]
    probes = [record["probe"] for record in records]
    plan = {"level": "standard", "probes": probes, "thresholds": {}, "model_thresholds": {}, "waivers": [], **plan}
    return [
        {"event": "plan", "host": name, "plan": plan},
        {"event": "info", "host": name, "info": facts.get("gpu_info")},
        *({"event": "record", "host": name, "record": record} for record in records),
    ]


def twin(facts, name, model=None, noise=0.0, rng=random):
    """Return a copy of a node's facts with new GPU UUIDs, and with Gaussian noise on each rate."""
    model = model or facts["gpu_info"]["model"]
    copy = json.loads(json.dumps(facts).replace(facts["gpu_info"]["model"], model))
    for fact in copy.values():
        for gpu in fact["gpus"]:
            gpu["uuid"] = f"GPU-{uuid.uuid5(uuid.NAMESPACE_OID, name + gpu['pci_address'])}"
            for metric in [metric for metric in RATES if gpu.get(metric)]:
                gpu[metric] = round(gpu[metric] * MODELS[model] * rng.gauss(1, noise), 2)
        for link in fact.get("links", ()):  # Both models have the same links.
            link |= {metric: round(link[metric] * rng.gauss(1, noise), 2) for metric in RATES if link.get(metric)}
    return copy


def run_events(hosts, run_id="20260301T093000Z"):
    """Yield the events of a whole run. `hosts` has each host's facts, keyed by its name."""
    header = {"schema": 1, "id": run_id, "started_at": "2026-03-01T09:30:00Z", "check_mode": False}
    yield {"event": "run", "run": header | {"label": "Simulated"}}
    for name, facts in hosts.items():
        yield from host_events(name, facts)
    yield {"event": "end", "end": {"ended_at": "2026-03-01T09:32:00Z", "partial": False}}


def simulated_hosts(facts, count, seed=1, noise=0.01):
    rng, models = random.Random(seed), list(MODELS)
    names = [f"node{number:04d}" for number in range(count)]
    return {name: twin(facts, name, models[2 * place // count], noise, rng) for place, name in enumerate(names)}


def as_run(hosts):
    return Run().apply(run_events(hosts))
