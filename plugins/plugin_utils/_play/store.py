"""All that the steps of a play and the callback hand to each other.

Ansible runs each task of each host in a fork, so this is kept in files under its private temporary folder, which it
removes at exit. As variables it would be copied for every task, and an inventory, a fact cache or -e could supply it.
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
from typing import Any, Generic, Literal, NamedTuple, TypedDict, TypeVar, cast

from ansible import constants

from ...module_utils._core.cache import is_private
from ...module_utils._core.event_order import Moment
from ...module_utils._core.problem import SavedProblem
from ...module_utils._core.record import Record
from ...module_utils._core.untyped import Json
from ...module_utils._runner.job.plan import JobPlan
from .._gate.decision import GatedHost, SchedulerReading
from .._gate.prior import ListedNode, Prior
from .._gate.reconcile import SchedulerOutcome
from .._gate.settings import GateSettings
from .._gate.turns import Candidate
from .._report.evidence import SavedEvidence
from .._rounds.internode.network_test import NetworkPairing
from .._runs.folder import new_run_id
from .._runs.past import Past
from .._runs.run import GateResult, Host, Turn, Verdict
from .._settings.evidence import EvidenceSettings
from .._settings.policy import Waiver
from .._store.settings import HistorySettings

T = TypeVar("T")
SHARED_FOLDER = "FLEETCHECK_GPU_STORE"  # In the environment of the playbooks that wind up a stopped run.


def folder() -> Path:
    if (shared := os.environ.get(SHARED_FOLDER)) and is_private(shared):
        return Path(shared)
    return Path(constants.DEFAULT_LOCAL_TMP, "fleetcheck")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


def new_id() -> str:
    return secrets.token_hex(8)


def process_id() -> str:
    """Names this controller's reservation and jobs. Ansible gives its temporary folder a random name."""
    return _digest(str(folder()))[:16]


@contextlib.contextmanager
def locked(name: str) -> Iterator[None]:
    """For work that only one fork should do."""
    folder().mkdir(mode=0o700, exist_ok=True)
    with (folder() / f"{name}.lock").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


@dataclass(frozen=True)
class StoreItem(Generic[T]):
    """One kind of value. `key` says whose it is, and is left out where the run has only one."""

    name: str

    def _path(self, key: str) -> Path:
        return folder() / self.name / _digest(key)

    def write(self, value: T, key: str = "") -> None:
        path = self._path(key)
        folder().mkdir(mode=0o700, exist_ok=True)
        path.parent.mkdir(exist_ok=True)
        draft = folder() / f"draft-{os.getpid()}"  # Under the free strategy another fork may be reading.
        draft.write_bytes(pickle.dumps(value))
        draft.replace(path)

    def read(self, key: str = "") -> T | None:
        try:
            return cast(T, pickle.loads(self._path(key).read_bytes()))
        except FileNotFoundError:
            return None

    def require(self, key: str = "") -> T:
        """For a value that an earlier step must have written."""
        if (value := self.read(key)) is None:
            raise LookupError(f"No step has stored the {self.name} of '{key}'.")
        return value

    def read_all(self) -> list[T]:
        """In no order."""
        return [pickle.loads(path.read_bytes()) for path in (folder() / self.name).glob("*")]

    def exists(self, key: str = "") -> bool:
        return self._path(key).exists()

    def remove(self, key: str = "") -> None:
        self._path(key).unlink(missing_ok=True)

    def remove_all(self) -> None:
        shutil.rmtree(folder() / self.name, ignore_errors=True)


@dataclass(frozen=True)
class RunFacts:
    """The callback writes them before the first plan step forks."""

    id: str = field(default_factory=new_run_id)  # the folder's name, if there is one
    callback_on: bool = False
    folder: Path | None = None  # Only while the callback records.
    history: HistorySettings | None = None  # Likewise.
    cannot_record: str | None = None
    has_notify: bool = False  # Whether the host whose variables the callback read has gpu_notify.
    began: Moment = field(default_factory=dict)  # by the history's counter, as the latest play reached its tests


class Planned(NamedTuple):
    host: str
    plan: Json  # as the run saves it
    before_the_load: SchedulerReading | None


class RunningJob(NamedTuple):
    host: str
    validation: str


class JobOutcome(NamedTuple):
    events: list[Json]
    sets_up: bool  # The workers' environment was built, or in check mode would have been.


class Judged(NamedTuple):
    verdict: Verdict
    peers: dict[str, int]  # how many it was compared with
    event_count: int  # Under the free strategy, a host can be judged before its job has ended.


class RoundsProgress(TypedDict):
    stage: int
    validations: dict[str, str]  # by host, with those that sit out
    entrants: list[str]
    meetings: list[NetworkPairing]
    launch_s: float  # for each host


class WaveOrder(NamedTuple):
    agenda: list[Any]  # of the probe's phases
    address: str | None
    launch_s: float
    rounds: str  # the key of the rounds' progress


class WaveJob(NamedTuple):
    plan: JobPlan
    job: Json  # the result of starting it
    rounds: str


