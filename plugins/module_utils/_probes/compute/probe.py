"""The compute probe: all multiprocessors do the same work in every unit, and one that differs is named."""

from __future__ import annotations

from collections.abc import Iterator

from ..._core.panel import Fact, Panel
from ..._core.probe import Probe, Scope
from ..._core.probe_context import Measurements
from ..._core.units import plural
from . import options, rules
from .record import ComputeGpu, ComputeParameters, ComputeView
from .worker import hold_the_vote

_ROUND_S = 0.02  # on a card with few FP64 units; an H100 takes a sixth of that


def _describe(parameters: ComputeParameters) -> str:
    return f"{plural(parameters['rounds'], 'round')}, seed {parameters['seed']}" + ", drill" * parameters["drill"]


def _panels(gpu: ComputeGpu, _view: ComputeView) -> Iterator[Panel]:
    if gpu["rounds"]:
        units = len(gpu["units"] or ()) - len(gpu["emulated_units"] or ())
        yield Fact("SMs that voted", f"{gpu['sms_reached']} of {gpu['sm_count']}, in {plural(units, 'unit')}")


COMPUTE: Probe[ComputeParameters] = Probe(
    name="compute",
    module="gpu_compute",
    levels={"prolog": {"rounds": 20}, "quick": {}, "standard": {}, "soak": {"rounds": 4000}},
    loads=True,
    process="kept",
    libraries=("nvml", "cupy", "nvrtc"),
    arguments=options.ARGUMENTS,
    follows_other_loads=True,
    not_under_all=("inject",),
    parse=options.parse,
    describe=_describe,
    work_s=lambda parameters: parameters["rounds"] * _ROUND_S,
    covers=options.covers,
    measure=lambda context: Measurements({"gpu": context.load(lambda gpu: context.task(hold_the_vote, gpu))}),
    thresholds=(rules.SLOW_WARN, rules.SLOW_FAIL),
    scopes=(Scope("gpu", ComputeGpu, rules.judge, (rules.WRONG_SMS, rules.SLOWNESS), _panels),),
    needs_kernel_log=True,
)
