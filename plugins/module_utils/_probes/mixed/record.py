"""What the mixed load saves of each GPU, and its panels on the report's page.

It has no metrics. The loads slow each other by chance, so their rates must not be compared with any others.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, TypedDict

from ..._collectives.definitions import Trouble
from ..._collectives.options import NcclOptions
from ..._core.panel import Fact, Panel
from ..._core.record import LoadedGpu, View
from ..._core.units import format_bytes, plural
from ..._loads.record import HotMemoryResult, PrecisionResult, SensorSummary
from ..._rules.peaks import chart_panel


class MixedParameters(NcclOptions):
    duration_s: float
    seed: int


class CopiesResult(TypedDict):
    bytes_each_way: int
    corrupt_bytes: int
    self_check: bool


class CollectivesResult(TypedDict):
    ranks: int
    sent_bytes: int
    wrong_elements: int
    self_check: bool


class NoCollectives(TypedDict):
    """Why the load ran without collectives, though it had several GPUs."""

    kind: Literal["not_installed", "not_started"]
    message: str


class MixedMeasurements(SensorSummary, total=False):
    loaded_s: float | None  # None if the load never began
    precision: str | None
    products: PrecisionResult | None
    hot_memory: HotMemoryResult | None
    copies: CopiesResult | None
    collectives: CollectivesResult | None
    power_limit_w: float | None
    overheated: bool | None
    no_collectives: NoCollectives | None
    trouble: Trouble | None  # why the load ended early, if no single GPU is to blame


class MixedGpu(LoadedGpu, MixedMeasurements):
    pass


MixedView = View[MixedParameters, MixedGpu]


def panels(gpu: MixedGpu, _view: MixedView) -> Iterator[Panel]:
    if (products := gpu["products"]) and (memory := gpu["hot_memory"]) and (copies := gpu["copies"]):
        yield Fact("Checked products", plural(products["products"], f"{str(gpu['precision']).upper()} product"))
        yield Fact("Checked memory", f"{format_bytes(memory['tested_bytes'])} {memory['passes']:.0f} times")
        yield Fact("Checked host copies", f"{format_bytes(copies['bytes_each_way'])} each way")
    if collectives := gpu["collectives"]:
        yield Fact(
            "Checked collectives", f"{format_bytes(collectives['sent_bytes'])} among {collectives['ranks']} GPUs"
        )
    yield from chart_panel(gpu, gpu["power_limit_w"])
