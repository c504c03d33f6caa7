"""Whether a node's loopbacks did without GPUDirect RDMA. That has one cause, and it is not the cards.

What the collectives over a node's GPUs mean.

What a loopback through a port means.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

import re
import statistics
from collections.abc import Iterator
from typing import cast

from ..._core.finding import Finding, JointFinding, Status, severity, with_subject
from ..._core.metric import Reading
from ..._core.problem import NCCL_ERROR
from ..._core.record import Record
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
from .metrics import LOOPBACK_RATE, RATES, floors_of_a_loop, over_rdma, rates_of_like_ports, why_no_floor
from .pair_search import GradedPairs, culprits, sort_trials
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


def _groups(record: Record) -> list[NcclGroup]:
    return [group for group in cast("list[NcclGroup]", record.get("groups", [])) if group["tested"]]


def _limits(record: Record) -> Limits:
    return limits_for(record["thresholds"], record["model_thresholds"], record["node"]["model"])


def _rate(port: NcclPort, record: Record) -> Reading | None:
    """Against the port's own rate, and not its peers'. An EFA card has that of the loopback of all cards."""
    gbs, nominal = port["loopback_gbs"], (port["rate_gbit"] or 0) / 8
    if port["jointly"]:
        joint = next(group for group in _groups(record) if group["id"] == EFA_LOOPBACK)
        gbs, nominal = joint["all_reduce_gbs"], joint["line_rate_gbs"] or 0
    if not (gbs and nominal) or why_no_floor(cast(NcclParameters, record["parameters"]), port["shared"]):
        return None
    bounds = floors_of_a_loop(nominal, [], _limits(record))
    return Reading(LOOPBACK_RATE, gbs, bounds["warn"], bounds["fail"], nominal)


def _is_slow(port: NcclPort, record: Record) -> bool:
    reading = _rate(port, record)
    return bool(reading and reading.crossed)


def _ports_that_worked(record: Record) -> list[NcclPort]:
    limits = _limits(record)
    return [
        port
        for port in cast("list[NcclPort]", record.get("ports", []))
        if port["tested"] and over_rdma(port) and not port["trouble"] and not is_ignored(port["id"], limits)
    ]


def ports_that_lack_gpu_direct(record: Record) -> list[NcclPort]:
    ports = _ports_that_worked(record)
    uses = [
        PortUse(
            port["id"],
            used_gpu_direct=bool(port["gpu_direct"]),
            shares_a_switch="switch" in port["distances"],
            is_efa=port["jointly"],
            is_slow=not port["gpu_direct"] and _is_slow(port, record),
        )
        for port in ports
    ]
    has_nvswitches = any(group["medium"] == "nvswitch" for group in _groups(record))
    lacking = ports_lacking_gpu_direct(uses, record["node"]["model"], len(record["gpus"]), has_nvswitches)
    return [port for port in ports if port["id"] in lacking]


def judge_together(record: Record) -> Iterator[JointFinding]:
    if not (ports := ports_that_lack_gpu_direct(record)):
        return
    rate = None
    # The best counts, as a card that is slower than the others has a finding of its own.
    if best := max(filter(None, (_rate(port, record) for port in ports)), key=lambda each: each.value, default=None):
        status, floor = best.crossed or ("warn", None)
        rate = BestRate(f"It reaches {best.value:.1f} GB/s of {best.nominal:.1f}.", best.value, status, floor)
    ids = [port["id"] for port in ports]
    yield JointFinding(gpu_direct_finding(ids, len(_ports_that_worked(record)), "In a loopback", rate))


INSTALL_RDMA = "Install libibverbs and the card's provider, or EFA's plugin, and check NCCL_NET and NCCL_IB_DISABLE."


def _link(source: str, target: str) -> Subject:
    return {"kind": "link", "id": link_id(source, target)}


def bad_data(run: TeamChecks, where: str) -> Finding | None:
    if wrong := run["wrong_elements"]:
        return WRONG.fail(f"{plural(wrong, 'element')} came out wrong {where}.", measured=wrong, limit=0)
    return None if run["self_check"] else SELF_CHECK.error("An element that was spoiled on purpose was not noticed.")


def _slow_collective(group: NcclGroup, view: GroupView) -> Finding | None:
    """One finding, for the collective that is furthest below its floor."""
    readings = (metric.read(group, view) for metric in RATES.values())
    crossed = [(reading, *reading.crossed) for reading in readings if reading and reading.crossed]
    if not crossed:
        return None
    if group["id"] != ALL_GPUS and any(port["jointly"] for port in ports_that_lack_gpu_direct(view.record)):
        return NOT_JUDGED.skip("The loopback's rate is not held against the cards', as it lacks GPUDirect RDMA.")
    reading, status, floor = min(crossed, key=lambda each: (severity(each[1]), each[0].value / each[2]))
    what = f"{reading.metric.label} over {len(group['gpus'])} GPUs"
    message = f"{what} is {reading.value:,.1f} GB/s; the floor is {floor:,.1f}."
    return BANDWIDTH.finding(status, message, measured=reading.value, limit=floor)


def _of_the_whole(group: NcclGroup, view: GroupView) -> Iterator[Finding | None]:
    yield bad_data(group, f"among {len(group['gpus'])} GPUs")
    if not (trouble := group["trouble"]):
        yield _slow_collective(group, view)
    elif trouble["kind"] == "hung":
        yield UNFINISHED.fail(trouble["message"])
    else:
        yield NCCL_ERROR.error(trouble["message"])


def _shows(trial: PairTrial, finding: Finding) -> bool:
    """Whether a bad pair has the same symptom as the whole."""
    if finding["check"] == WRONG.name:
        return bool(trial["wrong_elements"])
    return bool(trial["trouble"]) if finding["check"] != BANDWIDTH.name else not trial["trouble"]


def _narrowed(finding: Finding, tried: GradedPairs) -> Iterator[Finding]:
    """The finding about the whole, put on the GPUs or links that the pairs point to."""
    gpus, links = culprits(tried)
    named = [(gpu_subject(gpu), trials) for gpu, trials in gpus.items()]
    named += [(_link(*trial["gpus"]), [trial]) for trial in links]
    named = [(subject, trials) for subject, trials in named if any(_shows(trial, finding) for trial in trials)]
    if not named or finding["check"] == SELF_CHECK.name:
        outcome = "No single GPU explains it." if tried.bad else "Every pair of GPUs that was tried is sound."
        yield {**finding, "message": f"{finding['message']} {outcome}"} if tried.good or tried.bad else finding
        return
    check = {WRONG.name: WRONG, BANDWIDTH.name: BANDWIDTH}.get(finding["check"], UNFINISHED)
    status: Status = finding["status"] if check is BANDWIDTH else "fail"
    for subject, trials in named:
        if subject["kind"] == "gpu":
            proof = f"In pairs, this GPU did badly with each of {len(trials)} partners, and others did well."
        else:
            proof = "In pairs, these two GPUs did badly together, and well with others."
        details = {"measured": finding["measured"], "limit": finding["limit"], "action": CHECK_THE_GPU}
        yield check.finding(status, f"{finding['message']} {proof}", subject=subject, **details)  # type: ignore[arg-type]


def _fell_back(group: NcclGroup) -> Iterator[Finding]:
    blame = assign_blame(*([link_ends(link) for link in links] for links in (group["fell_back"], group["over_nvlink"])))
    others = " and ".join(each for each in group["transports"] if each != "P2P")
    subjects = ([NODE] if blame.node else []) + [gpu_subject(gpu) for gpu in blame.gpus]
    subjects += [
        _link(*ends) for ends in sorted({cast("tuple[str, str]", tuple(sorted(ends))) for ends in blame.links})
    ]
    message = f"NCCL runs over {others} where there are NVLinks."
    if (settings := group["peer_access_settings"]) and group["fell_back"] == group["over_nvlink"]:
        action = f"Unless that is meant, remove {' and '.join(settings)} from the environment and from nccl.conf."
        yield TRANSPORT.warn(f"{message} The site sets {' and '.join(settings)}.", measured=others, action=action)
        return
    for subject in subjects:
        action_or_own = None if subject == NODE else CHECK_THE_GPU
        yield TRANSPORT.fail(message, measured=others, limit="P2P", subject=subject, action=action_or_own)


def _transport(group: NcclGroup) -> Iterator[Finding]:
    if not (group["transports"] or group["trouble"]):
        yield TRANSPORT.warn("NCCL's log does not say which transport it used.", action="Try the wheel's NCCL.")
    elif group["id"] != ALL_GPUS and SOCKETS in group["transports"]:
        yield TRANSPORT.warn("NCCL runs over sockets, and not over the node's EFA cards.", action=INSTALL_RDMA)
    elif group["fell_back"]:
        yield from _fell_back(group)


def _nvls(group: NcclGroup) -> Finding | None:
    if failure := group["nvls_failure"]:
        message = f"NCCL could not set up NVLink multicast memory: CUDA error {failure}."
        if group["shared"]:
            return NVLS.warn(f"{message} Other jobs may hold all of it.", action="Retest on the idle node.")
        return NVLS.fail(message)
    # A team that did not finish, or that avoided the NVLinks, has a finding of its own.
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
    tried = sort_trials(group["pairs"], view.parameters, limits)
    whole = list(filter(None, _of_the_whole(group, view)))
    for finding in whole:
        yield from _narrowed(finding, tried)
    if not group["wrong_elements"]:  # Wrong data counts wherever it shows.
        spoiled = (bad_data(trial, f"between {' and '.join(trial['gpus'])}") for trial in tried.bad)
        for finding in [found for found in spoiled if found][:1]:
            yield from _narrowed(finding, tried)
    yield from _transport(group)
    yield _nvls(group)
    why = why_no_floor(view.parameters, group["shared"]) or (
        None if group["line_rate_gbs"] else "their speed is unknown"
    )
    if why and group["id"] == ALL_GPUS:
        yield NOT_JUDGED.skip(f"Rates are not held against the links: {why}.")


_LEAST_CARRIED_PERCENT = 50
_LEAST_OF_ITS_SHARE_PERCENT = 10  # in a joint loopback, which need not use all cards evenly
_CANNOT_LOCK_MEMORY = re.compile(r"ibv_(reg_mr|create_qp|create_cq)\w* failed.*Cannot allocate memory")
_CHECK_THE_PATH = "Check the PCIe path to these GPUs: its links, ACS, the IOMMU, and that GPUDirect RDMA works."


def _worked(port: NcclPort) -> bool:
    return port["tested"] and over_rdma(port) and not port["trouble"]


def _carried(port: NcclPort) -> bool:
    return (port["carried_percent"] or 0) >= (
        _LEAST_OF_ITS_SHARE_PERCENT if port["jointly"] else _LEAST_CARRIED_PERCENT
    )


def _not_over_rdma(port: NcclPort, view: PortView) -> Finding:
    """Where no port works the cause is the node's software, which jobs may bring along themselves."""
    others_work = any(map(_worked, view.peers))
    if trouble := port["trouble"]:
        if others_work or port["better_between"]:
            return UNFINISHED.fail(f"The loopback failed twice. {trouble['message']}", action=CHECK_THE_CARD)
        if _CANNOT_LOCK_MEMORY.search(trouble["message"]):
            action = "Set memlock to unlimited for this user in limits.conf, or run with --become."
            return TRANSPORT.warn(
                f"The port is untested, as NCCL may not lock memory. {trouble['message']}", action=action
            )
        return NCCL_ERROR.error(f"No loopback worked. {trouble['message']}")
    used = " and ".join(port["transports"]) or "a transport that its log does not name"
    message = f"NCCL runs over {used}, and not over this port."
    if others_work:
        return TRANSPORT.fail(message, measured=used, action="Check that ibv_devinfo lists this port as active.")
    return TRANSPORT.warn(message, measured=used, action=INSTALL_RDMA)


