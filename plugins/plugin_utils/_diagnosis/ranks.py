"""Joins NCCL's ranks with the processes and GPUs that the job's nodes reported.

NCCL knows a rank by an IP address, a pid and a GPU's index, all as the job sees them. In a container each of the three
may differ from what the host sees.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import cast

from ...module_utils._core.record import Record
from ...module_utils._core.telemetry import GpuProcess
from ...module_utils._hardware.nccl.status import parse_rank_key
from ...module_utils._probes.watch.record import JobProcess, NcclWatch, WatchedGpu, WatchedNode, WatchedPort

# These programs may be on a job's GPU without taking its time.
_SERVICES = ("nvidia-cuda-mps", "nv-hostengine", "dcgm-exporter")


class Node:
    """What one node saw of the job."""

    def __init__(self, name: str, record: Record) -> None:
        self.name, self.record = name, record
        self.entry = cast(WatchedNode, record["node"])
        self.gpus = cast("list[WatchedGpu]", record["gpus"])
        self.ports = cast("list[WatchedPort]", record.get("ports", []))
        self.processes = {process["pid"]: process for process in self.entry["processes"] or ()}

    @cached_property
    def job_processes(self) -> list[JobProcess]:
        return [process for process in self.processes.values() if process["belongs_to_job"] is not False]

    @cached_property
    def addresses(self) -> set[str]:
        return set(self.entry["addresses"] or ()).union(*(process["addresses"] or () for process in self.job_processes))

    def gpus_of(self, pid: int) -> list[WatchedGpu]:
        """Return a process's GPUs, by how much memory it has on each. A rank often has a stray context on GPU 0."""
        used = [
            (on["memory_bytes"] or 0, gpu) for gpu in self.gpus for on in gpu["processes"] or () if on["pid"] == pid
        ]
        return [gpu for _bytes, gpu in sorted(used, key=lambda pair: -pair[0])]


@dataclass(eq=False)
class Rank:
    key: str | None  # NCCL's name for the rank, if NCCL has named it
    host: str | None
    node: Node | None = None  # None if the host gave no record
    gpu: WatchedGpu | None = None
    process: JobProcess | None = None
    number: int | None = None
    other_users: list[GpuProcess] = field(default_factory=list)  # the processes on its GPU that are not the job's

    @property
    def pid(self) -> int | None:
        if self.process:
            return self.process["pid"]
        return parse_rank_key(self.key)[1] if self.key else None

    @property
    def has_ended(self) -> bool:
        """Whether the rank's process is known to be gone. The driver lists no process on a GPU that it has lost."""
        if self.process:
            return self.process["has_ended"]
        saw_the_processes = self.node and self.node.entry["processes"] is not None
        return bool(saw_the_processes and not (self.gpu and self.gpu["problem"]))

    @property
    def place(self) -> str:
        if not self.host:
            address, _pid, index = parse_rank_key(str(self.key))
            return f"the node at {address}, the job's GPU {index}"
        if not self.gpu:
            return self.host
        return f"{self.host} GPU {self.gpu['pci_address'] if self.gpu['index'] is None else self.gpu['index']}"

    @property
    def name(self) -> str:
        return f"the rank on {self.place}" if self.number is None else f"rank {self.number}, on {self.place}"


def _named_ranks(watches: Iterable[NcclWatch]) -> list[str]:
    keys: dict[str, None] = {}
    for watch in watches:
        keys |= dict.fromkeys([*(watch["all_ranks"] or ()), *watch["silent"], *watch["troubles"]])
        keys |= dict.fromkeys(key for communicator in watch["communicators"] for key in communicator["members"])
    return list(keys)


def _live_ranks(nodes: list[Node], keys: list[str]) -> list[Rank]:
    """Return the ranks that NCCL names, and whose process a node has seen."""
    by_pid: dict[tuple[str | None, int], list[tuple[Node, JobProcess]]] = defaultdict(list)
    for node in nodes:
        for process in node.job_processes:
            # In containers many ranks have the same pid, so their addresses are part of the key too.
            for own_address in process["addresses"] or (None,):
                by_pid[own_address, process["own_pid"]].append((node, process))
    keys_by_process = defaultdict(list)
    for key in sorted(keys, key=parse_rank_key):
        keys_by_process[parse_rank_key(key)[:2]].append(key)
    ranks = []
    for (address, pid), own_keys in keys_by_process.items():
        on_the_hosts_network = (found for found in by_pid[None, pid] if address in found[0].addresses)
        if not (found := next(iter(by_pid[address, pid] or on_the_hosts_network), None)):
            continue
        node, process = found
        gpus = _main_gpus(node, process)
        for place, key in enumerate(own_keys):
            # A process that drives several GPUs numbers them in the host's order, but may not see the host's others.
            by_index = next((gpu for gpu in gpus if gpu["index"] == parse_rank_key(key)[2]), None)
            gpu = gpus[place] if len(gpus) == len(own_keys) else by_index
            ranks.append(Rank(key, node.name, node, gpu, process))
    return ranks


def _main_gpus(node: Node, process: JobProcess) -> list[WatchedGpu]:
    """Return the GPUs that a process works on, in the host's order: its fullest, and any that it has to itself."""
    gpus = node.gpus_of(process["pid"])
    of_the_job = {other["pid"] for other in node.job_processes}
    alone_on = [gpu for gpu in gpus[1:] if sum(on["pid"] in of_the_job for on in gpu["processes"] or ()) == 1]
    return sorted([*gpus[:1], *alone_on], key=lambda gpu: gpu["index"] or 0)


