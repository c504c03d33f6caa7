"""Puts together what a running job's nodes saw: its ranks, the state of each, and which of them the job waits for."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from ...module_utils._core.finding import Finding
from ...module_utils._core.record import Record
from ...module_utils._core.subject import gpu_subject
from ...module_utils._rules.controller_checks import LATE
from .._runs.run import Host, Verdict
from .._settings.hostlists import natural_order
from .._settings.job import UserJob
from .diagnosis import RankState, capitalised
from .ranks import Node, Rank, join_ranks
from .slowdowns import LikeGpus, slowdowns_of
from .waiting import lateness_of

_STOPPED_SHARE = 0.5
_MOST_SLOW_HOSTS = 2  # If ranks on more nodes than this are slow, the job's design is the likelier cause.
# A rank in an earlier one of these states explains why other ranks are in a later one.
_STATES_BY_WEIGHT: tuple[tuple[RankState, ...], ...] = (("dead", "stopped", "silent"), ("failed",), ("stuck", "slow"))


class WatchedJob:
    def __init__(
        self, job: UserJob, hosts: list[Host], records: Mapping[str, Record], verdicts: Mapping[str, Verdict]
    ) -> None:
        self.job, self.verdicts = job, verdicts
        self.nodes = [Node(name, record) for name, record in records.items()]
        self.silent_hosts = [host for host in hosts if host.name not in records]
        self.watched_s = min((record["parameters"]["duration_s"] for record in records.values()), default=0)
        self.nccl = [node.entry["nccl"] for node in self.nodes if node.entry["nccl"]]  # one for each node that asked
        self.silent_ranks = {key for view in self.nccl for key in view["silent"]}
        self.troubles = {key: words for view in self.nccl for key, words in view["troubles"].items()}
        self.lateness = lateness_of(self.nccl, self.watched_s)
        self.ranks = join_ranks(self.nodes, self.nccl, [host.name for host in self.silent_hosts])
        self.ranks.sort(key=lambda rank: (rank.number is None, rank.number, natural_order(rank.place)))
        self.like_gpus = LikeGpus(self.ranks)
        self.states = {rank: self._state_of(rank) for rank in self.ranks}
        self.slowdowns = {rank: slowdowns_of(rank, self.like_gpus, verdicts, self.is_late(rank)) for rank in self.ranks}
        self.awaited = self._awaited_ranks()

    def is_late(self, rank: Rank) -> bool:
        """Whether the rank is often last, even if only because it waits for another."""
        return rank.key in self.lateness.late

    def _state_of(self, rank: Rank) -> RankState:
        if rank.process and rank.process["stopped"] >= _STOPPED_SHARE:
            return "stopped"
        if rank.key in self.silent_ranks:
            return "dead" if rank.has_ended else "silent"
        if rank.key in self.troubles:
            return "failed"
        if rank.key in self.lateness.awaited:
            return "stuck" if rank.key in self.lateness.stuck_s else "slow"
        return "running"

    def _awaited_ranks(self) -> list[Rank]:
        """Return the ranks that the job is seen to wait for. If some of them have a slowdown, return only those."""
        groups = ([rank for rank in self.ranks if self.states[rank] in states] for states in _STATES_BY_WEIGHT)
        ranks = next(filter(None, groups), [])
        are_slow = all(self.states[rank] == "slow" for rank in ranks)
        if are_slow and len({rank.host or rank.place for rank in ranks}) > _MOST_SLOW_HOSTS:
            ranks = []
        # Lateness that looks like the job's design still counts for a rank that has a reason to be slow.
        return self.with_the_likeliest_slowdown(ranks or list(filter(self.is_late, self.ranks))) or ranks

    def with_the_likeliest_slowdown(self, ranks: list[Rank]) -> list[Rank]:
        """Return those of the ranks that have one trouble in common: one of the hardware first, and then the rarest."""
        firsts = {rank: self.slowdowns[rank][0] for rank in ranks if self.slowdowns[rank]}
        counts = Counter(slowdown.kind for slowdown in firsts.values())
        likeliest = min(firsts.values(), key=lambda each: (each.cause != "hardware", counts[each.kind]), default=None)
        return [rank for rank, slowdown in firsts.items() if likeliest and slowdown.kind == likeliest.kind]

    def late_gpu_findings(self) -> dict[str, list[Finding]]:
        """Return, by host, a finding for the GPU that the job waits for, if nothing but it or its rank is the cause."""
        if len(self.awaited) != 1:
            return {}
        (rank,) = self.awaited
        causes = {slowdown.cause for slowdown in self.slowdowns[rank]}
        # Rank 0 often logs and saves for the whole job, and a scheduler puts it on the same few GPUs.
        has_extra_work = rank.number == 0 and not causes
        if self.states[rank] not in ("slow", "stuck", "running") or "contention" in causes or has_extra_work:
            return {}
        if not (rank.host and rank.gpu and rank.process):
            return {}
        job_id = (self.job["slurm_ids"] or [f"process {rank.pid} from {rank.process['started']}"])[0]
        message = f"{capitalised(self.job['title'])} waited for this GPU."
        return {rank.host: [LATE.skip(message, measured=job_id, subject=gpu_subject(rank.gpu["pci_address"]))]}
