"""The types with which a probe (one test, such as memtest) declares itself. Other code uses only its `Probe`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, Literal, get_args

from .comparison import Counters, Trait, TwinRules
from .digests import DigestRules
from .finding import Finding, JointFinding
from .info import GpuInfo, Info, is_amd
from .metric import Metric
from .panel import Panel
from .probe_context import Measurements, ProbeContext
from .record import E, Entry, P, Record, View
from .subject import Kind
from .task import WorkerKind
from .threshold import Limits, Threshold
from .untyped import Json

Level = Literal["passive", "prolog", "quick", "standard", "soak"]
LEVELS: tuple[Level, ...] = get_args(Level)
BESIDE_JOBS: tuple[Level, ...] = ("passive", "prolog")  # These levels may run while users' jobs are running.
EVERY_LEVEL: Mapping[Level, Json] = {level: {} for level in LEVELS}
ON_AN_IDLE_NODE: Mapping[Level, Json] = {level: {} for level in LEVELS if level not in BESIDE_JOBS}
Library = Literal["nvml", "cupy", "nvrtc", "cublas", "nccl", "cupti", "opencl"]


def _nothing(*_arguments: object) -> tuple[()]:
    return ()


def _always(*_arguments: object) -> bool:
    return True


def _never(*_arguments: object) -> bool:
    return False


Rules = Callable[[E, View[P, E], Limits], Iterable["Finding | None"]]


@dataclass(frozen=True)
class MigRules(Generic[P, E]):
    """The rules for a GPU whose MIG instances were loaded, in place of those for a whole GPU."""

    instance: Rules[E, P]
    parent: Rules[E, P] = _nothing  # for what is judged once: power, heat and PCIe
    # Whether a fault of the parent may show only with the same SMs and memory under load.
    depends_on_the_layout: bool = True


@dataclass(frozen=True)
class Scope(Generic[P, E]):
    """How a probe treats one kind of subject, such as GPUs or ports: its measurements, rules and report panels."""

    kind: Kind
    entry: type[E]  # Every entry has all of this type's keys, null where nothing was measured.
    rules: Rules[E, P]
    metrics: tuple[Metric[P, E], ...] = ()
    panels: Callable[[E, View[P, E]], Iterable[Panel]] | None = None
    # Adds keys to a subject's entry that sum up its findings, such as a one-word diagnosis, for use in playbooks.
    annotate: Callable[[E, list[Finding], Limits], None] | None = None
    columns: tuple[str, ...] = ()  # keys of the entry, such as a port's state, that also get a CSV column
    mig: MigRules[P, E] | None = None  # Without these, the probe does not apply to a GPU that is split by MIG.

    def __post_init__(self) -> None:
        for metric in self.metrics:
            if not metric.value and metric.key not in self.entry.__annotations__:
                raise KeyError(f"{self.entry.__name__} has no key {metric.key} for the metric of that name")
        for key in self.columns:
            if key not in self.entry.__annotations__:
                raise KeyError(f"{self.entry.__name__} has no key {key} for the column of that name")

    @property
    def measurements(self) -> list[str]:
        return [key for key in self.entry.__annotations__ if key not in (*Entry.__annotations__, "mig", "instance")]


@dataclass(frozen=True)
class Options(Generic[P]):
    """What a user can set. Options are the values as the user wrote them, and parameters are the parsed values."""

    arguments: Json  # the probe's own options, as an Ansible argument spec
    parse: Callable[[Json], P]  # turns options into parameters, or raises BadInput
    levels: Mapping[Level, Json]  # the levels that run the probe, each with the options that it sets
    describe: Callable[[P], str] | None = None  # the parameters in a few words, for the report
    # Maps an option to the Ansible variable that sets it, such as "rack" to gpu_validate_rack.
    variables: Mapping[str, str] = field(default_factory=dict)
    # The options whose values are lists that variables add to. For example, `site_checks` also gets the items of
    # gpu_validate_site_checks and of every gpu_validate_site_checks_* variable.
    joined: tuple[str, ...] = ()
    without_secrets: Callable[[Json], Json] = dict  # removes from options or parameters what must not be saved
    # Takes the options and the deadline of the whole validation in seconds, such as that of a Slurm prolog. Returns
    # options in which the probe's own timeouts fit that deadline.
    for_a_deadline: Callable[[Json, float], Json] = lambda options, _deadline_s: options
    # Returns the same options in a shorter form, to be quoted in a finding's advice or in Slurm's drain reason.
    shorten: Callable[[Json], Json] = dict
    # At the soak level, the soak's total time is divided equally among the probes that set this, as their option
    # `duration`.
    fills_the_soak: bool = False
    # At the soak level, the option `duration` is this share of the soak's total time, and comes on top of that time.
    extends_the_soak_by: float = 0
    # At the soak level, this option gets a seed that is new in each run, and the same on all the run's nodes.
    soak_seed: str | None = None


@dataclass(frozen=True)
class Execution(Generic[P]):
    """How the probe runs on a node."""

    measure: Callable[[ProbeContext[P]], Measurements]
    work_s: Callable[[P], float]  # about how long the probe takes
    # Returns the extra time that the probe may spend waiting for its own timeouts.
    own_deadlines_s: Callable[[P], float] | None = None
    libraries: tuple[Library, ...] = ()
    worker_kind: WorkerKind = "new"
    # Reads one GPU's sensors from its `Device`. It is called in the worker process that lists the GPUs, so a probe that
    # only reads sensors needs no worker of its own.
    read_gpu: Callable[[Any], Mapping[str, object]] | None = None
    needs_two_gpus: bool = False  # The probe tests the links between GPUs, so it does not apply to a node with one.
    needs_no_gpu: bool = False  # The probe also runs on a machine that has no GPU.

    @property
    def needs_cuda(self) -> bool:
        """Whether the probe runs only on NVIDIA's GPUs."""
        return "cupy" in self.libraries and "opencl" not in self.libraries


