"""What the page shows of a node's collectives."""

from __future__ import annotations

from collections.abc import Iterator

from ..._core.comparison import Trait
from ..._core.panel import Fact, Panel
from ..._core.record import Record
from ..._core.units import format_bytes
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
