"""What a probe declares. The rest of the collection learns all that it knows of a probe from here."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, Literal, get_args

from .comparison import Counters, Trait, TwinRules
from .finding import Finding, JointFinding
from .info import GpuInfo, Info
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
BESIDE_JOBS: tuple[Level, ...] = ("passive", "prolog")  # These may run on a node that is in use.
EVERY_LEVEL: Mapping[Level, Json] = {level: {} for level in LEVELS}
ON_AN_IDLE_NODE: Mapping[Level, Json] = {level: {} for level in LEVELS if level not in BESIDE_JOBS}
Library = Literal["nvml", "cupy", "nvrtc", "cublas", "nccl", "cupti", "opencl"]


def _nothing(*_arguments: object) -> tuple[()]:
    return ()


def _always(*_arguments: object) -> bool:
    return True


def _never(*_arguments: object) -> bool:
    return False


@dataclass(frozen=True)
class Scope(Generic[P, E]):
    """What a probe measures, judges and shows of one kind of subject."""

    kind: Kind
    entry: type[E]  # Every entry has all of this type's keys, null where nothing was measured.
    rules: Callable[[E, View[P, E], Limits], Iterable[Finding | None]]
    metrics: tuple[Metric[P, E], ...] = ()
    panels: Callable[[E, View[P, E]], Iterable[Panel]] | None = None
    # Adds keys that sum the entry's findings up.
    annotate: Callable[[E, list[Finding], Limits], None] | None = None
    columns: tuple[str, ...] = ()  # keys of the entry, such as a port's state, that get a column in the kind's CSV file

    def __post_init__(self) -> None:
        for metric in self.metrics:
            if not metric.value and metric.key not in self.entry.__annotations__:
                raise KeyError(f"{self.entry.__name__} has no key {metric.key} for the metric of that name")
        for key in self.columns:
            if key not in self.entry.__annotations__:
                raise KeyError(f"{self.entry.__name__} has no key {key} for the column of that name")

    @property
    def measurements(self) -> list[str]:
        return [key for key in self.entry.__annotations__ if key not in Entry.__annotations__]


@dataclass(frozen=True, eq=False)
class Probe(Generic[P]):
    name: str
    levels: Mapping[Level, Json]  # the levels that run it, each with its options
    arguments: Json  # its own options, as an Ansible argument spec
    parse: Callable[[Json], P]  # from options to parameters; raises BadInput
    work_s: Callable[[P], float]  # about how long it takes
    measure: Callable[[ProbeContext[P]], Measurements]
    scopes: tuple[Scope[P, Any], ...]
    # (newer, older): could a run with the newer parameters have seen whatever one with the older found?
    covers: Callable[[P, P], bool]
    loads: bool  # If so, it takes the node's lock, and is skipped in check mode.
    thresholds: tuple[Threshold[Any], ...] = ()
    traits: tuple[Trait[Record], ...] = ()
    twin_rules: TwinRules | None = None
    counters: Counters | None = None
    libraries: tuple[Library, ...] = ()
    process: WorkerKind = "new"  # for its workers
    # Options that are lists. The role joins the variables gpu_validate_<option> and gpu_validate_<option>_* to each.
    joined_options: tuple[str, ...] = ()
    without_secrets: Callable[[Json], Json] = dict  # its options or its parameters, as they may be saved
    # Its options for a check beside jobs, which has a short deadline, in seconds.
    for_a_deadline: Callable[[Json, float], Json] = lambda options, _deadline_s: options
    variables: Mapping[str, str] = field(default_factory=dict)  # the role's variables that set options, by option
    own_deadlines_s: Callable[[P], float] | None = None  # the time that its options allow beyond the workers' deadline
    module: str | None = None  # the public module that runs it alone
    describe: Callable[[P], str] | None = None  # its parameters in a few words, for the report
    # Runs in the survey's worker, which spares a probe that only reads NVML a worker of its own. It gets the device.
    read_gpu: Callable[[Any], Mapping[str, object]] | None = None
    # Judges stated values by gpu_info alone. The last argument says whether the probe itself tested that GPU.
    judge_info: Callable[[GpuInfo, Info, Limits, bool], Iterable[Finding]] = _nothing
    info_thresholds: tuple[Threshold[Any], ...] = ()  # the stated values that judge_info applies
    # Rules that weigh entries against each other, and may blame the node. They run once each entry has its bounds.
    judge_together: Callable[[Record], Iterable[JointFinding]] = _nothing
    # (newer, older, the older's finding): decides for a retest, where having tested the subject is not enough.
    tested_again: Callable[[Record, Record, Finding], bool] | None = None
    # (newer, older or None, a check's name): for a passive probe whose options say which checks it makes.
    applies_check: Callable[[P, P | None, str], bool] = _always
    # (parameters, a check's name): whether the other GPUs' load bears on it. A retest must then load them all again.
    needs_the_same_gpus: Callable[[P, str], bool] = _never
    # The options that a retest must cover where it is not known how the failing run was set. None: any will do.
    least_retest: Json | None = None
    shorten_options: Callable[[Json], Json] = dict  # to equal ones, for a finding's advice and the gate's reason
    needs_kernel_log: bool = False  # An unreadable log is then a finding.
    joins_gpus: bool = False  # It tests what lies between GPUs, so it does not apply to a node with one.
    spans_nodes: bool = False  # gpu_validate_internode turns it on, and the controller's rounds make its record.
    any_vendor: bool = False  # It also tests devices that are not NVIDIA's.
    soaks: bool = False  # At the soak level its option `duration` is a share of the soak's time.
    required_by_gate: bool = False  # by default

    @property
    def fact(self) -> str:
        return f"gpu_{self.name}"

    @cached_property
    def tests_gpus(self) -> bool:
        return any(scope.kind == "gpu" for scope in self.scopes)

    @cached_property
    def uses_gpus(self) -> bool:
        """Also true of a probe that loads GPUs to test something else, such as the links between them."""
        return self.tests_gpus or bool(self.libraries)

    def parameters(self, options: Json) -> P:
        given = {name: options.get(name) for name in self.arguments}
        return self.parse(
            {name: self.arguments[name].get("default") if value is None else value for name, value in given.items()}
        )