def _unconfirmed(port: NcclPort, view: PortView) -> Finding | None:
    if _carried(port):
        return None
    if any(each["tested"] and _carried(each) for each in view.peers) or port["ports_in_log"] != [port["id"]]:
        share = "none that can be read" if port["carried_percent"] is None else f"{port['carried_percent']:.0f}%"
        return UNCONFIRMED.warn(f"Of the loopback's bytes, the port counted {share}.", measured=port["carried_percent"])
    return UNCOUNTED.skip("The node's ports do not count a loopback. NCCL's log names this port alone.")


def _slow(port: NcclPort, view: PortView, limits: Limits) -> Finding | None:
    if why := why_no_floor(view.parameters, port["shared"]):
        return NOT_JUDGED.skip(f"The loopback's rate is not judged: {why}.")
    reading = LOOPBACK_RATE.read(port, view)
    if not (reading and reading.crossed):
        return None
    like = rates_of_like_ports(port, view.peers)
    if port in ports_that_lack_gpu_direct(view.record):
        by_peers = floors_of_a_loop(0, like, limits)
        reading = reading._replace(warn=by_peers["warn"], fail=by_peers["fail"])
    if not reading.crossed:
        return NOT_JUDGED.skip("Without GPUDirect RDMA the loopback's rate is held only against like ports'.")
    status, floor = reading.crossed
    beside = f", and the node's like ports reach {statistics.median(like):.1f}" if like else ""
    message = f"A loopback runs at {reading.value:.1f} GB/s; the port can carry {reading.nominal or 0:.1f}{beside}."
    return LOOPBACK.finding(status, message, measured=reading.value, limit=floor)


