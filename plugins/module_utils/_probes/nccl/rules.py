"""The NCCL probe's rules: for the node's use of GPUDirect RDMA, for each group of GPUs, and for each port."""

from __future__ import annotations

import re
import statistics
from collections.abc import Iterator
from typing import cast

from ..._core.finding import Finding, JointFinding, Status, severity, with_subject
from ..._core.metric import Reading
from ..._core.problem import NCCL_ERROR
from ..._core.record import Record
from ..._core.repair import NO_REPAIR, RESET
from ..._core.subject import NODE, Subject, gpu_subject, link_ends, link_id
from ..._core.threshold import Limits, limits_for
from ..._core.units import plural
from ..._hardware.nccl.log import SOCKETS
from ..._rules.blame import assign_blame
from ..._rules.gpu_direct import BestRate, PortUse, gpu_direct_finding, ports_lacking_gpu_direct
from ..._rules.ports import is_ignored, port_errors
from .checks import (
    BANDWIDTH,
    CHECK_THE_CARD,
    CHECK_THE_GPU,
    LOOPBACK,
    NOT_JUDGED,
    NOT_REACHED,
    NVLS,
    SELF_CHECK,
    TRANSPORT,
    UNCONFIRMED,
    UNCOUNTED,
    UNFINISHED,
    WRONG,
)
from .metrics import LOOPBACK_RATE, RATES, loopback_floors, ran_over_rdma, rates_of_like_ports, why_no_floor
from .pair_search import GradedPairs, find_culprits, grade_pairs
from .record import (
    ALL_GPUS,
    EFA_LOOPBACK,
    GroupView,
    NcclGroup,
    NcclParameters,
    NcclPort,
    PairTrial,
    PortView,
    TeamChecks,
)

_LEAST_CARRIED_PERCENT = 50
_LEAST_CARRIED_PERCENT_ON_EFA = 10  # The loopback of all EFA cards need not use the cards evenly.
# NCCL's error message when the memlock limit is too low.
_CANNOT_LOCK_MEMORY = re.compile(r"ibv_(reg_mr|create_qp|create_cq)\w* failed.*Cannot allocate memory")
_INSTALL_RDMA = "Install libibverbs and the card's provider, or EFA's plugin, and check NCCL_NET and NCCL_IB_DISABLE."
_FIND_THE_PART = "Take the node out of service. Run the memory test; if it passes, reseat this GPU or its bridges."
_CHECK_THE_PATH = "Check the PCIe path to these GPUs: its links, ACS, the IOMMU, and that GPUDirect RDMA works."


def _link_subject(source: str, target: str) -> Subject:
    return {"kind": "link", "id": link_id(source, target)}


def _wrong_data(run: TeamChecks, where: str) -> Finding | None:
    if wrong := run["wrong_elements"]:
        return WRONG.fail(f"{plural(wrong, 'element')} came out wrong {where}.", measured=wrong, limit=0)
    return None if run["self_check"] else SELF_CHECK.error("An element that was spoiled on purpose was not noticed.")


def _worked(port: NcclPort) -> bool:
    """Return whether the port's loopback finished, and ran over RDMA."""
    return port["tested"] and ran_over_rdma(port) and not port["trouble"]


# Rules for GPUDirect RDMA. Without it many ports are slow for one reason, so they share one finding.


def _tested_groups(record: Record) -> list[NcclGroup]:
    return [group for group in cast("list[NcclGroup]", record.get("groups", [])) if group["tested"]]


def _limits_of(record: Record) -> Limits:
    return limits_for(record["thresholds"], record["model_thresholds"], record["node"]["model"])


def _working_ports(record: Record) -> list[NcclPort]:
    ports, limits = cast("list[NcclPort]", record.get("ports", [])), _limits_of(record)
    return [port for port in ports if _worked(port) and not is_ignored(port["id"], limits)]


def _rate_against_nominal(port: NcclPort, record: Record) -> Reading | None:
    """Return a port's loopback rate, with floors that depend only on its nominal rate and not on other ports.

    EFA cards are tested together, so each gets the rate of that joint test.
    """
    gbs, nominal_gbs = port["loopback_gbs"], (port["rate_gbit"] or 0) / 8
    if port["jointly"]:
        efa = next(group for group in _tested_groups(record) if group["id"] == EFA_LOOPBACK)
        gbs, nominal_gbs = efa["all_reduce_gbs"], efa["line_rate_gbs"] or 0
    if not (gbs and nominal_gbs) or why_no_floor(cast(NcclParameters, record["parameters"]), port["shared"]):
        return None
    bounds = loopback_floors(nominal_gbs, [], _limits_of(record))
    return Reading(LOOPBACK_RATE, gbs, bounds["warn"], bounds["fail"], nominal_gbs)


