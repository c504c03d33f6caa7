"""What the collectives over a node's GPUs mean."""

from __future__ import annotations

from collections.abc import Iterator
from typing import cast

from ..._core.finding import Finding, Status, severity
from ..._core.problem import NCCL_ERROR
from ..._core.subject import NODE, Subject, gpu_subject, link_ends, link_id
from ..._core.threshold import Limits
from ..._core.units import plural
from ..._hardware.nccl.log import SOCKETS
from ..._rules.blame import assign_blame
from .checks import BANDWIDTH, CHECK_THE_GPU, NOT_JUDGED, NVLS, SELF_CHECK, TRANSPORT, UNFINISHED, WRONG
from .culprit import Tried, culprits, sort_trials
from .floors import why_no_floor
from .gpu_direct import ports_that_lack_gpu_direct
from .metrics import RATES
from .record import ALL_GPUS, Checked, GroupView, NcclGroup, PairTrial

INSTALL_RDMA = "Install libibverbs and the card's provider, or EFA's plugin, and check NCCL_NET and NCCL_IB_DISABLE."


def _link(source: str, target: str) -> Subject:
    return {"kind": "link", "id": link_id(source, target)}


def bad_data(run: Checked, where: str) -> Finding | None:
    if wrong := run["wrong_elements"]:
        return WRONG.fail(f"{plural(wrong, 'element')} came out wrong {where}.", measured=wrong, limit=0)
    return None if run["self_check"] else SELF_CHECK.error("An element that was spoiled on purpose was not noticed.")


def _slow(group: NcclGroup, view: GroupView) -> Finding | None:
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
        yield _slow(group, view)
    elif trouble["kind"] == "hung":
        yield UNFINISHED.fail(trouble["message"])
    else:
        yield NCCL_ERROR.error(trouble["message"])


def _shows(trial: PairTrial, finding: Finding) -> bool:
    """Whether a bad pair has the same symptom as the whole."""
    if finding["check"] == WRONG.name:
        return bool(trial["wrong_elements"])
    return bool(trial["trouble"]) if finding["check"] != BANDWIDTH.name else not trial["trouble"]


def _narrowed(finding: Finding, tried: Tried) -> Iterator[Finding]:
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


def judge(group: NcclGroup, view: GroupView, limits: Limits) -> Iterator[Finding | None]:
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