@dataclass(frozen=True)
class Judging(Generic[P]):
    """How one record's measurements become findings."""

    scopes: tuple[Scope[P, Any], ...]
    thresholds: tuple[Threshold[Any], ...] = ()
    # Rules that compare the record's entries with each other, for instance to blame one GPU for several slow links.
    judge_together: Callable[[Record], Iterable[JointFinding]] = _nothing
    # Checks the user's expected values, such as the PCIe width, against the fact gpu_info. This works even if the
    # probe did not run. The last argument says whether the probe itself tested that GPU.
    judge_info: Callable[[GpuInfo, Info, Limits, bool], Iterable[Finding]] = _nothing
    info_thresholds: tuple[Threshold[Any], ...] = ()  # the expected values that judge_info checks
    needs_kernel_log: bool = False  # If the kernel log cannot be read, that is a finding.


@dataclass(frozen=True)
class FleetRules:
    """What the controller compares with other nodes and with earlier runs, in addition to the probe's metrics."""

    traits: tuple[Trait[Record], ...] = ()
    twin_rules: TwinRules | None = None
    counters: Counters | None = None
    digest_rules: tuple[DigestRules, ...] = ()  # A node also applies these, to its own GPUs.
    compares_trays: bool = False  # The findings from comparing the trays of an NVLink rack count as this probe's.

    def digest_rules_with(self, check: str) -> DigestRules | None:
        """Return the digest rules that give failures of this check, if there are any."""
        return next((each for each in self.digest_rules if check in each.failures), None)


@dataclass(frozen=True)
class Retest(Generic[P]):
    """When a passing run is thorough enough to clear an earlier failure. plugin_utils/_state/clearing.py uses this."""

    # (newer parameters, older parameters): could the newer run have seen everything that the older run could?
    covers: Callable[[P, P], bool]
    # (newer record, older record, the older finding): did the newer run repeat the test that failed?
    # Without this, it is enough that the newer run tested the finding's subject.
    tested_again: Callable[[Record, Record, Finding], bool] | None = None
    # (newer parameters, older parameters if known, a check's name): did the newer run apply this check at all?
    applies_check: Callable[[P, P | None, str], bool] = _always
    # (parameters, a check's name): could load on the node's other GPUs have caused this check to fail? If so, a retest
    # must put those GPUs under load too.
    needs_the_same_gpus: Callable[[P, str], bool] = _never
    # If the failed run's options are unknown, a retest must be at least as hard as these options. None means that any
    # retest will do.
    least_options: Json | None = None


@dataclass(frozen=True, eq=False)
class Probe(Generic[P]):
    """One test of a node, such as the memory test. P is the type of its parameters."""

    name: str
    # Whether the probe puts load on the node. If so, it takes the node's lock, and is skipped in check mode.
    loads: bool
    options: Options[P]
    execution: Execution[P]
    judging: Judging[P]
    retest: Retest[P]
    fleet_rules: FleetRules = FleetRules()
    module: str | None = None  # the public Ansible module that runs this probe alone
    spans_nodes: bool = False  # The probe runs on several nodes together, in rounds that the controller plans.
    # By default, the gate opens a node to users' jobs only if the node has passed this probe.
    required_by_gate: bool = False
    # The probe looks at a user's job in this state, and only the playbook diagnose runs it. No retest can repeat it, so
    # other probes clear the faults that it finds.
    for_a_job: Literal["running", "ended"] | None = None

    @property
    def fact(self) -> str:
        return f"gpu_{self.name}"

    @cached_property
    def tests_gpus(self) -> bool:
        return any(scope.kind == "gpu" for scope in self.judging.scopes)

    @cached_property
    def mig_rules(self) -> MigRules[P, Any] | None:
        return next((scope.mig for scope in self.judging.scopes if scope.mig), None)

    @property
    def depends_on_the_layout(self) -> bool:
        return bool(self.mig_rules and self.mig_rules.depends_on_the_layout)

    def applies_to(self, gpu: GpuInfo) -> bool:
        """Whether the probe has anything to test on this GPU. A load that needs whole GPUs has nothing under MIG."""
        if is_amd(gpu):
            return not self.execution.needs_cuda
        return not (gpu["instances"] and "cupy" in self.execution.libraries and not self.mig_rules)

    @cached_property
    def uses_gpus(self) -> bool:
        """Whether the probe tests GPUs, or uses them to test something else, such as the network."""
        return self.tests_gpus or bool(self.execution.libraries)

    def parameters(self, options: Json) -> P:
        """Parse the options. An option that is missing or None takes its default."""
        with_defaults = {
            name: argument.get("default") if options.get(name) is None else options[name]
            for name, argument in self.options.arguments.items()
        }
        return self.options.parse(with_defaults)
