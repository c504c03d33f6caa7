"""The NCCL probe: checked collectives over a node's GPUs, and a loopback through each of its NICs.

What the page shows of a node's collectives.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

from collections.abc import Iterator

from ..._collectives.options import NCCL_ARGUMENTS, covers_nccl, parse_nccl_options
from ..._collectives.teams import TeamRunner
from ..._core.comparison import Trait
from ..._core.info import GpuInfo
from ..._core.input import parse_boolean
from ..._core.panel import Fact, Panel
from ..._core.probe import Probe, Scope
from ..._core.probe_context import Measurements, ProbeContext, gpu_entry
from ..._core.problem import INVALID, LIBRARY, NO_NCCL, SavedProblem
from ..._core.record import LoadedGpu, Record
from ..._core.units import format_bytes
from ..._core.untyped import Json
from ..._hardware.nccl.settings import ports_for_jobs, site_settings
from ..._rules.ports import is_rdma_port_ignored
from . import checks as thresholds
from . import metrics
from . import rules as gpu_direct
from . import rules as group_rules
from . import rules as port_rules
from .all_gpus import measure_all_gpus
from .loopback import measure_joint_loopback, measure_loopbacks
from .pair_search import culprits, sort_trials
from .record import GroupView, NcclGroup, NcclParameters, NcclPort, PortView

VERSION: Trait[Record] = Trait(
    "nccl_version", "NCCL version", lambda record: [group.get("nccl_version") for group in record.get("groups", ())]
)


def describe(parameters: NcclParameters) -> str:
    return format_bytes(parameters["size_bytes"]) + ", with loopbacks" * parameters["loopback"]


def group_panels(group: NcclGroup, _view: GroupView) -> Iterator[Panel]:
    yield Fact("GPUs", len(group["gpus"]))
    yield Fact("Transport", ", ".join(group["transports"] + ["NVLS"] * group["nvls"]) or None)
    yield Fact("NCCL", group["nccl_version"])
    for trial in group["pairs"]:
        rate = trial["all_reduce_gbs"]
        outcome = "did not finish" if trial["trouble"] else "wrong data" if trial["wrong_elements"] else f"{rate} GB/s"
        yield Fact(" with ".join(trial["gpus"]), outcome)


def port_panels(port: NcclPort, _view: PortView) -> Iterator[Panel]:
    if port["tested"]:
        yield Fact(
            "Loopback over", ", ".join(port["transports"] + (["GPUDirect"] if port["gpu_direct"] else [])) or None
        )


# The whole group with NVLS and without, four rounds of pairs, and the loopbacks' waves with their second tries.
_MOST_HANGS = 17


def parse(options: Json) -> NcclParameters:
    return {**parse_nccl_options(options), "loopback": parse_boolean(options["loopback"], "loopback")}


def covers(newer: NcclParameters, older: NcclParameters) -> bool:
    return covers_nccl(newer, older) and newer["loopback"] >= older["loopback"]


def _problem_of_the_node(roster: TeamRunner) -> SavedProblem | None:
    """A library that is missing is no GPU's fault."""
    of_the_software = (NO_NCCL.name, INVALID.name, LIBRARY.name)
    return next((found for found in roster.problems.values() if found["check"] in of_the_software), None)


def _sound_gpus(roster: TeamRunner, group: NcclGroup | None) -> list[GpuInfo]:
    """Those that a loopback can rely on, so that no port is failed for a GPU."""
    if not group:
        return []
    tried = sort_trials(group["pairs"], roster.context.parameters, roster.context.limits(group["name"]))
    if group["trouble"] or group["wrong_elements"]:
        return [gpu for gpu in roster.usable if gpu["pci_address"] in tried.proven]
    return [gpu for gpu in roster.usable if gpu["pci_address"] not in culprits(tried).gpus]


def measure(context: ProbeContext[NcclParameters]) -> Measurements:
    parameters, host_root, roster = context.parameters, context.settings.host_root, TeamRunner(context)
    site = site_settings(host_root, parameters["nccl_environment"])
    group = measure_all_gpus(roster, site)
    if problem := _problem_of_the_node(roster):
        gpus = [gpu_entry(gpu) if context.loadable(gpu) else context.left_out(gpu) for gpu in context.gpus]
        return Measurements({"gpu": gpus}, {"problem": problem})

    limits, sound = context.limits(context.survey.info()["model"]), _sound_gpus(roster, group)
    wanted = ports_for_jobs(host_root, site) if parameters["loopback"] and not context.survey.problem else []
    ports = [port for port in wanted if not is_rdma_port_ignored(port, limits)]
    looped = measure_loopbacks(roster, [port for port in ports if port.fabric != "EFA"], sound)
    joint, of_efa = measure_joint_loopback(roster, [port for port in ports if port.fabric == "EFA"], sound, site)
    groups = [*filter(None, [group]), *joint]
    return Measurements({"gpu": roster.entries(), "group": groups, "port": looped + of_efa})


NCCL: Probe[NcclParameters] = Probe(
    name="nccl",
    module="gpu_nccl",
    levels={"standard": {}, "soak": {"repeats": 50}},
    loads=True,
    joins_gpus=True,
    libraries=("nvml", "cupy", "nvrtc", "nccl"),
    arguments={**NCCL_ARGUMENTS, "loopback": {"type": "bool", "default": True}},
    parse=parse,
    describe=describe,
    work_s=lambda parameters: 8 + parameters["repeats"] / 5 + 10 * parameters["loopback"],
    own_deadlines_s=lambda parameters: _MOST_HANGS * parameters["step_timeout_s"],
    covers=covers,
    measure=measure,
    thresholds=thresholds.THRESHOLDS,
    judge_together=gpu_direct.judge_together,
    traits=(VERSION,),
    scopes=(
        Scope("gpu", LoadedGpu, lambda _gpu, _view, _limits: ()),
        Scope(
            "group",
            NcclGroup,
            group_rules.judge_group,
            (*metrics.RATES.values(), *metrics.LATENCIES),
            group_panels,
        ),
        Scope(
            "port",
            NcclPort,
            port_rules.judge_port,
            (metrics.LOOPBACK_RATE,),
            port_panels,
            columns=("carried_percent",),
        ),
    ),
)
