"""The network probe: the node's InfiniBand, RoCE and EFA ports, from sysfs alone."""

from __future__ import annotations

from pathlib import Path

from ..._core.probe import EVERY_LEVEL, Probe, Scope
from ..._core.probe_context import Measurements, ProbeContext
from ..._hardware.host import boot_id, uptime_s
from ..._hardware.rdma.cards import unread_cards
from ..._hardware.rdma.ports import ports_with_a_cable
from . import checks, display, rules
from .reader import PortReader
from .record import NetworkNode, NetworkParameters, NetworkPort


def measure(context: ProbeContext[NetworkParameters]) -> Measurements:
    root = context.settings.host_root
    found, unread = ports_with_a_cable(root), unread_cards(root)
    cards = {"cards_without_ports": unread.without_ports, "lent_cards": unread.lent}
    if not found:
        why = "the node's RDMA cards are in another network namespace" if unread.lent else "the node has no RDMA port"
        return Measurements({}, {"not_applicable": why, **cards})
    ports = PortReader(root, found).entries(context.limits(context.survey.info()["model"]))
    node = {"boot_id": boot_id(Path(root)), "uptime_s": uptime_s(Path(root)), **cards}
    return Measurements({"port": ports}, node)


NETWORK: Probe[NetworkParameters] = Probe(
    name="network",
    module="gpu_network",
    levels=EVERY_LEVEL,
    loads=False,
    arguments={},
    parse=lambda _options: {},
    describe=lambda _parameters: "No load",
    work_s=lambda _parameters: 0.1,
    covers=lambda _newer, _older: True,
    measure=measure,
    thresholds=checks.THRESHOLDS,
    traits=display.TRAITS,
    twin_rules=rules.TWIN_RULES,
    counters=rules.COUNTERS,
    scopes=(
        Scope("port", NetworkPort, rules.judge_port, display.METRICS, display.panels, columns=display.COLUMNS),
        Scope("node", NetworkNode, rules.judge_node),
    ),
)
