"""A run that holds one of everything that a report must show."""

import copy
import random

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.info import gpu_identity
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.catalog import PROBES
from ansible_collections.fleetcheck.gpu.plugins.module_utils._rules.judge import judge_record
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.baseline import baseline_from
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.fleet import judge_fleet
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._report.files import write_files
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._report.report import Report
from tests.support.node import Node
from tests.support.simulated import as_run, measure, twin

HOSTILE = '=1+1</script><img src=x onerror=alert(1)>{{ 7 * 7 }}"\\\x1b[2J\x00\n\u202e\ud800]]>'
SPELLED_OUT = r'=1+1</script><img src=x onerror=alert(1)>{{ 7 * 7 }}"\\x1b[2J\x00\n\u202e\ud800]]>'
_CRASH = {"check": "worker.crashed", "message": "The worker was killed."}


def sound_and_faulty(folder):
    """Return two nodes' facts. The faulty node's first GPU has a narrow link, and its second a stuck bit."""
    sound, faulty = (Node(folder / name, 2, "switches") for name in ("sound", "faulty"))
    faulty.gpus[0].trained_at(5, 8)
    faulty.gpus[1].stuck_at_zero = [(20 << 30, 3)]
    return measure(sound), measure(faulty)


def unreachable(host, message="Connection refused"):
    return {"event": "problem", "host": host, "problem": {"check": "host.unreachable", "message": message}}


def _judged(facts):
    return {
        key: judge_record(PROBES[fact["probe"]], fact, {}, {}) if "probe" in fact else fact
        for key, fact in facts.items()
    }


def unmeasured(facts):
    """Return the facts as if every worker had died before it measured anything."""
    facts = copy.deepcopy(facts)
    crash = {"tested": False, "problem": _CRASH}
    for record in (fact for fact in facts.values() if "probe" in fact):
        record["gpus"] = [dict.fromkeys(gpu) | gpu_identity(gpu) | crash for gpu in record["gpus"]]
    return _judged(facts)


def altered(facts, probe, **changes):
    """Return the facts with one probe's measurements of the first GPU changed, and judged again."""
    facts = copy.deepcopy(facts)
    facts[f"gpu_{probe}"]["gpus"][0] |= changes
    return _judged(facts)


def cut_short(facts):
    """Return the facts as if the first GPU's memory test had died after some clean passes."""
    return altered(facts, "memtest", tested=False, problem=_CRASH)


def cpu_only(facts):
    facts = copy.deepcopy(facts)
    device = facts["gpu_memtest"]["gpus"][0] | {
        "pci_address": None,
        "uuid": None,
        "name": "A CPU",
        "device_type": "cpu",
    }
    facts["gpu_info"] |= {"gpus": [], "model": None, "count": 0, "driver_version": None}
    for record in (fact for fact in facts.values() if "probe" in fact):
        tests_memory = record["probe"] == "memtest"
        record["gpus"] = [device] if tests_memory else []
        record["node"]["skipped"] = None if tests_memory else "the node has no NVIDIA GPU"
    return _judged(facts)


def _waiver(check, reason, expires):
    return {"check": check, "reason": reason, "gpu": None, "part": None, "expires": expires}


def mixed_run(sound, faulty, nodes=12):
    """node3 is faulty, node4 slow, node5 waived, node6's waiver has expired, node7 and node8 have another driver."""
    chance = random.Random(1)
    hosts = {f"node{number}": twin(sound, f"node{number}", noise=0.002, rng=chance) for number in range(1, nodes + 1)}
    earlier = as_run(hosts)
    earlier.header["sources"] = ["20260201T093000Z"]
    baseline = baseline_from(earlier, judge_fleet(earlier).verdicts)

    hosts |= {name: twin(faulty, name) for name in ("node3", "node5", "node6")}
    hosts["node4"]["gpu_stress"]["gpus"][1]["fp16_tflops"] = 500.0
    hosts["node9"]["gpu_info"]["gpus"][0]["serial"] = "SERIAL-NINE"
    hosts["node9"]["gpu_pcie_again"] = copy.deepcopy(hosts["node9"]["gpu_pcie"])
    hosts["node9"]["gpu_pcie_again"]["gpus"][0]["h2d_gbs"] = 54.25
    for name in ("node7", "node8"):
        hosts[name]["gpu_info"]["driver_version"] = "575.57.08"
    hosts |= {"crashed": unmeasured(twin(sound, "crashed")), "laptop": cpu_only(sound), "no-info": twin(sound, "bare")}
    hosts[HOSTILE] = twin(sound, "hostile")
    hosts[HOSTILE]["gpu_info"] |= {"driver_version": HOSTILE, "product": HOSTILE}
    hosts[HOSTILE]["gpu_info"]["gpus"][0] |= {"serial": HOSTILE, "name": HOSTILE}

    run = as_run(hosts).apply([unreachable("away"), unreachable(HOSTILE, HOSTILE)])
    run.baseline, run.hosts["no-info"].info = baseline, None
    run.hosts["node5"].plan["waivers"] = [_waiver("memtest.errors", "Return is booked", "2999-01-31")]
    run.hosts["node6"].plan["waivers"] = [_waiver("pcie.width", "Riser on order", "2020-01-31")]
    return run


def write_report(folder, run):
    report = Report(run)
    assert write_files(folder, report, []) == []
    return report.document
