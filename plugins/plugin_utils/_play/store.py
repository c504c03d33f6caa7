"""The store: the values that a play's steps (its action plugin tasks) and the callback plugin pass to each other.

Ansible runs each task of each host in a fork, so the values are files in Ansible's private temporary folder, which it
removes at exit. Ansible variables would not do: they are copied for every task, and an inventory, a fact cache or -e
could forge them.
"""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import os
import pickle
import secrets
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, Literal, NamedTuple, TypeVar, cast

from ansible import constants

from ...module_utils._core.cache import is_private
from ...module_utils._core.event_order import Moment
from ...module_utils._core.record import Record
from ...module_utils._core.untyped import Json
from ...module_utils._runner.job.plan import JobPlan
from ...module_utils._runner.journal import JournalUpdate
from .._gate.decision import GatedHost, SchedulerReading
from .._gate.prior import ListedNode, Prior
from .._gate.reconcile import SchedulerOutcome
from .._gate.settings import Cluster, GateSettings
from .._gate.turns import Candidate
from .._repair.held_nodes import KnownHost
from .._repair.node_repair import NodeRepair
from .._report.evidence_archive import SavedEvidence
from .._rounds.protocol import NodeAssignment, Pairing, RoundJobResult
from .._runs.folder import new_run_id
from .._runs.past import Past
from .._runs.run import GateResult, Host, Turn, Verdict
from .._settings.evidence import EvidenceSettings
from .._settings.job import Pods, SlurmJob, UserJob
from .._settings.policy import Waiver
from .._store.settings import HistorySettings

T = TypeVar("T")
# This environment variable gives the store's folder to the playbooks that clean up after a stopped run.
SHARED_FOLDER = "FLEETCHECK_GPU_STORE"


def folder() -> Path:
    if (shared := os.environ.get(SHARED_FOLDER)) and is_private(shared):
        return Path(shared)
    return Path(constants.DEFAULT_LOCAL_TMP, "fleetcheck")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


def new_id() -> str:
    return secrets.token_hex(8)


def probe_key(validation: str, probe: str) -> str:
    return f"{validation} {probe}"


def process_id() -> str:
    """Return an id for this ansible-playbook process. Its scheduler reservation and its probe jobs carry that id.

    It is derived from the store's folder, to which Ansible gives a random name.
    """
    return _digest(str(folder()))[:16]


@contextlib.contextmanager
def locked(name: str) -> Iterator[None]:
    """Hold the named lock, so that only one of Ansible's forks runs the block at a time."""
    folder().mkdir(mode=0o700, exist_ok=True)
    with (folder() / f"{name}.lock").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


@dataclass(frozen=True)
class StoreItem(Generic[T]):
    """One kind of stored value. `key` is a host name or an id, and is left out if the run has only one such value."""

    name: str

    def _path(self, key: str) -> Path:
        return folder() / self.name / _digest(key)

    def write(self, value: T, key: str = "") -> None:
        path = self._path(key)
        folder().mkdir(mode=0o700, exist_ok=True)
        path.parent.mkdir(exist_ok=True)
        # Replace the file in one move, because under the free strategy another fork may be reading it.
        draft = folder() / f"draft-{os.getpid()}"
        draft.write_bytes(pickle.dumps(value))
        draft.replace(path)

    def read(self, key: str = "") -> T | None:
        try:
            return cast(T, pickle.loads(self._path(key).read_bytes()))
        except FileNotFoundError:
            return None

    def require(self, key: str = "") -> T:
        """Return a value that an earlier step must have written. Raises LookupError if it is missing."""
        if (value := self.read(key)) is None:
            raise LookupError(f"No step has stored the {self.name} of '{key}'.")
        return value

    def read_all(self) -> list[T]:
        """Return the values of all keys, in no particular order."""
        values = []
        for path in (folder() / self.name).glob("*"):
            with contextlib.suppress(FileNotFoundError):  # Another fork may remove it meanwhile.
                values.append(pickle.loads(path.read_bytes()))
        return values

    def exists(self, key: str = "") -> bool:
        return self._path(key).exists()

    def remove(self, key: str = "") -> None:
        self._path(key).unlink(missing_ok=True)

    def remove_all(self) -> None:
        shutil.rmtree(folder() / self.name, ignore_errors=True)


@dataclass(frozen=True)
class RunFacts:
    """What the steps need to know of the run. The callback writes this before Ansible forks for the first plan step."""

    id: str = field(default_factory=new_run_id)  # the name of the run's folder, if it has one
    callback_on: bool = False
    folder: Path | None = None  # the run's folder; None unless the callback is saving the run
    history: HistorySettings | None = None  # None unless the callback is saving the run
    cannot_record: str | None = None  # the error that keeps the callback from saving the run
    # Whether gpu_notify is set for the first host, from which the callback reads the run's settings.
    has_notify: bool = False
    # The history's sequence number (a count of its updates) when the latest play began its tests.
    began: Moment = field(default_factory=dict)


class Planned(NamedTuple):
    host: str
    plan: Json  # as plain JSON, with any secrets still in it
    before_the_load: SchedulerReading | None  # what the scheduler said of the node before this validation