class WaveResult(NamedTuple):
    record: Record | None
    problem: SavedProblem | None


class Gated(NamedTuple):
    result: GateResult
    changed: bool  # The scheduler was changed, or in check mode would be.


class CommandRelease(NamedTuple):
    code_folder: str
    role_defaults: Json


class Installed(NamedTuple):
    host: str
    hooks: str | None  # their folder
    left_out: list[str]  # the variables whose value from -e was not installed
    registered: bool


CommandState = Literal["stale", "another_users", "refreshed", "failed"]


class CommandNews(NamedTuple):
    host: str
    state: CommandState
    cause: str  # of a failure


# Of the run.
RUN: StoreItem[RunFacts] = StoreItem("run")
FLEET_EVENTS: StoreItem[list[Json]] = StoreItem(
    "fleet-events"
)  # the baseline and the peers, until the callback has them
REPLACED: StoreItem[Host] = StoreItem(
    "replaced"
)  # by a running number: earlier validations of hosts that were validated again
CODE: StoreItem[str] = StoreItem("code")  # by its purpose, packed

# By host: from before its job is started until that is known to have ended.
RUNNING: StoreItem[RunningJob] = StoreItem("running")

# By validation id.
PLAN: StoreItem[Planned] = StoreItem("plan")
JOB: StoreItem[Json] = StoreItem("job")  # the result of starting it
OUTCOME: StoreItem[JobOutcome] = StoreItem("outcome")
PAST: StoreItem[Past | None] = StoreItem("past")
JUDGED: StoreItem[Judged] = StoreItem("judged")  # from the latest judging of the fleet
VERDICT: StoreItem[Verdict] = StoreItem("verdict")  # the one that the host was given, which stands

# The rounds between nodes, by validation id. What all hosts share is under the first one's.
ROLL_CALL: StoreItem[Record] = StoreItem("roll-call")
WAVE_ORDERS: StoreItem[dict[str, WaveOrder]] = StoreItem("wave-orders")  # those of this stage, by wave
WAVE_JOB: StoreItem[WaveJob] = StoreItem("wave-job")  # until it is collected
WAVE_RESULTS: StoreItem[list[WaveResult]] = StoreItem("wave-results")
ROUNDS_RECORD: StoreItem[Record] = StoreItem("rounds-record")
ROUNDS_PROGRESS: StoreItem[RoundsProgress] = StoreItem("rounds-progress")
ROUNDS_CANCELLED: StoreItem[bool] = StoreItem("rounds-cancelled")

# The public modules in someone's own play, by host.
MODULE_RUNS: StoreItem[list[Host]] = StoreItem("module-runs")  # each task so far, as a validation of its own
MODULE_WAIVERS: StoreItem[list[Waiver]] = StoreItem("module-waivers")

# The gate, by host.
GATE_SETTINGS: StoreItem[GateSettings] = StoreItem("gate-settings")
AWAITS_GATE: StoreItem[GateSettings] = StoreItem("awaits-gate")  # from before the reservation until the gate
DRAFT_PLAN: StoreItem[Json] = StoreItem("draft-plan")  # what its validation will be if it has its turn
PRIOR: StoreItem[Prior] = StoreItem("prior")
LISTED: StoreItem[ListedNode] = StoreItem("listed")
STOPPED_VALIDATION: StoreItem[str] = StoreItem(
    "stopped-validation"
)  # its id, for a playbook that has no registered one
TURN: StoreItem[Turn] = StoreItem("turn")  # from the reservation until the gate
SCHEDULER_READING: StoreItem[SchedulerReading] = StoreItem("reading")  # the latest
GATED: StoreItem[Gated] = StoreItem("gated")

# The gate, by the id of a batch of hosts.
CANDIDATES: StoreItem[list[Candidate]] = StoreItem("candidates")
DECIDED: StoreItem[list[GatedHost]] = StoreItem("decided")
SCHEDULER_OUTCOMES: StoreItem[dict[str, SchedulerOutcome]] = StoreItem("scheduler-outcomes")
GIVEN_BACK: StoreItem[bool] = StoreItem(
    "given-back"
)  # The reservation has ended, but for the nodes that must stay in it.

# The node command.
COMMAND_RELEASE: StoreItem[CommandRelease] = StoreItem("command-release")
INSTALLED: StoreItem[Installed] = StoreItem("installed")  # by host, until set-up has told of it
COMMAND_NEWS: StoreItem[CommandNews] = StoreItem(
    "command-news"
)  # by host and whose command it is, until the run has told of it

# The playbook evidence. All but the plan are by host.
EVIDENCE_PLAN: StoreItem[Json] = StoreItem("evidence-plan")
EVIDENCE_CASE: StoreItem[tuple[SavedEvidence, EvidenceSettings]] = StoreItem("evidence-case")
EVIDENCE_OUTCOME: StoreItem[Json] = StoreItem("evidence-outcome")


def run_facts() -> RunFacts:
    """With the callback off, the first step that asks gives the run its id."""
    if not RUN.exists():
        with locked("run"):
            if not RUN.exists():
                RUN.write(RunFacts())
    return RUN.require()
