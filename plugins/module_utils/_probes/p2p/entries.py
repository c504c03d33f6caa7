"""Turns the results of a finished `CopyPlan` into the record's entries for the GPUs, the links and the node."""

from __future__ import annotations

import statistics
from typing import cast

from ..._core.entries import gpu_entry
from ..._core.info import GpuInfo
from ..._core.probe_context import Measurements, ProbeContext
from ..._core.problem import problem_finding
from ..._core.task import WorkerOutcome
from ..._core.untyped import Json
from ..._hardware.pci.sysfs import PciDevice, parse_config, pci_device
from ..._rules.blame import Link
from .copy_plan import CopyPlan
from .record import P2pGpu, P2pLink, P2pParameters


def _access_is_off_by_design(context: ProbeContext[P2pParameters]) -> bool:
    return bool(context.survey.machine["confidential_computing"]) or any(
        gpu["mig_enabled"] or gpu["virtualization"] in ("vgpu", "host_vgpu") for gpu in context.survey.gpus
    )


def _links_missing_access(plan: CopyPlan) -> dict[Link, P2pLink]:
    """Return a failed entry for each link that has no peer access, although NVLink should provide it."""
    # If any GPUs of a model are on NVSwitches, all should be. A GPU of that model without NVLinks has lost its links.
    models_on_switches = {link["name"] for link in plan.tested().values() if link["medium"] == "nvswitch"}
    missing: dict[Link, P2pLink] = {}
    for one, other in plan.without_access:
        directions = {ends: plan.link(ends) for ends in ((one, other), (other, one))}
        has_nvlinks = any(link["nvlinks"] for link in directions.values())
        if has_nvlinks or all(link["name"] in models_on_switches for link in directions.values()):
            for ends, link in directions.items():
                missing[ends] = {**link, "fault": {"kind": "no_access"}}
    return missing


def _link_entries(context: ProbeContext[P2pParameters], plan: CopyPlan) -> dict[Link, P2pLink]:
    """Return the links that have a result, except those of a GPU that failed by itself: its own finding covers them."""
    links = plan.tested()
    if not _access_is_off_by_design(context):
        links |= _links_missing_access(plan)
    failed = {address for address, why in plan.problems.items() if problem_finding(why)["status"] == "fail"}
    return {ends: links[ends] for ends in sorted(links) if failed.isdisjoint(ends)}


def _median_gbs(links: list[P2pLink]) -> float | None:
    rates = [rate for link in links if (rate := link.get("p2p_gbs"))]
    return round(statistics.median(rates), 2) if rates else None


def _acs_redirects(device: PciDevice) -> list[str] | None:
    """Return the bridges above the GPU whose access control (ACS) redirects peer traffic to the CPU.

    Return None if no such bridge was found but some bridge could not be read, as happens without root.
    """
    ports = {port.address: parse_config(port.config()) for port in device.bridges()}
    found = [address for address, settings in ports.items() if settings["acs_redirect"]]
    return None if not found and any(settings["unknown_because"] for settings in ports.values()) else found


def _gpu_entry_with_links(
    context: ProbeContext[P2pParameters], gpu: GpuInfo, plan: CopyPlan, links: dict[Link, P2pLink]
) -> P2pGpu:
    address = gpu["pci_address"] or ""
    if not context.loadable(gpu):
        return cast(P2pGpu, context.left_out(gpu))
    entry = cast(P2pGpu, gpu_entry(gpu, WorkerOutcome(plan.readings[address], plan.problems.get(address))))
    own_links = {ends: link for ends, link in links.items() if address in ends}
    # Mark this GPU as untested if one of its pairs was not tried, unless that was because the partner is faulty.
    culprits = plan.culprit_gpus() - {address}
    if any(address in pair and culprits.isdisjoint(pair) for pair in plan.untested_pairs()):
        entry["tested"] = False
    elif not (own_links or entry["problem"]) and not _all_gpus_took_part(context, plan):
        entry["tested"], entry["skipped"] = False, context.left_out(gpu)["skipped"]
    entry["p2p_send_gbs"] = _median_gbs([link for ends, link in own_links.items() if ends[0] == address])
    entry["p2p_receive_gbs"] = _median_gbs([link for ends, link in own_links.items() if ends[1] == address])
    if any(link.get("fault") for link in own_links.values()):
        device = pci_device(context.settings.host_root, address)
        entry["iommu_mode"] = device.iommu_mode
        entry["acs_redirect_at"] = _acs_redirects(device)
    return entry


def _all_gpus_took_part(context: ProbeContext[P2pParameters], plan: CopyPlan) -> bool:
    """Return whether every selected GPU took part. If not, a GPU may lack links only because its peer was left out."""
    return len(context.gpus) > 1 and all(map(context.loadable, context.gpus)) and not plan.problems


def measurements_from(context: ProbeContext[P2pParameters], plan: CopyPlan) -> Measurements:
    links = _link_entries(context, plan)
    node: Json = {"problem": plan.unfinished} if plan.unfinished else {}
    if plan.interruption:
        node["interruption"] = plan.interruption
    if not (links or node) and _all_gpus_took_part(context, plan) and len(context.gpus) == len(context.survey.gpus):
        return Measurements({}, {"not_applicable": "its GPUs have no peer access", "unselected": []})
    gpus = [_gpu_entry_with_links(context, gpu, plan, links) for gpu in context.gpus]
    return Measurements({"gpu": gpus, "link": list(links.values())}, node)
