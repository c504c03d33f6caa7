"""Words the diagnosis of a job that runs: the answer, its evidence, and what could not be seen."""

from __future__ import annotations

import statistics
from collections.abc import Iterator
from typing import NamedTuple

from ...module_utils._core.units import format_duration, plural, utc_at
from ...module_utils._probes.watch.record import WatchedGpu
from .._settings.hostlists import fold_hosts
from .diagnosis import (
    Cause,
    Diagnosis,
    RankReport,
    Suspect,
    by_reason,
    capitalised,
    failures_and_warnings,
    finding_in_words,
    first_few,
    place_of,
    unseen_nodes,
)
from .rank_causes import much_busier_rank, reading_of
from .ranks import Node, Rank
from .waiting import FEWEST_SAMPLES
from .watched_job import WatchedJob

_MOST_DESCRIBED = 3
_MOST_STAGES_OF_ONE_GPU = 8
_SOUND = "Its hardware shows no fault, so look first at that rank's code and data."
_READINGS = {
    "sm_mhz": " MHz",
    "power_w": " W",
    "temperature_c": " C",
    "sm_percent": "% SM",
    "tensor_percent": "% tensor",
    "memory_percent": "% memory",
    "nvlink_sent_gbs": " GB/s NVLink",
    "pcie_sent_gbs": " GB/s PCIe",
}


class _Answer(NamedTuple):
    cause: Cause
    text: str
    suspects: list[Rank]


def _ranks_and_hosts(ranks: list[Rank]) -> str:
    hosts = {rank.host for rank in ranks}
    return plural(len(ranks), "rank") + ("" if None in hosts else f" on {fold_hosts(map(str, hosts))}")


def _who(ranks: list[Rank]) -> str:
    return ranks[0].name if len(ranks) == 1 else f"{_ranks_and_hosts(ranks)}, such as {ranks[0].name}"


def _state_in_words(watched: WatchedJob, rank: Rank) -> str:
    state, key = watched.states[rank], str(rank.key)
    if state == "dead":
        return f"whose process {rank.pid} has ended"
    if state == "stopped":
        return f"whose process {rank.pid} is stopped"
    if state == "silent":
        return "whose node does not answer" if rank.host and not rank.node else "which does not answer NCCL"
    if state == "failed":
        return f"for which NCCL reports {watched.troubles[key]}"
    if state == "stuck":
        return (
            f"which is stuck: it has launched no collective for {format_duration(round(watched.lateness.stuck_s[key]))}"
        )
    return f"which is slow: it is last in {watched.lateness.shares[key]:.0%} of the samples of NCCL's status"


def _answer_for_awaited_ranks(watched: WatchedJob) -> _Answer:
    ranks, title = watched.awaited, watched.job["title"]
    first = ranks[0]
    state, cause = watched.states[first], next(iter(watched.causes[first]), None)
    if len(watched.ranks) > 1 and set(watched.states.values()) == {"stopped"}:
        return _Answer("application", f"Every rank of {title} is stopped, as when a job is suspended.", [])
    if set(watched.states.values()) == {"dead"}:
        return _Answer("unknown", f"{capitalised(title)} ended during the watch. Diagnose it again, by its id.", [])
    text = f"{capitalised(title)} waits for {_who(ranks)}"
    if cause and state in ("slow", "running"):
        return _Answer(cause.family, f"{text}, which {cause.words}.", ranks)
    text += f", {_state_in_words(watched, first)}."
    if cause:
        return _Answer(cause.family, f"{text} It {cause.words}.", ranks)
    if not first.node:
        return _Answer("unknown", f"{text} Its hardware was not seen.", ranks)
    if not (first.gpu and first.gpu["tested"]):
        return _Answer("late_rank", f"{text} Its node shows no fault.", ranks)
    return _Answer(
        "late_rank", f"{text} {_SOUND if state in ('slow', 'stuck') else 'Its hardware shows no fault.'}", ranks
    )


def _answer_for_a_probable_cause(watched: WatchedJob) -> _Answer | None:
    title = watched.job["title"]
    if watched.lateness.wait_for_each_other:
        text = f"The ranks of {title} wait for each other, as when they call collectives in different orders."
        return _Answer("application", text, [])
    if ranks := watched.probable_ranks():
        cause = watched.causes[ranks[0]][0]
        text = f"{capitalised(title)} is probably held up by {_who(ranks)}, which {cause.words}."
        return _Answer(cause.family, text, ranks)
    # A pipeline's stages rightly differ in their work, and in a small job one GPU can be a whole stage.
    is_no_pipeline = any(watch["has_stages"] is False for watch in watched.nccl)
    busier = much_busier_rank(watched.ranks, watched.like_gpus)
    if busier and busier.gpu and (is_no_pipeline or len(watched.ranks) > _MOST_STAGES_OF_ONE_GPU):
        own, usual = reading_of(busier.gpu, "sm_percent"), watched.like_gpus.usual(busier.gpu, "sm_percent")
        busy = f"whose SMs are busy {own:.0f}% of the time; the others' are {usual:.0f}%"
        return _Answer("late_rank", f"{capitalised(title)} may wait for {busier.name}, {busy}. {_SOUND}", [busier])
    return None


