"""The rules that a tray of an NVLink rack can apply alone: that its GPUs share one domain, and that IMEX works."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import cast

from ..._core.finding import Finding, JointFinding
from ..._core.record import Record
from ..._core.subject import NODE, Subject, gpu_subject
from ..._core.threshold import Limits, limits_for
from ..._core.tray import Imex, domain_subject, tray_of
from ..._rules.domain_checks import IMEX_DEGRADED, IMEX_DOWN, REQUIRE_IMEX, WRONG_CLIQUE
from .record import HealthGpu, HealthNode

_MOST_NAMED_NODES = 18


def _gpus_in_other_domains(gpus: list[HealthGpu]) -> Finding | None:
    by_domain: dict[str, list[str | None]] = defaultdict(list)
    for gpu in gpus:
        tray, fabric = gpu.get("tray"), gpu["fabric"]
        # A GPU that has not registered with the fabric has a finding for that.
        if tray and fabric and fabric["state"] == "completed" and not (fabric["status"] or gpu["mig_enabled"]):
            by_domain[tray["domain"] or "none"].append(gpu["pci_address"])
    if len(by_domain) < 2:
        return None
    usual, odd, *more = sorted(by_domain, key=lambda domain: -len(by_domain[domain]))
    if not more and len(by_domain[odd]) == 1 < len(by_domain[usual]):
        message = f"The GPU's NVLink domain is {odd}, and that of the tray's other GPUs is {usual}."
        return WRONG_CLIQUE.fail(message, measured=odd, limit=usual, subject=gpu_subject(by_domain[odd][0]))
    return WRONG_CLIQUE.fail(f"The tray's GPUs are in different NVLink domains: {', '.join(sorted(by_domain))}.")


def _is_meant_to_run(imex: Imex, limits: Limits) -> bool:
    """Kubernetes, and many Slurm clusters, start IMEX for each job. An idle tray then rightly has none."""
    if (stated := limits[REQUIRE_IMEX]) is not None:
        return stated
    return imex["starts_at_boot"] and imex["listed_nodes"] > 0


def _imex_findings(imex: Imex, domain: Subject) -> Iterator[Finding]:
    absent = imex["absent_nodes"]
    if imex["running"] is None:
        yield IMEX_DOWN.skip("IMEX was not judged: the node's processes are hidden, and nvidia-imex-ctl got no answer.")
    elif not imex["running"]:
        yield IMEX_DOWN.fail("IMEX is not running.")
    elif imex["daemon"] not in ("READY", None):
        yield IMEX_DEGRADED.warn(f"IMEX is not ready: its state is {imex['daemon']}.")
    elif not imex["status"]:
        yield IMEX_DEGRADED.skip("IMEX runs, but its state is unknown. nvidia-imex-ctl needs IMEX_CMD_ENABLED=1.")
    elif 1 < imex["listed_nodes"] - 1 <= len(absent):  # Of only two nodes, either could be at fault.
        yield IMEX_DOWN.fail(f"IMEX runs, but reaches none of the other {imex['listed_nodes'] - 1} nodes.")
    elif absent:
        message = f"IMEX is {imex['status']}. It misses {', '.join(absent[:_MOST_NAMED_NODES])}."
        yield IMEX_DEGRADED.warn(message, measured=len(absent), limit=0, subject=domain)
    elif imex["status"] != "UP":
        yield IMEX_DEGRADED.warn(f"IMEX is {imex['status']}, though all its nodes are ready.", subject=domain)


def judge_tray(record: Record) -> Iterator[JointFinding]:
    if not (tray := tray_of(record["gpus"])):
        return
    if finding := _gpus_in_other_domains(cast("list[HealthGpu]", record["gpus"])):
        yield JointFinding(finding)
    imex = cast(HealthNode, record["node"]).get("imex")
    limits = limits_for(record["thresholds"], record["model_thresholds"], record["node"]["model"])
    if imex and _is_meant_to_run(imex, limits):
        domain = domain_subject(tray["domain"]) if tray["domain"] else NODE
        yield from map(JointFinding, _imex_findings(imex, domain))
