"""fleet.prom, for node_exporter's textfile collector. It has times and no ages, so it grows old by itself."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily

from ...module_utils._core.units import is_in_the_future, unix_time
from .._report.atomic import write_atomically
from .._report.text import STATUS_WORDS, one_line
from .nodes import Node

FILE = "fleet.prom"
_PREFIX = "fleetcheck_fleet_"  # No series of metrics.prom starts with it, so one collector can read both files.
_FAMILIES = {
    "node_status": "1 for the node's verdict as it stands, 0 for the others.",
    "node_held": "1 if the gate or a hook keeps jobs off the node.",
    "node_not_gated": "1 if the gate could not do with the node what it had decided.",
    "node_over_limit": "1 if the gate left the node open because of gpu_gate_max_held.",
    "node_fault_timestamp_seconds": "Since when the node has had findings of this check.",
    "node_validated_timestamp_seconds": "When the node last got a verdict.",
    "node_first_validated_timestamp_seconds": "When the node first got a verdict.",
    "node_loaded_timestamp_seconds": "When a load last tested all of the node's GPUs.",
    "node_measured_timestamp_seconds": "When the probe last tested all of the node.",
    "notices_undelivered": "The addresses in gpu_notify whose last notice did not arrive.",
}

_Sample = tuple[str, dict[str, str], float]  # its family, labels and value


def _times(node: Node) -> Iterator[tuple[str, dict[str, str], str]]:
    yield "node_validated_timestamp_seconds", {}, node.status["validated_at"]
    yield "node_first_validated_timestamp_seconds", {}, node.status["first_validated_at"]
    yield "node_loaded_timestamp_seconds", {}, node.loaded_at
    for probe, at in sorted(node.status["measured_at"].items()):
        yield "node_measured_timestamp_seconds", {"probe": probe}, at


def _samples(node: Node) -> Iterator[_Sample]:
    if node.verdict:
        yield from (("node_status", {"status": each}, each == node.verdict) for each in STATUS_WORDS)
    if node.status["held"] is not None:
        yield "node_held", {}, node.status["held"]
    if node.status["held"] is not None or node.status["not_gated"]:
        yield "node_not_gated", {}, node.status["not_gated"]
        yield "node_over_limit", {}, node.status["over_limit"]
    for family, labels, at in _times(node):
        if at and not is_in_the_future(at):  # A wrong clock must not make a test look fresh.
            yield family, labels, unix_time(at)
    # One series for each check, and not for each part: a board with a bad switch has 56 bad links.
    newest_first = sorted(node.faults, key=lambda fault: fault["since"], reverse=True)
    oldest = {(one_line(fault["check"]), fault["status"]): fault["since"] for fault in newest_first}
    for (check, status), since in sorted(oldest.items()):
        yield "node_fault_timestamp_seconds", {"check": check, "status": status}, unix_time(since) if since else 0


class _Collector(NamedTuple):
    nodes: list[Node]
    undelivered: int

    def collect(self) -> list[GaugeMetricFamily]:
        families = {name: GaugeMetricFamily(_PREFIX + name, help_text) for name, help_text in _FAMILIES.items()}
        # Two names can read alike once they are spelled out, and Prometheus refuses a series that is repeated.
        for host, node in {one_line(node.name): node for node in self.nodes}.items():
            for name, labels, value in _samples(node):
                families[name].add_sample(_PREFIX + name, {"host": host, **labels}, value)
        families["notices_undelivered"].add_metric([], self.undelivered)
        return [family for family in families.values() if family.samples]


def write_metrics(report_dir: Path, nodes: list[Node], undelivered: int) -> None:
    """node_exporter runs as a user of its own, so all may read the file."""
    text = generate_latest(_Collector(nodes, undelivered))
    write_atomically(report_dir / FILE, [text], 0o644, despite_the_umask=True)