def _ports_without_gpu_direct(record: Record) -> list[NcclPort]:
    """Return the ports that should have used GPUDirect RDMA, and did not."""

    def is_slow(port: NcclPort) -> bool:
        reading = _rate_against_nominal(port, record)
        return bool(reading and reading.crossed)

    ports = _working_ports(record)
    uses = [
        PortUse(
            port["id"],
            used_gpu_direct=bool(port["gpu_direct"]),
            shares_a_switch="switch" in port["distances"],
            is_efa=port["jointly"],
            is_slow=not port["gpu_direct"] and is_slow(port),
        )
        for port in ports
    ]
    has_nvswitches = any(group["medium"] == "nvswitch" for group in _tested_groups(record))
    lacking = ports_lacking_gpu_direct(uses, record["node"]["model"], len(record["gpus"]), has_nvswitches)
    return [port for port in ports if port["id"] in lacking]


def judge_gpu_direct(record: Record) -> Iterator[JointFinding]:
    if not (ports := _ports_without_gpu_direct(record)):
        return
    rate = None
    if readings := [reading for port in ports if (reading := _rate_against_nominal(port, record))]:
        # Report the fastest port's rate. A card that is slower than the others gets a finding of its own.
        best = max(readings, key=lambda reading: reading.value)
        status, floor = best.crossed or ("warn", None)
        rate = BestRate(f"It reaches {best.value:.1f} GB/s of {best.nominal:.1f}.", best.value, status, floor)
    port_ids = [port["id"] for port in ports]
    yield JointFinding(gpu_direct_finding(port_ids, len(_working_ports(record)), "In a loopback", rate))


# Groups of GPUs.


def _slow_collective(group: NcclGroup, view: GroupView) -> Finding | None:
    """Return one finding, for the collective that is furthest below its floor."""
    readings = (metric.read(group, view) for metric in RATES.values())
    too_slow = [(reading, *reading.crossed) for reading in readings if reading and reading.crossed]
    if not too_slow:
        return None
    if group["id"] != ALL_GPUS and any(port["jointly"] for port in _ports_without_gpu_direct(view.record)):
        return NOT_JUDGED.skip("The loopback's rate is not held against the cards', as it lacks GPUDirect RDMA.")

    def worst_first(slow: tuple[Reading, Status, float]) -> tuple[int, float]:
        reading, status, floor = slow
        return severity(status), reading.value / floor

    reading, status, floor = min(too_slow, key=worst_first)
    what = f"{reading.metric.label} over {len(group['gpus'])} GPUs"
    message = f"{what} is {reading.value:,.1f} GB/s; the floor is {floor:,.1f}."
    return BANDWIDTH.finding(status, message, measured=reading.value, limit=floor)


def _whole_group_findings(group: NcclGroup, view: GroupView) -> Iterator[Finding | None]:
    yield _wrong_data(group, f"among {len(group['gpus'])} GPUs")
    if not (trouble := group["trouble"]):
        yield _slow_collective(group, view)
    elif trouble["kind"] == "hung":
        yield UNFINISHED.fail(trouble["message"])
    else:
        yield NCCL_ERROR.error(trouble["message"])


def _has_same_symptom(bad_pair: PairTrial, finding: Finding) -> bool:
    if finding["check"] == WRONG.name:
        return bool(bad_pair["wrong_elements"])
    if finding["check"] == BANDWIDTH.name:
        return not bad_pair["trouble"]
    return bool(bad_pair["trouble"])


def _moved_to_culprits(finding: Finding, graded: GradedPairs) -> Iterator[Finding]:
    """Attach a finding about all GPUs to the GPUs or links that the tests in pairs found at fault, if there are any."""
    culprits = find_culprits(graded)
    suspects = [(gpu_subject(gpu), trials) for gpu, trials in culprits.gpus.items()]
    suspects += [(_link_subject(*trial["gpus"]), [trial]) for trial in culprits.links]
    blamed = [(subject, trials) for subject, trials in suspects if any(_has_same_symptom(t, finding) for t in trials)]
    if not blamed or finding["check"] == SELF_CHECK.name:
        if graded.bad:
            yield {**finding, "message": f"{finding['message']} No single GPU explains it."}
        elif graded.good:
            yield {**finding, "message": f"{finding['message']} Every pair of GPUs that was tried is sound."}
        else:
            yield finding
        return
    check = {WRONG.name: WRONG, BANDWIDTH.name: BANDWIDTH}.get(finding["check"], UNFINISHED)
    status: Status = finding["status"] if check is BANDWIDTH else "fail"
    advice = {"action": _FIND_THE_PART} if check is WRONG else {"action": CHECK_THE_GPU, "repair": RESET}
    for subject, trials in blamed:
        if subject["kind"] == "gpu":
            proof = f"In pairs, this GPU did badly with each of {len(trials)} partners, and others did well."
        else:
            proof = "In pairs, these two GPUs did badly together, and well with others."
        details = {"measured": finding["measured"], "limit": finding["limit"], **advice}
        yield check.finding(status, f"{finding['message']} {proof}", subject=subject, **details)  # type: ignore[arg-type]