def _why_the_cause_is_unknown(watched: WatchedJob) -> str | None:
    title = watched.job["title"]
    if not watched.ranks:
        why = "No process of it was seen on a GPU" if watched.nodes else "None of its nodes answered"
        return f"Nothing can be said of {title}. {why}."
    if watched.silent_hosts:
        silent = fold_hosts(host.name for host in watched.silent_hosts)
        return f"Nothing stands out on the nodes of {title} that answered, but {silent} did not."
    if watched.lateness.has_unnamed_stuck_ranks:
        return f"{capitalised(title)} waits for half or more of a communicator's ranks, which NCCL does not name."
    if watched.stands_still():
        still = f"{capitalised(title)} has stood still for {format_duration(watched.watched_s)}, and no rank is behind."
        return f"{still} It may hang in the network or in a GPU's kernel, or be busy outside its GPUs."
    if watched.nccl and watched.lateness.samples < FEWEST_SAMPLES:
        samples = plural(watched.lateness.samples, "sample")
        return f"Nothing stands out in {title}, but NCCL gave only {samples}, too few to find a slow rank."
    if left_out := watched.job["left_out"]:
        return f"Nothing stands out in what was seen of {title}, but the hardware of {left_out} was not seen."
    if len(watched.ranks) > 1 and not watched.nccl:
        return f"Nothing stands out in the GPUs and processes of {title}."
    if watched.nccl and not any(watch["has_progressed"] for watch in watched.nccl):
        return f"Nothing stands out in {title}, but NCCL was not seen to count its work, so a late rank may not show."
    return None


def _answer(watched: WatchedJob) -> _Answer:
    if watched.awaited:
        return _answer_for_awaited_ranks(watched)
    if answer := _answer_for_a_probable_cause(watched):
        return answer
    if text := _why_the_cause_is_unknown(watched):
        return _Answer("unknown", text, [])
    return _Answer("nothing", f"Nothing stands out in {watched.job['title']}.", [])


def _readings(watched: WatchedJob, gpu: WatchedGpu) -> Iterator[str]:
    for key, unit in _READINGS.items():
        if (value := reading_of(gpu, key)) is not None:
            usual = watched.like_gpus.usual(gpu, key)
            yield f"{value:,.0f}{unit}" + ("" if usual is None else f" ({usual:,.0f})")


def _evidence_of_rank(watched: WatchedJob, rank: Rank) -> Iterator[str]:
    name, lateness = capitalised(rank.name), watched.lateness
    if watched.is_late(rank):
        others = (share for key, share in lateness.shares.items() if key not in lateness.late)
        yield (
            f"{name}, was last in {lateness.shares[str(rank.key)]:.0%} of {lateness.samples:,} samples of NCCL's "
            f"status. The ranks that are not late were last in {max(others, default=0):.0%} at most."
        )
    if rank.key in watched.silent_ranks:
        yield f"NCCL cannot reach {rank.name}."
    if rank.process and rank.gpu:
        yield f"{name}, is process {rank.pid}, and its GPU is {rank.gpu['pci_address']}."
    if rank.gpu and (readings := ", ".join(_readings(watched, rank.gpu))):
        against = ", with the job's usual values in brackets" if watched.like_gpus.count(rank.gpu) > 1 else ""
        yield f"{rank.place}{against}: {readings}."
    yield from (f"{name}, {cause.words}." for cause in watched.causes[rank][1:])


def _evidence_of_node(watched: WatchedJob, node: Node, gpus: set[str | None]) -> Iterator[str]:
    """Yield the traffic of the node's ports, and the findings, earlier ones too, of the node and of these GPUs."""
    if rates := [f"{port['sent_gbs']:g} GB/s on {port['id']}" for port in node.ports if port["sent_gbs"] is not None]:
        sent = [port["sent_gbs"] for each in watched.nodes for port in each.ports if port["sent_gbs"] is not None]
        yield f"{node.name} sent {', '.join(rates)}. The job's usual port sent {statistics.median(sent):g} GB/s."
    for finding in failures_and_warnings(watched.verdicts[node.name]):
        if finding["gpu"] in (None, *gpus):
            yield f"{place_of(watched.hosts[node.name], finding['subject'])} has {finding_in_words(finding)}."


