"""Simulated runs whose hosts stand in racks."""

import copy

from tests.support.simulated import as_run, twin


def warmed(facts, by_c):
    facts = copy.deepcopy(facts)
    for gpu in facts["gpu_stress"]["gpus"]:
        gpu["temperature_c"]["peak"] += by_c
    return facts


def racked_run(sound, others=(), racks="abc", size=4):
    """Return a run of the hosts a1, a2 and so on. Each has the facts `sound`, unless `others` has facts for it."""
    names = [f"{rack}{number}" for rack in racks for number in range(1, size + 1)]
    run = as_run({name: twin(dict(others).get(name, sound), name) for name in names})
    for name, host in run.hosts.items():
        host.plan["rack"] = name[0]
    return run