def _avoided_nvlinks(group: NcclGroup) -> Iterator[Finding]:
    used = " and ".join(transport for transport in group["transports"] if transport != "P2P")
    message = f"NCCL runs over {used} where there are NVLinks."
    if (settings := group["peer_access_settings"]) and group["fell_back"] == group["over_nvlink"]:
        action = f"Unless that is meant, remove {' and '.join(settings)} from the environment and from nccl.conf."
        yield TRANSPORT.warn(f"{message} The site sets {' and '.join(settings)}.", measured=used, action=action)
        return
    blame = assign_blame(list(map(link_ends, group["fell_back"])), list(map(link_ends, group["over_nvlink"])))
    if blame.node:
        yield TRANSPORT.fail(message, measured=used, limit="P2P", subject=NODE)
    links = sorted({(min(ends), max(ends)) for ends in blame.links})  # A link's two directions count as one.
    for subject in (*map(gpu_subject, blame.gpus), *(_link_subject(*ends) for ends in links)):
        yield TRANSPORT.fail(message, measured=used, limit="P2P", subject=subject, action=CHECK_THE_GPU, repair=RESET)


def _group_transport(group: NcclGroup) -> Iterator[Finding]:
    if not (group["transports"] or group["trouble"]):
        yield TRANSPORT.warn("NCCL's log does not say which transport it used.", action="Try the wheel's NCCL.")
    elif group["id"] != ALL_GPUS and SOCKETS in group["transports"]:
        yield TRANSPORT.warn("NCCL runs over sockets, and not over the node's EFA cards.", action=_INSTALL_RDMA)
    elif group["fell_back"]:
        yield from _avoided_nvlinks(group)


def _missing_nvls(group: NcclGroup) -> Finding | None:
    if failure := group["nvls_failure"]:
        message = f"NCCL could not set up NVLink multicast memory: CUDA error {failure}."
        if group["shared"]:
            return NVLS.warn(f"{message} Other jobs may hold all of it.", action="Retest on the idle node.")
        return NVLS.fail(message)
    # A group that did not finish, or that avoided the NVLinks, already has a finding for that.
    if group["nvls"] or not group["nvls_expected"] or group["trouble"] or group["fell_back"]:
        return None
    if group["nvls_turned_off"]:
        return NVLS.skip("NVLS was not tested: the site sets NCCL_NVLS_ENABLE=0.", action="None, if that is meant.")
    return NVLS.warn(
        "NCCL has no NVLS, though these GPUs and their NVSwitches support it, and no setting turns it off.",
        action="Check that the driver is 530 or later, and read the fabric manager's log. Restart it, and retest.",
    )


def judge_group(group: NcclGroup, view: GroupView, limits: Limits) -> Iterator[Finding | None]:
    if not group["tested"]:
        return
    graded = grade_pairs(group["pairs"], view.parameters, limits)
    for finding in filter(None, _whole_group_findings(group, view)):
        yield from _moved_to_culprits(finding, graded)
    if not group["wrong_elements"]:  # Wrong data in a pair counts, even though the whole group's data was right.
        in_pairs = (_wrong_data(trial, f"between {' and '.join(trial['gpus'])}") for trial in graded.bad)
        if first := next(filter(None, in_pairs), None):
            yield from _moved_to_culprits(first, graded)
    yield from _group_transport(group)
    yield _missing_nvls(group)
    why = why_no_floor(view.parameters, group["shared"])
    if not why and not group["line_rate_gbs"]:
        why = "their speed is unknown"
    if why and group["id"] == ALL_GPUS:
        yield NOT_JUDGED.skip(f"Rates are not held against the links: {why}.")


# Ports.


def _counted_its_traffic(port: NcclPort) -> bool:
    least_percent = _LEAST_CARRIED_PERCENT_ON_EFA if port["jointly"] else _LEAST_CARRIED_PERCENT
    return (port["carried_percent"] or 0) >= least_percent