def _unnamed_ranks(node: Node, named: list[Rank]) -> Iterable[Rank]:
    """Yield a rank for each further GPU that the job uses: the job's process with the most memory on it."""
    taken = [rank.gpu for rank in named]
    for gpu in node.gpus:
        largest_first = sorted(gpu["processes"] or (), key=lambda on: -(on["memory_bytes"] or 0))
        processes = (node.processes.get(on["pid"]) for on in largest_first)
        ours = (each for each in processes if each and each["belongs_to_job"] is not False)
        process = next((each for each in ours if gpu in _main_gpus(node, each)), None)
        if process and gpu not in taken:
            yield Rank(None, node.name, node, gpu, process)


class _UnseenRanks:
    """Places the ranks that NCCL names, but whose process no node saw: it is gone, or its GPU or node is."""

    def __init__(self, nodes: list[Node], seen: list[Rank], silent_hosts: list[str]) -> None:
        self._silent_hosts, self._seen = silent_hosts, _by_host(seen)
        self._nodes_at = defaultdict(list)
        for node in nodes:
            for address in node.addresses:
                self._nodes_at[address].append(node)
        self._indexes_agree = {
            parse_rank_key(each.key)[2] == each.gpu["index"] for each in seen if each.key and each.gpu
        }

    def _node_at(self, address: str) -> Node | None:
        """Nodes can share an address, as on a loopback. The rank is then on the one that is short of a rank."""
        fewest = min((len(self._seen[node.name]) for node in self._nodes_at[address]), default=0)
        candidates = [node for node in self._nodes_at[address] if len(self._seen[node.name]) == fewest]
        return candidates[0] if len(candidates) == 1 else None

    def _gpu_of(self, key: str, node: Node, unseen_count: int) -> WatchedGpu | None:
        taken = [rank.gpu for rank in self._seen[node.name]]
        free = [gpu for gpu in node.gpus if gpu not in taken]
        if len(free) == 1:
            return free[0]
        # A job that is given some of a node's GPUs numbers them from 0. Its indexes are the host's if they are for its
        # other ranks. With no such rank to go by, they are if the job had every GPU of the node.
        if self._indexes_agree == {True} or (not self._indexes_agree and len(free) == unseen_count):
            return next((gpu for gpu in free if gpu["index"] == parse_rank_key(key)[2]), None)
        return None

    def place(self, keys: list[str]) -> Iterator[Rank]:
        by_address = defaultdict(list)
        for key in keys:
            by_address[parse_rank_key(key)[0]].append(key)
        unknown = [address for address in by_address if not self._nodes_at[address]]
        for address, own_keys in by_address.items():
            if node := self._node_at(address):
                yield from (Rank(key, node.name, node, self._gpu_of(key, node, len(own_keys))) for key in own_keys)
            else:  # If one host is silent and one address is unknown, they are the same node.
                host = self._silent_hosts[0] if len(self._silent_hosts) == 1 and unknown == [address] else None
                yield from (Rank(key, host) for key in own_keys)


def _by_host(ranks: list[Rank]) -> defaultdict[str | None, list[Rank]]:
    by_host = defaultdict(list)
    for rank in ranks:
        by_host[rank.host].append(rank)
    return by_host


def _is_another_user(node: Node, on_the_gpu: GpuProcess, rank_pids: set[int | None]) -> bool:
    if on_the_gpu["pid"] in rank_pids or (on_the_gpu["name"] or "").startswith(_SERVICES):
        return False
    process = node.processes.get(on_the_gpu["pid"])
    if process and process["belongs_to_job"] is not None:
        return not process["belongs_to_job"]
    parents_of_ranks = {each["parent"] for each in node.job_processes if each["pid"] in rank_pids}
    return not (on_the_gpu["pid"] in parents_of_ranks or (process and process["parent"] in rank_pids))


def _note_other_users(ranks: list[Rank]) -> None:
    pids_by_gpu: dict[str | None, set[int | None]] = defaultdict(set)  # Host names that share a GPU share their pids.
    pids_by_host: dict[str | None, set[int | None]] = defaultdict(set)
    for rank in ranks:
        pids_by_host[rank.host].add(rank.pid)
        pids_by_gpu[rank.gpu["uuid"] if rank.gpu else None].add(rank.pid)
    for rank in ranks:
        if rank.node and rank.gpu and not rank.gpu["mig_enabled"]:  # Under MIG, each job has an instance to itself.
            ours = pids_by_host[rank.host] | pids_by_gpu[rank.gpu["uuid"]]
            rank.other_users = [on for on in rank.gpu["processes"] or () if _is_another_user(rank.node, on, ours)]


def _number(ranks: list[Rank], watches: list[NcclWatch]) -> None:
    """Number the ranks as NCCL does. A job with no communicator of all its ranks has only its launcher's numbers."""
    from_nccl = {key: number for watch in watches for key, number in watch["numbers"].items()}
    from_launcher = Counter(rank.process["rank"] for rank in ranks if rank.process)
    for rank in ranks:
        rank.number = from_nccl.get(rank.key or "")
        if rank.number is None and rank.process and from_launcher[rank.process["rank"]] == 1:
            rank.number = rank.process["rank"]


def join_ranks(nodes: list[Node], watches: list[NcclWatch], silent_hosts: list[str]) -> list[Rank]:
    keys = _named_ranks(watches)
    ranks = _live_ranks(nodes, keys)
    named, found = _by_host(ranks), {rank.key for rank in ranks}
    ranks += [rank for node in nodes for rank in _unnamed_ranks(node, named[node.name])]
    ranks += _UnseenRanks(nodes, ranks, silent_hosts).place([key for key in keys if key not in found])
    _note_other_users(ranks)
    _number(ranks, watches)
    return ranks
