"""What the report shows of the network between nodes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import cast

from ..._core.metric import Metric
from ..._core.panel import Fact, Panel
from ..._core.record import Bounds
from ..._core.threshold import Limits
from .diagnosis import floors_of, rate_of
from .record import (
    GroupView,
    InternodeGroup,
    InternodeNode,
    InternodePair,
    InternodeParameters,
    InternodePort,
    NodeView,
    PairView,
    PortView,
    Trial,
)


def _port_bounds(port: InternodePort, view: PortView, limits: Limits) -> Bounds | None:
    pairs = cast("list[InternodePair]", view.record["pairs"])
    own = (trial for pair in pairs for trial in pair["trials"] if trial["port"] == port["id"])
    best = next((trial for trial in own if trial["gbs"] == port["rail_gbs"]), None)
    return floors_of(rate_of(best), False, limits) if best else None


def _together(pair: InternodePair) -> Trial | None:
    return next((trial for trial in pair["trials"] if trial["rail"] is None), None)


def _pair_bounds(pair: InternodePair, _view: PairView, limits: Limits) -> Bounds | None:
    trial = _together(pair)
    return floors_of(rate_of(trial), pair["over_sockets"], limits) if trial else None


# The rules compare these among pairs, and know which end to blame. The fleet's outliers would name both.
RAIL_RATE: Metric[InternodeParameters, InternodePort] = Metric(
    "rail_gbs", "Rate to other nodes", "GB/s", comparable_when=None, bounds=_port_bounds, mapped_by="rail"
)
PAIR_RATE: Metric[InternodeParameters, InternodePair] = Metric(
    "together_gbs",
    "All rails together",
    "GB/s",
    comparable_when=None,
    bounds=_pair_bounds,
    value=lambda pair, _view: trial["gbs"] if (trial := _together(pair)) else None,
)


def _outcome(trial: Trial) -> str:
    if trial["wrong_elements"] or trial["trouble"]:
        return "wrong data" if trial["wrong_elements"] else "did not finish"
    return f"{trial['gbs']:,.1f} GB/s, {trial['latency_us']:,.0f} µs"


def pair_panels(pair: InternodePair, _view: PairView) -> Iterator[Panel]:
    yield Fact("Round", pair["round"])
    yield Fact("Partner's rack", pair["partner_rack"])
    yield Fact("Transport", ", ".join(sorted({trial["transport"] or "unknown" for trial in pair["trials"]})) or None)
    for trial in pair["trials"]:
        yield Fact("Together" if trial["rail"] is None else f"Rail {trial['rail']}, {trial['port']}", _outcome(trial))


def port_panels(port: InternodePort, _view: PortView) -> Iterator[Panel]:
    yield Fact("Rail", port["rail"])


def group_panels(group: InternodeGroup, _view: GroupView) -> Iterator[Panel]:
    yield Fact("Nodes", group["nodes"])


def node_panels(node: InternodeNode, view: NodeView) -> Iterator[Panel]:
    yield Fact("Rack", view.parameters["rack"])
    yield Fact("Met other nodes at", node["address"])
