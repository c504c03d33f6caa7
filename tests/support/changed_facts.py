"""Functions that return a changed copy of a node's facts."""

import copy
import json

FIRST, SECOND = "0000:3b:00.0", "0000:4b:00.0"


def only(facts, *probes):
    return {key: fact for key, fact in facts.items() if key.removeprefix("gpu_") in ("info", *probes)}


def with_parameters(facts, probe, **parameters):
    facts = copy.deepcopy(facts)
    facts[f"gpu_{probe}"]["parameters"] |= parameters
    return facts


def with_values(facts, probe, place, **values):
    facts = copy.deepcopy(facts)
    facts[f"gpu_{probe}"]["gpus"][place] |= values
    return facts


def with_gpus(facts, *marks):
    """Put other GPUs into the slots, in order. Mark 7 gives the UUID GPU-7 and the serial S7; None changes nothing."""
    facts = copy.deepcopy(facts)
    for fact in facts.values():
        for gpu, mark in zip(fact["gpus"], marks):
            gpu |= {key: f"{start}{mark}" for key, start in (("uuid", "GPU-"), ("serial", "S")) if mark and key in gpu}
    return facts


def without_the_second(facts):
    facts = json.loads(json.dumps(facts))
    for fact in facts.values():
        del fact["gpus"][1]
    facts["gpu_info"] |= {"count": 1, "pci_count": 1}
    return facts


def as_a_guest(facts):
    facts = copy.deepcopy(facts)
    for gpu in facts["gpu_info"]["gpus"]:
        gpu["virtualization"] = "passthrough"
    return facts
