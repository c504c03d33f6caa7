"""One host's verdict. The play's result, the gate and the report all come from here."""

from __future__ import annotations

from collections.abc import Iterator

from ...module_utils._catalog import PROBES
from ...module_utils._common_rules import UNTESTED, untested
from ...module_utils._expectations import unexpected_link, unexpected_settings
from ...module_utils._findings import CHECKS, Finding, Json, headline, severity, worst
from ...module_utils._input import plural
from ...module_utils._probe import IDENTITY
from ...module_utils._problems import CANCELLED, HUNG, LOST, problem_finding
from ...module_utils._thresholds import limits_for
from .._saved.run import Host
from .checks import NOTHING_TESTED, RESERVED
from .waivers import waived


def gpu_key(gpu: Json) -> object:
    return gpu["pci_address"] or (gpu["index"], gpu["name"])


def _gpus(host: Host) -> list[Json]:
    """Every GPU that anything has seen, with the probes that tested it."""
    seen: dict[object, Json] = {}
    for gpu in host.info["gpus"] if host.info else ():
        seen[gpu_key(gpu)] = {key: gpu[key] for key in IDENTITY} | {"tested": []}
    for record in host.records.values():
        for gpu in record["gpus"]:
            known = seen.setdefault(gpu_key(gpu), {key: gpu[key] for key in IDENTITY} | {"tested": []})
            known["cpu"] = gpu.get("device_type") == "cpu"
            if gpu["tested"] and record["probe"] not in known["tested"]:
                known["tested"].append(record["probe"])
    for record in host.records.values():
        for address in record["node"]["unselected"]:
            seen.setdefault(address, dict.fromkeys(IDENTITY) | {"pci_address": address, "tested": []})
    return list(seen.values())


def _stated_expectations(host: Host, ran: set[str]) -> Iterator[Finding]:
    """A stated value is judged even if the probe that would do so was left out."""
    for gpu in host.info["gpus"] if host.info else ():
        if host.info and gpu["uuid"] and not gpu["problem"]:
            limits = limits_for(host.plan["thresholds"], host.plan["model_thresholds"], gpu["name"])
            found = [] if "health" in ran else list(unexpected_settings(gpu, host.info["driver_version"], limits))
            found += [] if "pcie" in ran else unexpected_link(gpu, limits)
            yield from (finding | {"gpu": gpu["pci_address"]} for finding in found)


def _seen_by_the_survey(host: Host) -> Iterator[Finding]:
    """What holds of the node whichever GPUs were selected."""
    for gpu in host.info["gpus"] if host.info else ():
        if gpu["problem"] and gpu["problem"]["check"] in (LOST.name, HUNG.name):
            yield problem_finding(gpu["problem"]) | {"gpu": gpu["pci_address"]}
    if host.info and host.info["reserved"]:
        yield RESERVED.skip(f"Reserved for guests, and not tested: {', '.join(host.info['reserved'])}.")


def _stops_testing(finding: Finding) -> bool:
    return finding["status"] in ("fail", "error") and not CHECKS[finding["check"]].waivable


def _gaps(gpu: Json, requested: list[str]) -> list[str]:
    return [] if gpu.get("cpu") else [name for name in requested if PROBES[name].loads and name not in gpu["tested"]]


def _coverage(host: Host, gpus: list[Json], requested: list[str], findings: list[Finding]) -> Iterator[Finding]:
    """Whatever was not tested and has no finding yet that says so."""
    records = {record["probe"]: record for record in host.records.values()}
    absent = [name for name in requested if name not in records]
    if host.problems:
        return
    if absent or not records:
        yield CANCELLED.error(f"No result arrived from {', '.join(absent) or 'this host'}.")
    for gpu in gpus:
        own = [finding for finding in findings if finding["gpu"] in (None, gpu["pci_address"])]
        for name in _gaps(gpu, requested) or (() if gpu["tested"] else requested):
            told = (f for f in own if f.get("probe") == name and (_stops_testing(f) or f["check"] == UNTESTED.name))
            if name in records and not any(told):
                why = records[name]["node"]["skipped"] or "it was not selected"
                yield untested(name, why, gpu["pci_address"]) | {"probe": name}
    if records and not any(gpu["tested"] for gpu in gpus) and not any(map(_stops_testing, findings)):
        yield NOTHING_TESTED.error("No probe tested any GPU of this host.")


def _once_each(findings: list[Finding]) -> list[Finding]:
    """Every probe reports a dead driver or a lost GPU; the host needs to hear it once."""
    unique: dict[object, Finding] = {}
    for finding in findings:
        unique.setdefault((finding["check"], finding["status"], finding["gpu"], finding["message"]), finding)
    return list(unique.values())


def _gpu_status(gpu: Json, requested: list[str], blocking: list[Finding]) -> str:
    own = [
        finding for finding in blocking if finding["gpu"] == gpu["pci_address"] and (finding["gpu"] or not gpu["uuid"])
    ]
    excused = sum(finding["check"] == UNTESTED.name for finding in own)
    unexplained = len(_gaps(gpu, requested)) > excused or not (gpu["tested"] or excused)
    return worst(["error" if unexplained else "pass", *(finding["status"] for finding in own)])


def judge_host(host: Host, fleet_findings: list[Finding], today: str) -> Json:
    ran = [record["probe"] for record in host.records.values()]
    requested, gpus = list(dict.fromkeys([*host.plan["probes"], *ran])), _gpus(host)
    findings = [problem_finding(problem) for problem in host.problems]
    findings += [found | {"probe": record["probe"]} for record in host.records.values() for found in record["findings"]]
    findings += _seen_by_the_survey(host)
    findings += [*_stated_expectations(host, set(ran)), *_coverage(host, gpus, requested, findings), *fleet_findings]
    findings = [waived({"probe": None} | found, host.plan["waivers"], gpus, today) for found in _once_each(findings)]
    findings.sort(key=lambda finding: ("waived" in finding, severity(finding["status"])))

    blocking = [finding for finding in findings if "waived" not in finding and finding["status"] != "skip"]
    gpus = [gpu | {"status": _gpu_status(gpu, requested, blocking)} for gpu in gpus]
    status = worst(part["status"] for part in (*blocking, *gpus))
    gpus = [{key: gpu[key] for key in (*IDENTITY, "tested", "status")} for gpu in gpus if not gpu.get("cpu")]
    waivers = sum("waived" in finding for finding in findings)
    good = plural(len(gpus), "GPU") + (f", {plural(waivers, 'finding')} waived." if waivers else ".")
    return {
        "status": status,
        "msg": headline(blocking) if blocking else good,
        "findings": findings,
        "gpus": gpus,
        "tested": [name for name in requested if gpus and all(name in gpu["tested"] for gpu in gpus)],
    }