def _of_its_loopback(port: NcclPort, view: PortView, limits: Limits) -> Iterator[Finding | None]:
    if wrong := bad_data(port, "in a loopback through this port"):
        yield {**wrong, "action": CHECK_THE_CARD} if wrong["check"] == WRONG.name else wrong
    if once := port["first_trouble"]:
        yield UNFINISHED.warn(f"The loopback failed in one try of two. {once['message']}", action=CHECK_THE_CARD)
    yield _slow(port, view, limits) if _worked(port) else _not_over_rdma(port, view)


def _with_its_gpus(finding: Finding, port: NcclPort, view: PortView) -> Finding | None:
    """For a port that did well between other GPUs. If the others on its GPUs did too, those GPUs are the cause."""
    beside = [each for each in view.peers if each["tested"] and set(each["gpus"]) == set(port["gpus"])]
    gpus, others = " and ".join(sorted(port["gpus"])), " and ".join(port["better_between"] or ())
    message = f"{finding['message']} That was between {gpus}; between {others} it did well."
    finding = {**finding, "message": message, "action": _CHECK_THE_PATH}
    if len(beside) < 2 or not all(each["better_between"] for each in beside):
        return finding
    message = f"{message} So it is with each of {', '.join(each['id'] for each in beside)}."
    is_first = port["id"] == beside[0]["id"]
    return (
        with_subject({"kind": "link", "id": link_id(*sorted(port["gpus"]))}, {**finding, "message": message})
        if is_first
        else None
    )


def judge_port(port: NcclPort, view: PortView, limits: Limits) -> Iterator[Finding | None]:
    if not port["tested"] or is_ignored(port["id"], limits):
        return
    yield from port_errors(port["new_errors"], port["watched_s"], limits, "under load")
    if _worked(port):
        yield _unconfirmed(port, view)
    elif port["jointly"]:
        yield NOT_REACHED.skip("The loopback of all cards did not run over them.")
    if port["jointly"]:
        return
    for finding in filter(None, _of_its_loopback(port, view, limits)):
        yield _with_its_gpus(finding, port, view) if finding["status"] != "skip" and port["better_between"] else finding
