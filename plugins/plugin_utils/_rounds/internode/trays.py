"""The test of NVLink between trays. It is a second network test, in which each NVLink domain is a group of its own.

Its pairs, retests and blame are those of a network without rails, and its last round is the whole domain.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import replace

from ....module_utils._core.entries import part_entry
from ....module_utils._core.probe_context import Measurements
from ....module_utils._hardware.nccl.log import is_a_network
from ....module_utils._probes.internode.diagnosis import is_finished, sound_gbs
from ....module_utils._probes.internode.nvlink_rules import tray_fault
from ....module_utils._probes.internode.record import InternodeDomain, InternodeGroup, NvlinkParticipation
from .measurements import group_entries
from .network_test import NetworkPairing, NetworkTest, RoundsNode, number_the_rails, planned_trials
from .node_status import statuses_by_host


def _as_a_tray(node: RoundsNode) -> RoundsNode | None:
    """Return the node as the test of NVLink sees it, or None if it cannot take part."""
    nvlink = node.discovery["nvlink"]
    if not nvlink or nvlink["turned_off_by"] or nvlink["lacks_imex"]:
        return None
    return replace(
        node,
        parameters={**node.parameters, "group": f"{node.group} {nvlink['domain']}", "rack": nvlink["domain"]},
        discovery={**node.discovery, "rails": [], "ports_left_out": []},
    )


def nvlink_test(network: NetworkTest, pairings: list[NetworkPairing]) -> NetworkTest:
    trays = number_the_rails(list(filter(None, map(_as_a_tray, network.nodes.values()))))
    return replace(network, nodes=trays, pairings=pairings, over_nvlink=True)


def _domain_entries(test: NetworkTest) -> dict[str, InternodeDomain]:
    """Return, by host, the entry of each tray that finished a pair."""
    statuses = statuses_by_host(test)
    collectives: dict[str, InternodeGroup] = {}
    fell_back: set[str] = set()
    for pairing in test.pairings:
        if pairing["group_label"]:
            collectives.update(group_entries(pairing, test, statuses))
            results = (test.result(host, planned_trials(pairing, test.nodes)[0]) for host in pairing["hosts"])
            if any(result and is_a_network(result["transport"]) for result in results):
                fell_back.update(pairing["hosts"])
    alike: dict[tuple[str | None, str], list[str]] = defaultdict(list)  # by group and check
    same_fault: dict[str, list[str]] = {}
    for name, status in statuses.items():
        if fault := tray_fault(status.pairs, status.node.limits):
            same_fault[name] = alike[status.node.group, fault.check.name]
            same_fault[name].append(name)
    entries: dict[str, InternodeDomain] = {}
    for name, status in statuses.items():
        if any(map(is_finished, status.pairs)):
            rates = (sound_gbs(trial) for pair in status.pairs for trial in pair["trials"])
            entries[name] = {
                **part_entry(str(status.node.rack), status.node.model),
                "nvlink_gbs": max(filter(None, rates), default=None),
                "pairs": status.pairs,
                "trays_with_same_fault": same_fault.get(name, []),
                "collective": collectives.get(name),
                "collective_fell_back": name in fell_back,
            }
    return entries


def with_nvlink_results(
    measured: dict[str, Measurements], network: NetworkTest, nvlink: NetworkTest
) -> dict[str, Measurements]:
    """Add to each tray's measurements of the network what the test of NVLink found."""
    trays = {name: found for name, node in network.nodes.items() if (found := node.discovery["nvlink"])}
    peers = {name: (network.nodes[name].group, found["domain"]) for name, found in trays.items()}
    counts, able = Counter(peers.values()), Counter(peers[name] for name in nvlink.nodes)
    entries, by_host = _domain_entries(nvlink), dict(measured)
    for name, found in trays.items():
        participation: NvlinkParticipation = {**found, "trays": counts[peers[name]], "able_trays": able[peers[name]]}
        by_host[name] = Measurements(
            {**measured[name].entries, "domain": [entries[name]] if name in entries else []},
            {**measured[name].node, "nvlink": participation},
        )
    return by_host