class RunningJob(NamedTuple):
    host: str
    validation: str
    id: str


class JobOutcome(NamedTuple):
    events: list[Json]
    sets_up: bool  # The node's Python environment was built, or in check mode would have been.


class Progress(NamedTuple):
    host: str
    state: Literal["waiting", "running", "done"]
    ends_at: float = 0  # when a running job should end


class Way(NamedTuple):
    host: str
    why_ansible: str | None  # why the host goes Ansible's way; None if ClusterShell serves it


class Judged(NamedTuple):
    verdict: Verdict
    peers: dict[str, int]  # how many like parts or nodes each comparison of this host had
    # The number of the host's events that were judged. Under the free strategy more may arrive later.
    event_count: int


@dataclass
class RoundsProgress:
    """How far one probe's rounds between nodes have got."""

    probe: str
    validations: dict[str, str]  # by host, including the hosts that take no part in the rounds
    participants: list[str]  # the hosts that were fit when the rounds began
    launch_s_per_host: float  # how long Ansible takes to start one more host's job
    stage: int = 0
    pairings: list[Pairing] = field(default_factory=list)  # of all stages so far


class RoundAssignment(NamedTuple):
    probe: str
    work: NodeAssignment
    shared_validation: str  # the validation id under which a cancellation of these rounds is stored


class RoundJob(NamedTuple):
    assignment: RoundAssignment
    plan: JobPlan
    job: Json  # the result of starting the job


class Gated(NamedTuple):
    result: GateResult
    changed: bool  # The scheduler was changed, or in check mode would be.


class CommandRelease(NamedTuple):
    code_folder: str
    role_defaults: Json


class Installed(NamedTuple):
    host: str
    hooks: str | None  # the folder of Slurm's hooks
    left_out: list[str]  # the variables given with -e, which are not saved in the node's settings
    registered: bool  # The path of fleetcheck-gpu was saved on the node, where later runs look for it.


CommandState = Literal["stale", "another_users", "refreshed", "failed"]


class CommandNews(NamedTuple):
    """What a run has to tell the user about the command fleetcheck-gpu on one host."""

    host: str
    state: CommandState
    cause: str  # only for the state "failed"


class RepairLock(NamedTuple):
    """Lets one repair run at a time. A step names the file, and the callback locks it, as only it outlives a task."""

    path: Path
    state: Literal["wanted", "held", "taken_by_another_run"]
    error: str | None = None


class HeldNodeListing(NamedTuple):
    """What one scheduler said when a repair began."""

    free_slots: int  # how many nodes may be repaired at once
    idle: list[str]  # the held hosts that have no job
    left_alone: dict[str, str]  # by host: why
    gate_boot: str | None = None  # the boot id of the host that runs the scheduler's commands
    trouble: str | None = None


class JobLookup(NamedTuple):
    job: SlurmJob | Pods
    cluster: Cluster
    hosts_by_node: dict[str, str]


RUN: StoreItem[RunFacts] = StoreItem("run")
# The events `baseline` and `peers`. The step that judges puts them here for the callback to save.
FLEET_EVENTS: StoreItem[list[Json]] = StoreItem("fleet-events")
# The earlier validations of hosts that were validated again in this run, keyed by a running number.
REPLACED: StoreItem[Host] = StoreItem("replaced")
CODE: StoreItem[str] = StoreItem("code")  # packed code for the nodes, keyed by its purpose

# Keyed by host. An entry exists from just before the host's job is started until the job is known to have ended.
RUNNING: StoreItem[RunningJob] = StoreItem("running")
PROGRESS: StoreItem[Progress] = StoreItem("progress")
UNFIT_SO_FAR: StoreItem[bool] = StoreItem("unfit-so-far")  # by its own results, before the fleet is judged

# For the steps that serve all hosts in one task. All but the list are keyed by host.
WAY: StoreItem[Way] = StoreItem("way")
HOST_RESULT: StoreItem[Json] = StoreItem("host-result")
HOSTS_WITH_A_RESULT: StoreItem[list[str]] = StoreItem("hosts-with-a-result")

# Keyed by validation id.
PLAN: StoreItem[Planned] = StoreItem("plan")
JOB: StoreItem[Json] = StoreItem("job")  # the result of the call that started the job
COLLECTED: StoreItem[Json] = StoreItem("collected")  # the result of the step `collect`, if that call collected too
OUTCOME: StoreItem[JobOutcome] = StoreItem("outcome")
DEFERRED_LATE: StoreItem[bool] = StoreItem("deferred-late")  # The host was deferred after its plan was made.
PAST: StoreItem[Past | None] = StoreItem("past")
JUDGED: StoreItem[Judged] = StoreItem("judged")  # from the latest judging of the fleet
JOURNAL_UPDATE: StoreItem[JournalUpdate] = StoreItem("journal-update")  # until the node has been told
VERDICT: StoreItem[Verdict] = StoreItem("verdict")  # the host's final verdict, which later judging does not change

