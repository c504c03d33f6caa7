"""The peer probe: times and verifies copies between every two GPUs that can reach each other.

From what the workers found to the entries of a record.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

import statistics
from typing import cast

from ..._core.info import GpuInfo
from ..._core.input import BadInput, parse_bytes, parse_integer
from ..._core.probe import Execution, Judging, Options, Probe, Retest, Scope
from ..._core.probe_context import Measurements, ProbeContext, gpu_entry
from ..._core.problem import problem_finding
from ..._core.task import WorkerOutcome
from ..._core.units import GIB, KIB, MIB, format_bytes
from ..._core.untyped import Json
from ..._hardware.device import Bundles, Device
from ..._hardware.pci.sysfs import PciDevice, parse_config, pci_device
from ..._rules.blame import Link
from . import metrics, rules
from .copy_plan import CopyPlan, routes_among
from .record import P2pGpu, P2pLink, P2pParameters


def _access_is_off_by_design(context: ProbeContext[P2pParameters]) -> bool:
    return bool(context.survey.machine["confidential_computing"]) or any(
        gpu["mig_enabled"] or gpu["virtualization"] in ("vgpu", "host_vgpu") for gpu in context.survey.gpus
    )


def _links(context: ProbeContext[P2pParameters], campaign: CopyPlan) -> dict[Link, P2pLink]:
    """A link that was not tested has no entry. Nor has one of a GPU that fails on its own, as that explains it."""
    links = campaign.tested()
    # NVSwitches join all GPUs of a model, so one that has no NVLinks beside them has lost its own.
    on_switches = {link["name"] for link in links.values() if link["medium"] == "nvswitch"}
    for one, other in () if _access_is_off_by_design(context) else campaign.without_access:
        ways = {ends: campaign.link(ends) for ends in ((one, other), (other, one))}
        if any(link["nvlinks"] for link in ways.values()) or {link["name"] for link in ways.values()} <= on_switches:
            links |= {ends: {**link, "fault": {"kind": "no_access"}} for ends, link in ways.items()}
    failed = {address for address, why in campaign.problems.items() if problem_finding(why)["status"] == "fail"}
    return {ends: links[ends] for ends in sorted(links) if failed.isdisjoint(ends)}


def _median_gbs(links: list[P2pLink]) -> float | None:
    rates = [rate for link in links if (rate := link.get("p2p_gbs"))]
    return round(statistics.median(rates), 2) if rates else None


def _acs_redirects(device: PciDevice) -> list[str] | None:
    """None if none was found but a port could not be read, as without root."""
    ports = {port.address: parse_config(port.config()) for port in device.bridges()}
    found = [address for address, settings in ports.items() if settings["acs_redirect"]]
    return None if not found and any(settings["unknown_because"] for settings in ports.values()) else found


def _gpu(context: ProbeContext[P2pParameters], gpu: GpuInfo, campaign: CopyPlan, links: dict[Link, P2pLink]) -> P2pGpu:
    address = gpu["pci_address"] or ""
    if not context.loadable(gpu):
        return cast(P2pGpu, context.left_out(gpu))
    entry = cast(P2pGpu, gpu_entry(gpu, WorkerOutcome(campaign.readings[address], campaign.problems.get(address))))
    own = {ends: link for ends, link in links.items() if address in ends}
    culprits = campaign.culprit_gpus() - {address}
    if any(address in pair and culprits.isdisjoint(pair) for pair in campaign.untested_pairs()):
        entry["tested"] = False
    elif not (own or entry["problem"]) and not _met_every_peer(context, campaign):
        entry["tested"], entry["skipped"] = False, context.left_out(gpu)["skipped"]
    entry["p2p_send_gbs"] = _median_gbs([link for ends, link in own.items() if ends[0] == address])
    entry["p2p_receive_gbs"] = _median_gbs([link for ends, link in own.items() if ends[1] == address])
    if any(link.get("fault") for link in own.values()):
        device = pci_device(context.settings.host_root, address)
        entry["iommu_mode"] = device.iommu_mode
        entry["acs_redirect_at"] = _acs_redirects(device)
    return entry


def _met_every_peer(context: ProbeContext[P2pParameters], campaign: CopyPlan) -> bool:
    """If not, a GPU without links may have a peer all the same."""
    return len(context.gpus) > 1 and all(map(context.loadable, context.gpus)) and not campaign.problems


def as_measured(context: ProbeContext[P2pParameters], campaign: CopyPlan) -> Measurements:
    links = _links(context, campaign)
    node: Json = {"problem": campaign.unfinished} if campaign.unfinished else {}
    if campaign.interruption:
        node["interruption"] = campaign.interruption
    if not (links or node) and _met_every_peer(context, campaign) and len(context.gpus) == len(context.survey.gpus):
        return Measurements({}, {"not_applicable": "its GPUs have no peer access", "unselected": []})
    gpus = [_gpu(context, gpu, campaign, links) for gpu in context.gpus]
    return Measurements({"gpu": gpus, "link": list(links.values())}, node)


_START_UP_S = 3
_COPIES_IN_TURN = 64  # For each of the option's copies: eight GPUs on PCIe take about 20 rounds of three.
_SLOW_COPY_GBS = 80  # of the option's size; PCIe copies an eighth of it


def parse(options: Json) -> P2pParameters:
    size = parse_bytes(options["size"], "size", MIB, 16 * GIB)
    return {
        "size_bytes": size - size % KIB,  # The kernels move 16 bytes at a time, also of an eighth of it.
        "copies": parse_integer(options["copies"], "copies", 2, 10_000),  # The first may pay for the driver's set-up.
    }


def covers(newer: P2pParameters, older: P2pParameters) -> bool:
    return newer["size_bytes"] >= older["size_bytes"] and newer["copies"] >= older["copies"]


def read_bundles(device: Device) -> Bundles:
    return device.nvlink_bundles()


def measure(context: ProbeContext[P2pParameters]) -> Measurements:
    gpus = {gpu["pci_address"] or "": gpu for gpu in context.gpus if context.loadable(gpu)}
    size = context.parameters["size_bytes"]
    for address, gpu in gpus.items():
        if gpu["memory_total_bytes"] and 2 * size > gpu["memory_total_bytes"]:
            has = format_bytes(gpu["memory_total_bytes"])
            raise BadInput(f"size is {format_bytes(size)} and is needed twice, but GPU {address} has {has}.")
    bundles = {address: context.survey.readings[address][P2P.name] for address in gpus}
    campaign = CopyPlan(context, gpus, routes_among(context.settings.host_root, list(gpus.values()), bundles))
    campaign.run()
    return as_measured(context, campaign)


P2P: Probe[P2pParameters] = Probe(
    name="p2p",
    module="gpu_p2p",
    loads=True,
    options=Options(
        arguments={"size": {"type": "str", "default": "512MiB"}, "copies": {"type": "int", "default": 3}},
        parse=parse,
        levels={"quick": {}, "standard": {"copies": 15}, "soak": {"copies": 200}},
        describe=lambda given: f"{given['copies']} x {format_bytes(given['size_bytes'])}",
    ),
    execution=Execution(
        measure=measure,
        work_s=lambda given: (
            _START_UP_S + _COPIES_IN_TURN * given["copies"] * given["size_bytes"] / _SLOW_COPY_GBS / 1e9
        ),
        libraries=("nvml", "cupy", "nvrtc"),
        worker_kind="spare",
        read_gpu=read_bundles,
        needs_two_gpus=True,
    ),
    judging=Judging(
        scopes=(
            Scope("gpu", P2pGpu, rules.judge_gpu, metrics.GPU_METRICS),
            Scope("link", P2pLink, rules.judge_link, metrics.LINK_METRICS, columns=metrics.LINK_COLUMNS),
        ),
        thresholds=metrics.THRESHOLDS,
        judge_together=rules.judge_together,
    ),
    retest=Retest(covers=covers),
)