def _evidence(watched: WatchedJob, suspects: list[Rank]) -> Iterator[str]:
    described, chosen = suspects[:_MOST_DESCRIBED], set(suspects)
    for rank in described:
        yield from _evidence_of_rank(watched, rank)
    for node in dict.fromkeys(rank.node for rank in described if rank.node):
        gpus = {rank.gpu["pci_address"] for rank in suspects if rank.gpu and rank.node is node}
        yield from first_few(_evidence_of_node(watched, node, gpus))
    others = [rank for rank in watched.ranks if rank not in chosen]
    yield from first_few(f"Also, {rank.name}, {each.words}." for rank in others for each in watched.causes[rank][:1])
    if also_late := list(filter(watched.is_late, others)):
        why = "they may only be waiting" if suspects else "they may be a stage of a pipeline"
        yield f"Often last, but not blamed, as {why}: {_ranks_and_hosts(also_late)}."
    if watched.nccl and not suspects:
        most = max(watched.lateness.shares.values(), default=0)
        yield f"In {watched.lateness.samples:,} samples of NCCL's status, no rank was last in more than {most:.0%}."
    if watched.nodes:
        seen = f"{plural(len(watched.ranks), 'rank')} and {plural(len(watched.nodes), 'node')}"
        version = f", with NCCL {watched.nccl[0]['version']}" if watched.nccl else ""
        yield f"Watched for {format_duration(watched.watched_s)} at {utc_at(watched.job['watch_at'])}: {seen}{version}."


def _not_seen(watched: WatchedJob) -> Iterator[str]:
    yield from unseen_nodes(watched.job, watched.silent_hosts)
    if not watched.nccl:
        reasons = {node.name: why for node in watched.nodes if (why := node.entry["why_no_nccl"])}
        yield from by_reason(reasons, "NCCL's status could not be read on {hosts}: {reason}.")
    elif not (watched.awaited or any(watch["has_progressed"] for watch in watched.nccl)):
        yield "NCCL's counts were not seen to rise. It counts no collective that is in a CUDA graph."
    reasons = {node.name: why for node in watched.nodes if (why := node.entry["why_no_processes"])}
    yield from by_reason(reasons, "The processes on {hosts} could not be read: {reason}.")
    with_ranks = {rank.host for rank in watched.ranks}
    if with_ranks and (without := [node.name for node in watched.nodes if node.name not in with_ranks]):
        yield f"No process of the job was seen on a GPU of {fold_hosts(without)}."


def _as_suspect(watched: WatchedJob, rank: Rank) -> Suspect:
    port = next((cause.port for cause in watched.causes[rank]), None)
    gpu = rank.gpu["pci_address"] if rank.gpu else None
    return {"host": rank.host, "gpu": gpu, "port": port, "rank": rank.number, "pid": rank.pid}


def _rank_report(watched: WatchedJob, rank: Rank, is_suspect: bool) -> RankReport:
    state = watched.states[rank]

    def reading(key: str) -> float | None:
        return reading_of(rank.gpu, key) if rank.gpu else None

    return {
        **_as_suspect(watched, rank),
        "gpu_index": rank.gpu["index"] if rank.gpu else None,
        "state": "running" if state in ("slow", "stuck") and not is_suspect else state,
        "last_share": watched.lateness.shares.get(str(rank.key), 0),
        "is_suspect": is_suspect,
        "is_seen": rank.node is not None,
        "causes": [cause.words for cause in watched.causes[rank]],
        "sm_mhz": reading("sm_mhz"),
        "power_w": reading("power_w"),
        "temperature_c": reading("temperature_c"),
        "sm_percent": reading("sm_percent"),
    }


def diagnose_running_job(watched: WatchedJob) -> Diagnosis:
    cause, answer, suspects = _answer(watched)
    if watched.ranks and not watched.nccl:
        answer += " NCCL's status could not be read, so a late rank with sound hardware may not show."
    chosen = set(suspects)
    return {
        "job": watched.job["title"],
        "at": utc_at(watched.job["watch_at"]),
        "is_running": True,
        "cause": cause,
        "answer": answer,
        "evidence": list(_evidence(watched, suspects)),
        "not_seen": list(_not_seen(watched)),
        "suspects": [_as_suspect(watched, rank) for rank in suspects],
        "ranks": [_rank_report(watched, rank, rank in chosen) for rank in watched.ranks],
        "events": [],
    }
