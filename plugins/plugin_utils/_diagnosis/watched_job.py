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
from .rank_causes import LikeGpus, causes_of, reading_of
from .ranks import Node, Rank, join_ranks
from .waiting import FEWEST_SAMPLES, lateness_of

_STOPPED_SHARE = 0.5
_IDLE_MEMORY_PERCENT = 1  # A GPU that waits in a collective keeps some SMs busy, but moves no data.
_MOST_SLOW_RANKS = 8  # More slow ranks than this, on several nodes, are more likely a stage of a pipeline.
# The states that hold a job up, in groups. The ranks of one group explain why others are in a later group.
_STATE_GROUPS: tuple[tuple[RankState, ...], ...] = (("dead", "stopped", "silent"), ("failed",), ("stuck", "slow"))


class WatchedJob:
    def __init__(
        self, job: UserJob, hosts: list[Host], records: Mapping[str, Record], verdicts: Mapping[str, Verdict]
    ) -> None:
        self.job, self.verdicts, self.hosts = job, verdicts, {host.name: host for host in hosts}
        self.nodes = [Node(name, record) for name, record in records.items()]
        self.silent_hosts = [host for host in hosts if host.name not in records]
        self.watched_s = min((record["parameters"]["duration_s"] for record in records.values()), default=0)
        self.nccl = [node.entry["nccl"] for node in self.nodes if node.entry["nccl"]]  # one for each node that asked
        # A node that is cut off finds all the others silent, so believe the node that misses the fewest ranks.
        self.silent_ranks = set(min((watch["silent"] for watch in self.nccl if watch["silent"]), key=len, default=()))
        self.troubles = {key: words for watch in self.nccl for key, words in watch["troubles"].items()}
        self.lateness = lateness_of(self.nccl, self.watched_s)
        self.ranks = join_ranks(self.nodes, self.nccl, [host.name for host in self.silent_hosts])
        self.ranks.sort(key=lambda rank: (rank.number is None, rank.number, natural_order(rank.place)))
        self.like_gpus = LikeGpus(self.ranks)
        self.states = {rank: self._state_of(rank) for rank in self.ranks}
        self.causes = {rank: causes_of(rank, self.like_gpus, verdicts, self.is_late(rank)) for rank in self.ranks}
        self.awaited = self._awaited_ranks()

    def is_late(self, rank: Rank) -> bool:
        """Whether the rank is often last, even if only because it waits for another."""
        return rank.key in self.lateness.late

    def _state_of(self, rank: Rank) -> RankState:
        if rank.process and rank.process["stopped"] >= _STOPPED_SHARE:
            return "stopped"
        if rank.process and rank.process["has_ended"]:
            return "dead"
        if rank.key in self.silent_ranks:
            return "dead" if rank.has_ended else "silent"
        if rank.key in self.troubles:
            return "failed"
        if rank.key in self.lateness.awaited:
            return "stuck" if rank.key in self.lateness.stuck_s else "slow"
        return "running"

    def _awaited_ranks(self) -> list[Rank]:
        """Return the ranks that the job is seen to wait for. If some of them have a cause, return only those."""
        groups = ([rank for rank in self.ranks if self.states[rank] in states] for states in _STATE_GROUPS)
        ranks = next(filter(None, groups), [])
        are_many = len(ranks) > _MOST_SLOW_RANKS and len({rank.host for rank in ranks}) > 1
        if ranks and not (are_many and self.states[ranks[0]] == "slow"):
            return self.with_the_likeliest_cause(ranks) or ranks
        # Lateness that looks like the job's design still counts for a rank that has a reason to be slow.
        return self.with_the_likeliest_cause(list(filter(self.is_late, self.ranks)))

    def with_the_likeliest_cause(self, ranks: list[Rank]) -> list[Rank]:
        """Return those of the ranks that have one cause in common: one in the hardware first, and then the rarest."""
        firsts = {rank: self.causes[rank][0] for rank in ranks if self.causes[rank]}
        counts = Counter(cause.kind for cause in firsts.values())
        likeliest = min(firsts.values(), key=lambda each: (each.family != "hardware", counts[each.kind]), default=None)
        return [rank for rank, cause in firsts.items() if likeliest and cause.kind == likeliest.kind]

    def probable_ranks(self) -> list[Rank]:
        """Return the ranks that probably hold up a job in which no rank is seen to be late."""
        delayed = {rank for rank in self.ranks if self.causes[rank] and self.causes[rank][0].delays_the_host}
        if self.lateness.samples >= FEWEST_SAMPLES and 2 * len(delayed) < len(self.ranks):
            # NCCL would have shown a few ranks that launch late. It shows nothing if most of them do.
            return self.with_the_likeliest_cause([rank for rank in self.ranks if rank not in delayed])
        return self.with_the_likeliest_cause(self.ranks)

    def stands_still(self) -> bool:
        """Whether the job is seen to do nothing. NCCL misses what CUDA graphs launch, so the GPUs count too."""
        progress = {watch["has_progressed"] for watch in self.nccl}
        if True in progress or not self.nccl:
            return False
        uses = [reading_of(rank.gpu, "memory_percent") for rank in self.ranks if rank.gpu]
        if known := [use for use in uses if use is not None]:
            return max(known) < _IDLE_MEMORY_PERCENT
        return False in progress

    def late_gpu_findings(self) -> dict[str, list[Finding]]:
        """Return, by host, a finding for the GPU that the job waits for, if nothing but it or its rank is the cause."""
        if len(self.awaited) != 1:
            return {}
        (rank,) = self.awaited
        is_explained = any(cause.family == "contention" or cause.port for cause in self.causes[rank])
        # Rank 0 often logs and saves for the whole job, and a scheduler puts it on the same few GPUs.
        has_extra_work = rank.number == 0 and not self.causes[rank]
        if self.states[rank] not in ("slow", "stuck", "running") or is_explained or has_extra_work:
            return {}
        if not (rank.host and rank.gpu and rank.process):
            return {}
        is_named_by_its_hosts = self.job["slurm_ids"] is None and self.job["pods"] is None
        job_id = f"process {rank.pid} from {rank.process['started']}" if is_named_by_its_hosts else self.job["title"]
        message = f"{capitalised(self.job['title'])} waited for this GPU."
        return {rank.host: [LATE.skip(message, measured=job_id, subject=gpu_subject(rank.gpu["pci_address"]))]}
