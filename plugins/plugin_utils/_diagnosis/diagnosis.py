"""A diagnosis: the answer to "what holds up this job?" or "what broke it?", as report.json has it under `job`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Literal, TypedDict

from ...module_utils._core.finding import BEFORE_OUTPUT, Finding, affects_verdict
from ...module_utils._core.subject import Subject, kind_noun
from .._runs.run import Host, Verdict
from .._settings.hostlists import fold_hosts
from .._settings.job import UserJob

# hardware     A GPU, a link or a host is at fault.
# contention   Another process on the GPU, a lack of CPU, or storage slows a rank.
# late_rank    A rank is late, stuck, stopped or dead, and its hardware shows no fault.
# application  The job itself is at fault: it had an error of its own, or its ranks wait for each other.
# nothing      Nothing stands out.
# unknown      Too little could be seen.
Cause = Literal["hardware", "contention", "late_rank", "application", "nothing", "unknown"]
RankState = Literal["running", "slow", "stuck", "stopped", "dead", "silent", "failed"]
EventRole = Literal["first", "followed", "application", "other"]


class Suspect(TypedDict):
    host: str | None  # None if the rank is on a node that the run did not see
    gpu: str | None  # its PCI address
    port: str | None
    rank: int | None
    pid: int | None


class RankReport(Suspect):
    gpu_index: int | None
    state: RankState
    last_share: float  # of NCCL's replies in which the rank was the last of a communicator
    is_suspect: bool
    is_seen: bool  # False if nothing came from its node
    causes: list[str]
    sm_mhz: float | None
    power_w: float | None
    temperature_c: float | None
    sm_percent: float | None


class TimelineEvent(TypedDict):
    at: str
    host: str
    where: str  # such as "node05 GPU 5"
    text: str
    role: EventRole


class Diagnosis(TypedDict):
    job: str
    at: str  # when the job was looked at
    is_running: bool
    cause: Cause
    answer: str
    evidence: list[str]
    not_seen: list[str]  # what the answer could not take into account
    suspects: list[Suspect]
    ranks: list[RankReport]  # of a job that runs
    events: list[TimelineEvent]  # of a job that has ended, in order


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def place_of(host: Host, subject: Subject) -> str:
    """Name a part with its host, such as "node05 GPU 5" or "node05 port mlx5_3/1"."""
    if not subject["id"]:
        return host.name
    gpus = host.info["gpus"] if host.info else []
    index = next((gpu["index"] for gpu in gpus if gpu["pci_address"] == subject["id"]), None)
    return f"{host.name} {kind_noun(subject['kind'])} {subject['id'] if index is None else index}"


def first_few(lines: Iterable[str], most: int = 8) -> list[str]:
    unique = list(dict.fromkeys(lines))
    return unique if len(unique) <= most else [*unique[:most], f"There are {len(unique) - most:,} more like these."]


def failures_and_warnings(verdict: Verdict) -> list[Finding]:
    """Return a host's failures and warnings that are not waived."""
    return [found for found in verdict["findings"] if affects_verdict(found) and found["status"] in ("fail", "warn")]


def finding_in_words(finding: Finding) -> str:
    """A site check's output may hold a secret, and the answer is shown to the job's owner, so it is left out."""
    return f"{finding['check']}: {finding['message'].partition(BEFORE_OUTPUT)[0].rstrip('.')}"


def by_reason(reasons: Mapping[str, str], sentence: str) -> list[str]:
    """Return one line for each reason that any host has. `sentence` has the fields {hosts} and {reason}."""
    hosts: dict[str, list[str]] = {}
    for host, reason in reasons.items():
        hosts.setdefault(reason, []).append(host)
    return first_few(sentence.format(hosts=fold_hosts(names), reason=reason) for reason, names in hosts.items())


def unseen_nodes(job: UserJob, silent: Iterable[Host]) -> list[str]:
    """Say which of the job's nodes gave nothing, and why."""
    reasons = {host.name: host.problems[0]["check"] if host.problems else "no result" for host in silent}
    lines = by_reason(reasons, "Nothing came from {hosts} ({reason}).")
    if job["left_out"]:
        lines.append(f"The job also has {job['left_out']}, which this run does not include.")
    return lines
