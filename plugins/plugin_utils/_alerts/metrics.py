"""Writes fleet.prom, for node_exporter's textfile collector.

The file says when each test ran, and not how long ago. A stored age would freeze if the runs stopped, and raise no
alert.
"""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily

from ...module_utils._core.units import is_in_the_future, unix_time
from .._report.atomic import write_atomically
from .._report.prometheus import Family
from .._report.text import STATUS_WORDS, one_line
from .._runs.repair_wording import result_of, state_of_repair
from .._runs.repairs import Repair, seconds_out_of_service
from .nodes import FleetNode

FILE = "fleet.prom"
_PREFIX = "fleetcheck_fleet_"  # No series in metrics.prom has this prefix, so one collector can read both files.
_FAMILIES = {
    "node_status": Family("1 for the node's verdict as it stands, 0 for the others.", ("host", "status")),
    "node_held": Family(
        "1 if the gate or a hook keeps jobs off the node. Unknown until a run has asked its scheduler.", ("host",)
    ),
    "node_not_gated": Family("1 if the gate could not do with the node what it had decided.", ("host",)),
    "node_over_limit": Family("1 if the gate left the node open because of gpu_gate_max_held.", ("host",)),
    "node_fault_timestamp_seconds": Family(
        "Since when this check has counted in the node's verdict.", ("host", "check", "status")
    ),
    "node_validated_timestamp_seconds": Family("When the node last got a verdict.", ("host",)),
    "node_first_validated_timestamp_seconds": Family("When the node first got a verdict.", ("host",)),
    "node_loaded_timestamp_seconds": Family("When a load last tested all of the node's GPUs.", ("host",)),
    "node_measured_timestamp_seconds": Family("When the probe last tested all of the node.", ("host", "probe")),
    "node_under_repair_timestamp_seconds": Family(
        "Since when the node has been under repair, if it is now.", ("host",)
    ),
    "node_needs_person": Family(
        "1 if the playbook repair has handed the node over. The need is service, configure, step_by_hand or retest.",
        ("host", "need"),
    ),
    "node_repair_step_timestamp_seconds": Family(
        "When this step of the node's latest repair began. The outcome is cured, not_cured, begun, "
        "done (not retested yet), failed, not_possible, no_answer or not_taken.",
        ("host", "step", "outcome"),
    ),
    "node_repairs": Family("How many repairs of the node the history holds, up to 20.", ("host",)),
    "node_out_of_service_seconds": Family(
        "The time from the fault to the node's return, in its last repair that has ended.", ("host",)
    ),
    "notices_undelivered": Family("The addresses in gpu_notify whose last notice did not arrive."),
}

_Sample = tuple[str, dict[str, str], float]  # the metric's family, its labels and its value


def declared_families() -> dict[str, Family]:
    """Return every metric that fleet.prom can have, by its full name."""
    return {_PREFIX + name: family for name, family in _FAMILIES.items()}


def _timestamps(node: FleetNode) -> Iterator[tuple[str, dict[str, str], str]]:
    yield "node_validated_timestamp_seconds", {}, node.status["validated_at"]
    yield "node_first_validated_timestamp_seconds", {}, node.status["first_validated_at"]
    yield "node_loaded_timestamp_seconds", {}, node.loaded_at
    for probe, at in sorted(node.status["measured_at"].items()):
        yield "node_measured_timestamp_seconds", {"probe": probe}, at


def _repair_samples(repairs: list[Repair]) -> Iterator[_Sample]:
    latest = repairs[-1]
    yield "node_repairs", {}, len(repairs)
    if state_of_repair(latest) == "under_repair":
        yield "node_under_repair_timestamp_seconds", {}, unix_time(latest["at"])
    if latest["needs"] and not latest["back_at"]:
        yield "node_needs_person", {"need": latest["needs"]}, 1
    for attempt in latest["attempts"]:
        labels: dict[str, str] = {"step": attempt["step"], "outcome": result_of(attempt)}
        yield "node_repair_step_timestamp_seconds", labels, unix_time(attempt["at"])
    if durations := [seconds for seconds in map(seconds_out_of_service, repairs) if seconds is not None]:
        yield "node_out_of_service_seconds", {}, durations[-1]


def _samples(node: FleetNode) -> Iterator[_Sample]:
    if node.repairs:
        yield from _repair_samples(node.repairs)
    if node.verdict:
        yield from (("node_status", {"status": each}, each == node.verdict) for each in STATUS_WORDS)
    if node.status["held"] is not None:
        yield "node_held", {}, node.status["held"]
    if node.status["held"] is not None or node.status["not_gated"]:
        yield "node_not_gated", {}, node.status["not_gated"]
        yield "node_over_limit", {}, node.status["over_limit"]
    for family, labels, at in _timestamps(node):
        # A time in the future comes from a wrong clock, and would make an old test look recent.
        if at and not is_in_the_future(at):
            yield family, labels, unix_time(at)
    # One series for each check, and not for each part: one bad NVSwitch in an 8-GPU node would give 56 series.
    newest_first = sorted(node.faults, key=lambda fault: fault["since"], reverse=True)
    oldest = {(one_line(fault["check"]), fault["status"]): fault["since"] for fault in newest_first}
    for (check, status), since in sorted(oldest.items()):
        yield "node_fault_timestamp_seconds", {"check": check, "status": status}, unix_time(since) if since else 0


class _FleetCollector(NamedTuple):
    nodes: list[FleetNode]
    undelivered: int

    def collect(self) -> list[GaugeMetricFamily]:
        families = {name: GaugeMetricFamily(_PREFIX + name, family.help) for name, family in _FAMILIES.items()}
        # Two host names can be equal once they are escaped. Keep one, because Prometheus refuses a repeated series.
        for host, node in {one_line(node.name): node for node in self.nodes}.items():
            for name, labels, value in _samples(node):
                families[name].add_sample(_PREFIX + name, {"host": host, **labels}, value)
        families["notices_undelivered"].add_metric([], self.undelivered)
        return [family for family in families.values() if family.samples]


def write_metrics(report_dir: Path, nodes: list[FleetNode], undelivered: int) -> None:
    """Write fleet.prom so that all users can read it, because node_exporter runs as its own user."""
    text = generate_latest(_FleetCollector(nodes, undelivered))
    write_atomically(report_dir / FILE, [text], 0o644, despite_the_umask=True)