def _loopback_did_not_work(port: NcclPort, view: PortView) -> Finding:
    """Return the finding for a loopback that did not finish or did not use RDMA.

    The port fails only if another loopback worked. If none did, the cause is the node's software.
    """
    others_worked = any(map(_worked, view.peers))
    if trouble := port["trouble"]:
        if others_worked or port["better_between"]:
            return UNFINISHED.fail(
                f"The loopback failed twice. {trouble['message']}", action=CHECK_THE_CARD, repair=NO_REPAIR
            )
        if _CANNOT_LOCK_MEMORY.search(trouble["message"]):
            message = f"The port is untested, as NCCL may not lock memory. {trouble['message']}"
            action = "Set memlock to unlimited for this user in limits.conf, or run with --become."
            return TRANSPORT.warn(message, action=action)
        return NCCL_ERROR.error(f"No loopback worked. {trouble['message']}")
    used = " and ".join(port["transports"]) or "a transport that its log does not name"
    message = f"NCCL runs over {used}, and not over this port."
    if others_worked:
        return TRANSPORT.fail(message, measured=used, action="Check that ibv_devinfo lists this port as active.")
    # This only warns, because jobs in containers may bring their own RDMA libraries.
    return TRANSPORT.warn(message, measured=used, action=_INSTALL_RDMA)


def _uncounted_traffic(port: NcclPort, view: PortView) -> Finding | None:
    if _counted_its_traffic(port):
        return None
    others_count = any(other["tested"] and _counted_its_traffic(other) for other in view.peers)
    if others_count or port["ports_in_log"] != [port["id"]]:
        share = "none that can be read" if port["carried_percent"] is None else f"{port['carried_percent']:.0f}%"
        return UNCONFIRMED.warn(f"Of the loopback's bytes, the port counted {share}.", measured=port["carried_percent"])
    return UNCOUNTED.skip("The node's ports do not count a loopback. NCCL's log names this port alone.")


def _slow_loopback(port: NcclPort, view: PortView, limits: Limits) -> Finding | None:
    if why := why_no_floor(view.parameters, port["shared"]):
        return NOT_JUDGED.skip(f"The loopback's rate is not judged: {why}.")
    reading = LOOPBACK_RATE.read(port, view)
    if not (reading and reading.crossed):
        return None
    like_rates = rates_of_like_ports(port, view.peers)
    if port in _ports_without_gpu_direct(view.record):
        by_peers = loopback_floors(0, like_rates, limits)
        reading = reading._replace(warn=by_peers["warn"], fail=by_peers["fail"])
    if not reading.crossed:
        return NOT_JUDGED.skip("Without GPUDirect RDMA the loopback's rate is held only against like ports'.")
    status, floor = reading.crossed
    peers = f", and the node's like ports reach {statistics.median(like_rates):.1f}" if like_rates else ""
    message = f"A loopback runs at {reading.value:.1f} GB/s; the port can carry {reading.nominal or 0:.1f}{peers}."
    return LOOPBACK.finding(status, message, measured=reading.value, limit=floor)


def _loopback_findings(port: NcclPort, view: PortView, limits: Limits) -> Iterator[Finding | None]:
    if wrong := _wrong_data(port, "in a loopback through this port"):
        yield {**wrong, "action": CHECK_THE_CARD} if wrong["check"] == WRONG.name else wrong
    if trouble := port["first_trouble"]:
        yield UNFINISHED.warn(
            f"The loopback failed in one try of two. {trouble['message']}", action=CHECK_THE_CARD, repair=NO_REPAIR
        )
    yield _slow_loopback(port, view, limits) if _worked(port) else _loopback_did_not_work(port, view)


def _pointing_at_the_gpus(finding: Finding, port: NcclPort, view: PortView) -> Finding | None:
    """Make a port's finding blame the path to its nearest two GPUs, because the port did well with two other GPUs.

    If several ports use those GPUs and all did better elsewhere, they get a single finding, on that pair of GPUs.
    """
    on_same_gpus = [other for other in view.peers if other["tested"] and set(other["gpus"]) == set(port["gpus"])]
    gpus, other_gpus = " and ".join(sorted(port["gpus"])), " and ".join(port["better_between"] or ())
    message = f"{finding['message']} That was between {gpus}; between {other_gpus} it did well."
    finding = {**finding, "message": message, "action": _CHECK_THE_PATH}
    if len(on_same_gpus) < 2 or not all(other["better_between"] for other in on_same_gpus):
        return finding
    if port["id"] != on_same_gpus[0]["id"]:
        return None
    finding["message"] += f" So it is with each of {', '.join(other['id'] for other in on_same_gpus)}."
    return with_subject(_link_subject(*sorted(port["gpus"])), finding)


def judge_port(port: NcclPort, view: PortView, limits: Limits) -> Iterator[Finding | None]:
    if not port["tested"] or is_ignored(port["id"], limits):
        return
    yield from port_errors(port["new_errors"], port["watched_s"], limits, "under load")
    if _worked(port):
        yield _uncounted_traffic(port, view)
    elif port["jointly"]:
        yield NOT_REACHED.skip("The loopback of all cards did not run over them.")
    if port["jointly"]:
        return
    for finding in filter(None, _loopback_findings(port, view, limits)):
        if port["better_between"] and finding["status"] != "skip":
            yield _pointing_at_the_gpus(finding, port, view)
        else:
            yield finding
