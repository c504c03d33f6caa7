"""The toy relay's planner. Stage 1 pairs neighbours, and stage 2 retests each node of a slow pair with a fast node."""

from __future__ import annotations

from ....module_utils._core.entries import part_entry
from ....module_utils._core.probe_context import Measurements
from ....module_utils._probes.relay.probe import LEAST_GBS, RELAY, RelayPair
from ..protocol import DISCOVERY, NodeAssignment, NodeResults, Pairing


class RelayPlanner:
    probe = RELAY

    def __init__(self, nodes: dict[str, NodeResults], pairings: list[Pairing]) -> None:
        self._addresses = {host: node.discovery["node"][DISCOVERY]["address"] for host, node in nodes.items()}
        sent_gbs = {
            (host, sent["to"]): sent["gbs"]
            for host, node in nodes.items()
            for record in node.job_records
            if (sent := record["node"].get("sent"))
        }
        self._pair_rates: dict[tuple[str, str], float] = {}  # of the pairs that finished
        for one, other in (pairing["hosts"] for pairing in pairings):
            rates = sent_gbs.get((one, self._addresses[other])), sent_gbs.get((other, self._addresses[one]))
            if all(rates):
                self._pair_rates[one, other] = min(rates)

    def next_pairings(self, stage: int, _batch_size: int) -> list[Pairing]:
        if stage == 1:
            hosts = list(self._addresses)
            return [{"hosts": list(pair)} for pair in zip(hosts[0::2], hosts[1::2])]
        if stage == 2:
            slow = [host for pair, gbs in self._pair_rates.items() for host in pair if gbs < LEAST_GBS]
            fast = [host for pair, gbs in self._pair_rates.items() for host in pair if gbs >= LEAST_GBS]
            return [{"hosts": list(pair)} for pair in zip(slow, fast)]
        return []

    def assignments(self, batch: list[Pairing], launch_s: float) -> dict[str, NodeAssignment]:
        assignments = {}
        for one, other in (pairing["hosts"] for pairing in batch):
            for host, partner in ((one, other), (other, one)):
                assignments[host] = NodeAssignment({"partner_address": self._addresses[partner]}, 1, launch_s + 120)
        return assignments

    def measurements(self) -> dict[str, Measurements]:
        pairs: dict[str, list[RelayPair]] = {host: [] for host in self._addresses}
        for (one, other), gbs in self._pair_rates.items():
            entry = part_entry(f"{one} + {other}", None)
            for host, partner in ((one, other), (other, one)):
                pairs[host].append({**entry, "partner_address": self._addresses[partner], "relay_gbs": gbs})
        return {host: Measurements({"pair": entries}) for host, entries in pairs.items()}
