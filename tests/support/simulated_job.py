"""A large job as its nodes would report it: a stand-in node's records, and NCCL's replies through the real tally."""

import copy
import functools
import gzip
import json
import random

from ansible_collections.fleetcheck.gpu.plugins.module_utils._hardware.nccl import status
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.catalog import PROBES
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.watch.nccl_tally import Tally
from ansible_collections.fleetcheck.gpu.plugins.module_utils._rules.judge import judge_record
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.fleet import judge_fleet
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._runs.run import Run
from tests.support import command, nccl_job
from tests.support.node import HERE, Node
from tests.support.rdma import add_nic
from tests.support.reports import unreachable
from tests.support.running_job import RunningJob
from tests.support.simulated import host_events, run_events, twin

GPUS, WATCH_S, SAMPLES = 8, 10, 30


@functools.cache
def real_replies():
    """NCCL 2.28.9's replies for benchmarks/training_job.py on an H100, by the job's fault."""
    return json.loads(gzip.decompress((HERE / "nccl-replies.json.gz").read_bytes()))


def watched_node(folder):
    """Return the facts of a healthy node of eight GPUs and one port, under a job."""
    node = Node(folder / "watched", GPUS, "switches")
    add_nic(node, node.gpu)
    for gpu in node.gpus:
        gpu.answer("GetClockInfo(1)", 1980)
        gpu.answer("GetCurrentClocksEventReasons", 0)
    with RunningJob(folder / "job", [node]):
        found = command.diagnose(node)
    return {"gpu_info": found["info"]} | {f"gpu_{name}": found["probes"][name] for name in ("watch", "health")}


def user_job(host_count, job_id="1234", **more):
    job = {"title": f"job {job_id}", "period": None, "slurm_ids": [job_id], "pods": None, "left_out": ""}
    return job | {"host_count": host_count, "asks_nccl": True, "watch_at": float(job_id)} | more


def host_of(rank):
    return f"node{rank // GPUS + 1:02}"


class SimulatedJob:
    """Each node is one tensor-parallel group. The nodes are split into `stages` of a pipeline."""

    def __init__(self, facts, nodes=64, stages=1):
        count = nodes * GPUS
        self.ranks = [nccl_job.Rank(f"10.0.0.{n // GPUS + 1}", 1000 + n % GPUS, n % GPUS) for n in range(count)]
        self.tensor = [list(range(first, first + GPUS)) for first in range(0, count, GPUS)]
        per_stage = count // stages
        self.data = [
            list(range(first + place, first + per_stage, GPUS))
            for first in range(0, count, per_stage)
            for place in range(GPUS)
        ]
        self.across_stages = [list(range(first, count, per_stage)) for first in range(per_stage) if stages > 1]
        self.communicators = [list(range(count)), *self.tensor, *self.data, *self.across_stages]
        self.hosts = {host_of(rank): twin(facts, host_of(rank)) for rank in range(0, count, GPUS)}
        self.silent_hosts = []
        for number, rank in enumerate(self.ranks):
            self.node(number)["addresses"] = [rank.address]
            self.gpu(number)["processes"][0]["pid"] = rank.pid
            self.process(number).update(pid=rank.pid, own_pid=rank.pid, rank=number, addresses=None)
            self.process(number).update(belongs_to_job=True, waiting_for_cpu=0, waiting_for_storage=0)
            self.node(number)["nccl"] = None
            self.hosts[host_of(number)]["gpu_watch"]["parameters"]["duration_s"] = WATCH_S

    def node(self, rank):
        return self.hosts[host_of(rank)]["gpu_watch"]["node"]

    def gpu(self, rank, probe="watch"):
        return self.hosts[host_of(rank)][f"gpu_{probe}"]["gpus"][rank % GPUS]

    def process(self, rank):
        return self.node(rank)["processes"][rank % GPUS]

    def port(self, rank):
        return self.hosts[host_of(rank)]["gpu_watch"]["ports"][0]

    def end_process(self, rank):
        self.node(rank)["processes"].remove(self.process(rank))
        self.gpu(rank)["processes"] = []

    def ask_nccl(self, behind=lambda _members, _rank, _chance: 0, moves=True, silent=(), has_json=True):
        """`behind` says how far a rank is behind in a communicator. `chance` is random, and the same in one sample."""
        tally, chances = Tally(), random.Random(1)

        def replies(sample, chance):
            def count_of(place, rank):
                return 1000 + 10 * sample * moves - behind(self.communicators[place], rank, chance)

            return self.ranks, self.communicators, count_of, silent

        for sample in range(SAMPLES):
            reply = status.parse_status(nccl_job.status_text(*replies(sample, chances.random())))
            tally.add(reply, reply, sample * WATCH_S / SAMPLES)
        lists = [status.parse_communicators(nccl_job.status_json(*replies(sample, 1))) for sample in (0, SAMPLES)]
        self.node(0)["nccl"] = tally.result(*(lists if has_json else (None, None)))
        return self

    def late(self, rank, share=0.8):
        """Return a `behind` in which one rank is late, and so makes its tensor-parallel group late elsewhere."""
        group = self.tensor[rank // GPUS]

        def behind(members, other, chance):
            is_late = other == rank if members is group else other in group and members in self.data
            return int(is_late and chance < share)

        return behind

    def facts(self):
        def judged(fact):
            return judge_record(PROBES[fact["probe"]], fact, {}, {}) if "probe" in fact else fact

        return {name: {key: judged(fact) for key, fact in facts.items()} for name, facts in self.hosts.items()}

    def run(self):
        header, end = run_events({})
        run, job = Run().apply([header, end]), user_job(len(self.hosts))
        for name, facts in self.facts().items():
            events = host_events(name, facts, level="passive", user_job=copy.copy(job))
            run.apply([events[0], unreachable(name)] if name in self.silent_hosts else events)
        return run

    def diagnosis(self):
        return judge_fleet(self.run()).diagnosis
