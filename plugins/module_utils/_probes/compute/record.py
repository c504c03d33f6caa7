"""What the compute probe saves of each GPU, its metrics, and its panel on the report's page."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypedDict

from ..._core.entries import total_of
from ..._core.metric import Metric, Series
from ..._core.panel import Fact, Panel
from ..._core.record import Bounds, LoadedGpu, View, loaded_entries
from ..._core.threshold import Limits, Threshold, in_unit
from ..._core.units import plural
from ..._vote.record import Drill, VoteResult


class ComputeParameters(TypedDict):
    rounds: int
    units: list[str]
    seed: int
    inject: list[Drill]
    drill: bool


class ComputeGpu(LoadedGpu, VoteResult):
    pass


ComputeView = View[ComputeParameters, ComputeGpu]

SLOW_WARN: Threshold[float] = Threshold(
    "slow_sm_warn_percent", in_unit("%"), 15, "How much longer than its peers an SM may take before it warns."
)
SLOW_FAIL: Threshold[float] = Threshold("slow_sm_fail_percent", in_unit("%"), 75, "The same, before it fails.")


def _slowness_bounds(gpu: ComputeGpu, _view: ComputeView, limits: Limits) -> Bounds | None:
    if not gpu["tested"] or gpu["shared"]:
        return None
    return {"warn": limits[SLOW_WARN], "fail": limits[SLOW_FAIL], "nominal": None}


def _wrong_sm_count(gpu: ComputeGpu, _view: ComputeView) -> int | None:
    """Return the number of SMs with wrong results. Return None in place of 0 if the test could have missed one."""
    is_in_doubt = any(each["unnoticed_in"] or each["rounds_without_majority"] for each in loaded_entries([gpu]))
    is_conclusive = gpu["tested"] and not is_in_doubt
    return gpu["wrong_sm_count"] if gpu["wrong_sm_count"] or is_conclusive else None


WRONG_SMS: Metric[ComputeParameters, ComputeGpu] = Metric(
    "wrong_sm_count",
    "Wrong SMs",
    "",
    better="lower",
    comparable_when=None,
    value=_wrong_sm_count,
    series=Series("gpu_wrong_multiprocessors", "Multiprocessors that gave wrong results."),
)
SLOWNESS: Metric[ComputeParameters, ComputeGpu] = Metric(
    "slowest_sm_percent",
    "Slowest SM's extra time",
    "%",
    better="lower",
    comparable_when=None,
    bounds=_slowness_bounds,
    value=lambda gpu, _view: gpu["slow_sms"][0]["percent"] if gpu["slow_sms"] else None,
)
METRICS = (WRONG_SMS, SLOWNESS)


def of_the_parent(instances: list[ComputeGpu]) -> dict[str, int | None]:
    return {"wrong_sm_count": total_of(instances, "wrong_sm_count")}


def panels(gpu: ComputeGpu, _view: ComputeView) -> Iterator[Panel]:
    if gpu["rounds"]:
        units = len(gpu["units"] or ()) - len(gpu["emulated_units"] or ())
        yield Fact("SMs that voted", f"{gpu['sms_reached']} of {gpu['sm_count']}, in {plural(units, 'unit')}")
