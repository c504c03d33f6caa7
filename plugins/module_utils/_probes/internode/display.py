"""The network test's metrics, and its panels on the report's page."""

from __future__ import annotations

from collections.abc import Iterator
from typing import cast

from ..._core.metric import Metric, floors
from ..._core.panel import Fact, Panel
from ..._core.record import Bounds
from ..._core.threshold import Limits, limits_for
from ..._hardware.nccl.log import is_a_network
from .checks import GROUP_PERCENT
from .diagnosis import grade, sound_gbs, summarize, trial_floors
from .record import (
    Crossing,
    DomainView,
    GroupView,
    InternodeDomain,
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

_MANY_NODES = 128  # In an all-reduce over more nodes, even 8 GiB is split into pieces too small to reach the full rate.


def _trials_of(port: InternodePort, view: PortView) -> list[Trial]:
    pairs = cast("list[InternodePair]", view.record["pairs"])
    return [trial for pair in pairs for trial in pair["trials"] if trial["port"] == port["id"]]


def _port_bounds(port: InternodePort, view: PortView, limits: Limits) -> Bounds | None:
    best = max(_trials_of(port, view), key=lambda trial: sound_gbs(trial) or 0, default=None)
    return trial_floors(summarize(best), False, limits) if best else None


def _all_rails_trial(pair: InternodePair) -> Trial | None:
    return next((trial for trial in pair["trials"] if trial["rail"] is None), None)


def _all_rails_gbs(pair: InternodePair, _view: PairView) -> float | None:
    trial = _all_rails_trial(pair)
    return (sound_gbs(trial) or None) if trial else None


def _pair_bounds(pair: InternodePair, _view: PairView, limits: Limits) -> Bounds | None:
    trial = _all_rails_trial(pair)
    return trial_floors(summarize(trial), pair["over_sockets"], limits) if trial else None


def _group_bounds(group: InternodeGroup, _view: GroupView, limits: Limits) -> Bounds | None:
    return _collective_bounds(group, limits)


def _collective_bounds(group: InternodeGroup, limits: Limits) -> Bounds | None:
    if not group["typical_gbs"]:
        return None
    share = limits[GROUP_PERCENT] / 100
    if group["nodes"] > _MANY_NODES:
        share /= 2
    return floors(warn=round(group["typical_gbs"] * share, 2), nominal=group["typical_gbs"])


def _tray_bounds(domain: InternodeDomain, _view: DomainView, limits: Limits) -> Bounds | None:
    trials = (trial for pair in domain["pairs"] for trial in pair["trials"])
    return trial_floors(summarize(max(trials, key=lambda trial: sound_gbs(trial) or 0)), False, limits)


def _whole_domain_gbs(domain: InternodeDomain, _view: DomainView) -> float | None:
    return domain["collective"]["internode_gbs"] if domain["collective"] else None


def _whole_domain_bounds(domain: InternodeDomain, _view: DomainView, limits: Limits) -> Bounds | None:
    return _collective_bounds(domain["collective"], limits) if domain["collective"] else None


# These metrics are left out of the fleet-wide search for slow outliers, which would blame both nodes of a slow pair.
RAIL_RATE: Metric[InternodeParameters, InternodePort] = Metric(
    "rail_gbs", "Rate to other nodes", "GB/s", comparable_when=None, bounds=_port_bounds, mapped_by="rail"
)
PAIR_RATE: Metric[InternodeParameters, InternodePair] = Metric(
    "together_gbs", "All rails together", "GB/s", comparable_when=None, bounds=_pair_bounds, value=_all_rails_gbs
)
GROUP_RATE: Metric[InternodeParameters, InternodeGroup] = Metric(
    "internode_gbs", "All-reduce between nodes", "GB/s", comparable_when=None, bounds=_group_bounds
)
GROUP_LATENCY: Metric[InternodeParameters, InternodeGroup] = Metric(
    "internode_us", "All-reduce latency between nodes", "µs", better="lower", comparable_when=None
)
TRAY_RATE: Metric[InternodeParameters, InternodeDomain] = Metric(
    "nvlink_gbs", "NVLink to other trays", "GB/s", comparable_when=None, bounds=_tray_bounds
)
DOMAIN_RATE: Metric[InternodeParameters, InternodeDomain] = Metric(
    "nvlink_domain_gbs",
    "All-reduce over the NVLink domain",
    "GB/s",
    comparable_when=None,
    bounds=_whole_domain_bounds,
    value=_whole_domain_gbs,
)


def _limits_of(view: PairView | PortView | DomainView) -> Limits:
    return limits_for(view.record["thresholds"], view.record["model_thresholds"], view.node["model"])


def _trial_outcome(trial: Trial, over_sockets: bool, limits: Limits) -> str:
    if trial["wrong_elements"]:
        return "✕ wrong data"
    if not sound_gbs(trial):
        return "✕ did not finish"
    figures = f"{trial['gbs']:,.1f} GB/s"
    if trial["latency_us"]:
        figures += f", {trial['latency_us']:,.0f} µs"
    status = grade(summarize(trial), over_sockets, limits)
    return {"pass": figures, "warn": f"! a little slow: {figures}", "fail": f"✕ slow: {figures}"}[status]


def _crossing_outcome(crossing: Crossing) -> str:
    if crossing["wrong_elements"]:
        return "✕ wrong data"
    return f"{crossing['gbs']:,.1f} GB/s" if crossing["gbs"] else "✕ did not finish"


def pair_panels(pair: InternodePair, view: PairView) -> Iterator[Panel]:
    limits = _limits_of(view)
    yield Fact("No result", pair["void"] or pair["unmet"])
    yield Fact("Round", pair["round"])
    yield Fact("Partner's rack", pair["partner_rack"])
    yield Fact("Transport", ", ".join(sorted({trial["transport"] or "unknown" for trial in pair["trials"]})) or None)
    for trial in pair["trials"]:
        label = "Together" if trial["rail"] is None else f"Rail {trial['rail']}, {trial['port']}"
        yield Fact(label, _trial_outcome(trial, pair["over_sockets"], limits))
    for crossing in pair["crossings"] or ():
        yield Fact(f"Rail {crossing['rail']} to rail {crossing['partner_rail']}", _crossing_outcome(crossing))


def port_panels(port: InternodePort, view: PortView) -> Iterator[Panel]:
    yield Fact("Rail", port["rail"])
    # If most of a node's rails are bad, the finding names the node and not the ports. So note here, in the port's part
    # of the report, that this port did badly.
    trials, limits = _trials_of(port, view), _limits_of(view)
    if trials and all(grade(summarize(trial), False, limits) != "pass" for trial in trials):
        yield Fact("Between nodes", "did badly in every pair")


def group_panels(group: InternodeGroup, _view: GroupView) -> Iterator[Panel]:
    yield Fact("Nodes", group["nodes"])


def domain_panels(domain: InternodeDomain, view: DomainView) -> Iterator[Panel]:
    yield Fact("Trays in the all-reduce", domain["collective"]["nodes"] if domain["collective"] else None)
    for pair in domain["pairs"]:
        for trial in pair["trials"]:
            outcome = _trial_outcome(trial, False, _limits_of(view))
            yield Fact(f"With {pair['partner']}", "✕ over the network" if is_a_network(trial["transport"]) else outcome)


def rack_in(view: NodeView) -> str | None:
    return view.parameters["rack"] or view.peers[0].get("rack")


def node_panels(node: InternodeNode, view: NodeView) -> Iterator[Panel]:
    yield Fact("Rack", rack_in(view))
    yield Fact("Met other nodes at", node["address"])
