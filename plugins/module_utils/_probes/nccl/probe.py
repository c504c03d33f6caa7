"""The NCCL probe: checked collectives over a node's GPUs, and a loopback through each of its RDMA ports."""

from __future__ import annotations

from collections.abc import Iterator

from ..._collectives.options import NCCL_ARGUMENTS, covers_nccl, parse_nccl_options
from ..._collectives.teams import TeamRunner
from ..._core.comparison import Trait
from ..._core.entries import gpu_entry
from ..._core.info import GpuInfo
from ..._core.input import parse_boolean
from ..._core.panel import Fact, Panel
from ..._core.probe import Execution, FleetRules, Judging, Options, Probe, Retest, Scope
from ..._core.probe_context import Measurements, ProbeContext
from ..._core.problem import INVALID, LIBRARY, NO_NCCL, SavedProblem
from ..._core.record import LoadedGpu, Record
from ..._core.units import format_bytes
from ..._core.untyped import Json
from ..._hardware.nccl.settings import ports_for_jobs, site_settings
from ..._rules.ports import is_rdma_port_ignored
from . import checks, metrics, rules
from .all_gpus import measure_all_gpus
from .loopback import measure_efa_loopback, measure_loopbacks
from .pair_search import find_culprits, grade_pairs
from .record import GroupView, NcclGroup, NcclParameters, NcclPort, PairTrial, PortView

# The most runs that can hang one after another: all GPUs with and without NVLS, four rounds of pairs, and the
# batches of loopbacks with their retries.
_MOST_HANGS = 17


def parse(options: Json) -> NcclParameters:
    return {**parse_nccl_options(options), "loopback": parse_boolean(options["loopback"], "loopback")}


def covers(newer: NcclParameters, older: NcclParameters) -> bool:
    return covers_nccl(newer, older) and newer["loopback"] >= older["loopback"]


def _software_problem(runner: TeamRunner) -> SavedProblem | None:
    """Return the first software problem, such as a missing library, that a rank met. It is the node's, not a GPU's."""
    software_checks = (NO_NCCL.name, INVALID.name, LIBRARY.name)
    return next((problem for problem in runner.problems.values() if problem["check"] in software_checks), None)


def _sound_gpus(runner: TeamRunner, group: NcclGroup | None) -> list[GpuInfo]:
    """Return the GPUs that loopbacks may use, so that no port is failed for a GPU's fault."""
    if not group:
        return []
    graded = grade_pairs(group["pairs"], runner.context.parameters, runner.context.limits(group["name"]))
    if metrics.is_broken(group):
        return [gpu for gpu in runner.usable_gpus if gpu["pci_address"] in graded.proven_gpus]
    return [gpu for gpu in runner.usable_gpus if gpu["pci_address"] not in find_culprits(graded).gpus]


def measure(context: ProbeContext[NcclParameters]) -> Measurements:
    parameters, host_root, runner = context.parameters, context.settings.host_root, TeamRunner(context)
    site = site_settings(host_root, parameters["nccl_environment"])
    group = measure_all_gpus(runner, site)
    if problem := _software_problem(runner):
        gpus = [gpu_entry(gpu) if context.loadable(gpu) else context.left_out(gpu) for gpu in context.gpus]
        return Measurements({"gpu": gpus}, {"problem": problem})

    limits, sound_gpus = context.limits(context.survey.info()["model"]), _sound_gpus(runner, group)
    ports = []
    if parameters["loopback"] and not context.survey.problem:
        ports = [port for port in ports_for_jobs(host_root, site) if not is_rdma_port_ignored(port, limits)]
    port_entries = measure_loopbacks(runner, [port for port in ports if port.fabric != "EFA"], sound_gpus)
    efa_ports = [port for port in ports if port.fabric == "EFA"]
    efa_groups, efa_port_entries = measure_efa_loopback(runner, efa_ports, sound_gpus, site)
    groups = [group, *efa_groups] if group else efa_groups
    return Measurements({"gpu": runner.gpu_entries(), "group": groups, "port": port_entries + efa_port_entries})


def _describe(parameters: NcclParameters) -> str:
    size = format_bytes(parameters["size_bytes"])
    return f"{size}, with loopbacks" if parameters["loopback"] else size


def _work_s(parameters: NcclParameters) -> float:
    loopbacks_s = 10 if parameters["loopback"] else 0
    return 8 + parameters["repeats"] / 5 + loopbacks_s


def _pair_outcome(trial: PairTrial) -> str:
    if trial["trouble"]:
        return "did not finish"
    return "wrong data" if trial["wrong_elements"] else f"{trial['all_reduce_gbs']} GB/s"


def _group_panels(group: NcclGroup, _view: GroupView) -> Iterator[Panel]:
    transports = [*group["transports"], "NVLS"] if group["nvls"] else group["transports"]
    yield Fact("GPUs", len(group["gpus"]))
    yield Fact("Transport", ", ".join(transports) or None)
    yield Fact("NCCL", group["nccl_version"])
    for trial in group["pairs"]:
        yield Fact(" with ".join(trial["gpus"]), _pair_outcome(trial))


def _port_panels(port: NcclPort, _view: PortView) -> Iterator[Panel]:
    if port["tested"]:
        transports = [*port["transports"], "GPUDirect"] if port["gpu_direct"] else port["transports"]
        yield Fact("Loopback over", ", ".join(transports) or None)


_VERSION: Trait[Record] = Trait(
    "nccl_version", "NCCL version", lambda record: [group.get("nccl_version") for group in record.get("groups", ())]
)

NCCL: Probe[NcclParameters] = Probe(
    name="nccl",
    module="gpu_nccl",
    loads=True,
    options=Options(
        arguments={**NCCL_ARGUMENTS, "loopback": {"type": "bool", "default": True}},
        parse=parse,
        levels={"standard": {}, "soak": {"repeats": 50}},
        describe=_describe,
    ),
    execution=Execution(
        measure=measure,
        work_s=_work_s,
        own_deadlines_s=lambda parameters: _MOST_HANGS * parameters["step_timeout_s"],
        libraries=("nvml", "cupy", "nvrtc", "nccl"),
        needs_two_gpus=True,
    ),
    judging=Judging(
        scopes=(
            Scope("gpu", LoadedGpu, lambda _gpu, _view, _limits: ()),
            Scope(
                "group",
                NcclGroup,
                rules.judge_group,
                (*metrics.RATES.values(), *metrics.LATENCIES),
                _group_panels,
            ),
            Scope(
                "port",
                NcclPort,
                rules.judge_port,
                (metrics.LOOPBACK_RATE,),
                _port_panels,
                columns=("carried_percent",),
            ),
        ),
        thresholds=checks.THRESHOLDS,
        judge_together=rules.judge_gpu_direct,
    ),
    fleet_rules=FleetRules(traits=(_VERSION,)),
    retest=Retest(covers=covers),
)
