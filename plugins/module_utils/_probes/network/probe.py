"""The network probe: reads the node's InfiniBand, RoCE and EFA ports from sysfs, and declares their metrics."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from ..._core.comparison import Trait
from ..._core.metric import Metric, Series
from ..._core.panel import Fact, Panel
from ..._core.probe import EVERY_LEVEL, Execution, FleetRules, Judging, Options, Probe, Retest, Scope
from ..._core.probe_context import Measurements, ProbeContext
from ..._core.record import Record
from ..._hardware.host import boot_id, uptime_s
from ..._hardware.pci.links import link_in_words
from ..._hardware.rdma.cards import unread_cards
from ..._hardware.rdma.ports import ports_with_a_cable
from ..._rules.ports import bit_errors_in, drops_in
from . import checks, rules
from .checks import EXPECTED_FIRMWARE
from .comparison import pcie_gbs, ports_of
from .reader import PortReader
from .record import NetworkNode, NetworkParameters, NetworkPort, PortView

PortMetric = Metric[NetworkParameters, NetworkPort]

# These metrics are left out of the fleet's search for outliers. The probe's own rules compare a port with those of like
# nodes, and judge an error counter by how much it grew.
METRICS: tuple[PortMetric, ...] = (
    Metric(
        "port_rate_gbit",
        "Port rate",
        "Gbit/s",
        comparable_when=None,
        series=Series("port_rate_bytes_per_second", "The rate at which the port's link runs."),
    ),
    Metric(
        "port_pcie_gbs",
        "PCIe line rate",
        "GB/s",
        comparable_when=None,
        value=lambda port, _view: pcie_gbs(port),
        series=Series("port_pcie_bytes_per_second", "What the card's PCIe link carries each way."),
    ),
    Metric(
        "port_flaps",
        "Link drops",
        "",
        "lower",
        comparable_when=None,
        value=lambda port, _view: drops_in(port["counters"] or {}),
        series=Series("port_flaps", "How often the link has gone down since its counter was reset."),
    ),
    Metric(
        "port_bit_errors",
        "Link errors",
        "",
        "lower",
        comparable_when=None,
        value=lambda port, _view: bit_errors_in(port["counters"] or {}),
        series=Series("port_bit_errors", "Symbol, receive or CRC errors since their counters were reset."),
    ),
)


COLUMNS = ("fabric", "role", "state", "physical_state", "firmware", "guid", "netdev", "pci_address", "nearest_gpu")


def _firmware_of_the_main_card(record: Record) -> list[str | None]:
    """Return the firmware of each port on the node's commonest type of card, for comparison with other nodes.

    Ports that are down are included, so that a dead link is not also reported as a difference in firmware.
    """
    ports = [port for port in ports_of(record) if port["role"] == "data"]
    commonest = Counter(port["name"] for port in ports).most_common(1)
    return [port["firmware"] for port in ports if port["name"] == commonest[0][0]]


def _firmware_by_card(record: Record) -> dict[str | None, str | None]:
    return {port["guid"]: port["firmware"] for port in ports_of(record) if port["role"] == "data"}


TRAITS = (
    Trait(
        "port_firmware",
        "NIC firmware",
        _firmware_of_the_main_card,
        EXPECTED_FIRMWARE,
        by_server=True,
        versions=_firmware_by_card,
    ),
)


def panels(port: NetworkPort, _view: PortView) -> Iterator[Panel]:
    if not port["tested"]:
        return
    yield Fact("Fabric", "Management" if port["role"] == "management" else port["fabric"])
    yield Fact("State", f"DOWN ({port['physical_state'] or 'no link'})" if port["state"] == "DOWN" else port["state"])
    yield Fact("Firmware", port["firmware"])
    yield Fact("Subnet manager", f"LID {port['sm_lid']}" if port["sm_lid"] else None)
    yield Fact("PCI address", port["pci_address"])
    yield Fact("PCIe link", link_in_words(port["pcie"]) if port["pcie"] else None)
    yield Fact("Nearest GPU", port["nearest_gpu"])


def measure(context: ProbeContext[NetworkParameters]) -> Measurements:
    root = context.settings.host_root
    cabled, unread = ports_with_a_cable(root), unread_cards(root)
    cards = {"cards_without_ports": unread.without_ports, "lent_cards": unread.lent}
    if not cabled:
        why = "the node's RDMA cards are in another network namespace" if unread.lent else "the node has no RDMA port"
        return Measurements({}, {"not_applicable": why, **cards})
    ports = PortReader(root, cabled).entries(context.limits(context.survey.info()["model"]))
    node = {"boot_id": boot_id(Path(root)), "uptime_s": uptime_s(Path(root)), **cards}
    return Measurements({"port": ports}, node)


NETWORK: Probe[NetworkParameters] = Probe(
    name="network",
    module="gpu_network",
    loads=False,
    options=Options(
        arguments={},
        parse=lambda _options: {},
        levels=EVERY_LEVEL,
        describe=lambda _parameters: "No load",
    ),
    execution=Execution(
        measure=measure,
        work_s=lambda _parameters: 0.1,
    ),
    judging=Judging(
        scopes=(
            Scope("port", NetworkPort, rules.judge_port, METRICS, panels, columns=COLUMNS),
            Scope("node", NetworkNode, rules.judge_node),
        ),
        thresholds=checks.THRESHOLDS,
    ),
    fleet_rules=FleetRules(
        traits=TRAITS,
        twin_rules=rules.TWIN_RULES,
        counters=rules.COUNTERS,
    ),
    retest=Retest(covers=lambda _newer, _older: True),
)