# For the rounds between nodes, keyed by validation id. Values for all hosts are under the first host's id.
ROUND_ASSIGNMENTS: StoreItem[dict[str, RoundAssignment]] = StoreItem("round-assignments")  # by batch
ROUND_JOB: StoreItem[RoundJob] = StoreItem("round-job")  # exists until the job's results are collected
ROUNDS_RECORDS: StoreItem[dict[str, Record]] = StoreItem("rounds-records")  # by probe, once its rounds have ended
ROUNDS_CANCELLED: StoreItem[bool] = StoreItem("rounds-cancelled")
ROUND_BATCH_HOSTS: StoreItem[list[str]] = StoreItem("round-batch-hosts")  # keyed by the name of a batch of this stage

# The rounds between nodes, keyed by `probe_key`.
DISCOVERY: StoreItem[Record] = StoreItem("discovery")  # the probe's record from the node's first job
ROUND_RESULTS: StoreItem[list[RoundJobResult]] = StoreItem("round-results")
ROUNDS_PROGRESS: StoreItem[RoundsProgress] = StoreItem("rounds-progress")

# For the probes' modules in a user's own play. Keyed by host.
MODULE_RUNS: StoreItem[list[Host]] = StoreItem("module-runs")  # one validation for each module task so far
MODULE_WAIVERS: StoreItem[list[Waiver]] = StoreItem("module-waivers")

# For the gate. Keyed by host.
GATE_SETTINGS: StoreItem[GateSettings] = StoreItem("gate-settings")
# Exists from before the node is reserved until the gate has dealt with it.
AWAITS_GATE: StoreItem[GateSettings] = StoreItem("awaits-gate")
DRAFT_PLAN: StoreItem[Json] = StoreItem("draft-plan")  # the plan that the host will get if it is not deferred
PRIOR: StoreItem[Prior] = StoreItem("prior")
LISTED: StoreItem[ListedNode] = StoreItem("listed")
# The host's validation id, for the playbook _stop_gate.yml, which cannot see the stopped run's registered variables.
STOPPED_VALIDATION: StoreItem[str] = StoreItem("stopped-validation")
TURN: StoreItem[Turn] = StoreItem("turn")  # whether the host may be loaded in this run; the gate removes it
SCHEDULER_READING: StoreItem[SchedulerReading] = StoreItem("reading")  # what the scheduler last said of the node
GATED: StoreItem[Gated] = StoreItem("gated")
FAILS_AFTER_GATE: StoreItem[str] = StoreItem("fails-after-gate")  # the message with which the gate fails an unfit host

# For the gate. Keyed by batch id. Here a batch is all the hosts that share one scheduler.
CANDIDATES: StoreItem[list[Candidate]] = StoreItem("candidates")
DECIDED: StoreItem[list[GatedHost]] = StoreItem("decided")
SCHEDULER_OUTCOMES: StoreItem[dict[str, SchedulerOutcome]] = StoreItem("scheduler-outcomes")
# Set once the batch's nodes are no longer reserved, apart from any that must stay reserved.
GIVEN_BACK: StoreItem[bool] = StoreItem("given-back")

# For the command fleetcheck-gpu. INSTALLED and COMMAND_NEWS are emptied once they have been shown to the user.
COMMAND_RELEASE: StoreItem[CommandRelease] = StoreItem("command-release")
INSTALLED: StoreItem[Installed] = StoreItem("installed")
COMMAND_NEWS: StoreItem[CommandNews] = StoreItem("command-news")

# For the playbook evidence. All but the plan are keyed by host.
EVIDENCE_PLAN: StoreItem[Json] = StoreItem("evidence-plan")
SAVED_EVIDENCE: StoreItem[tuple[SavedEvidence, EvidenceSettings]] = StoreItem("saved-evidence")
EVIDENCE_OUTCOME: StoreItem[Json] = StoreItem("evidence-outcome")

# For the playbook diagnose.
JOB_LOOKUP: StoreItem[JobLookup] = StoreItem("job-lookup")
USER_JOB: StoreItem[UserJob] = StoreItem("user-job")  # by host, until the host's plan has taken it

# For the playbook repair.
REPAIR_LOCK: StoreItem[RepairLock] = StoreItem("repair-lock")
KNOWN_HOSTS: StoreItem[list[KnownHost]] = StoreItem("known-hosts")  # by batch id
HELD_NODES: StoreItem[HeldNodeListing] = StoreItem("held-nodes")  # by batch id
REPAIRING: StoreItem[NodeRepair] = StoreItem("repairing")  # by host
# By host: the id and revision of the repair that the callback last saved in the run's folder.
REPAIR_SAVED: StoreItem[tuple[str, int]] = StoreItem("repair-saved")


def goes_ansibles_way(host: str) -> bool:
    """Whether a fan-out step has found that ClusterShell cannot serve the host."""
    way = WAY.read(host)
    return bool(way and way.why_ansible)


def run_facts() -> RunFacts:
    """Return the run's `RunFacts`. If the callback is off, the first call creates them, which gives the run its id."""
    if not RUN.exists():
        with locked("run"):
            if not RUN.exists():
                RUN.write(RunFacts())
    return RUN.require()
