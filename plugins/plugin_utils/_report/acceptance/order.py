"""Compares the purchase order (the expected_* thresholds) with what was delivered.

Whether the two agree is read from the checks' findings, so acceptance.html cannot contradict a verdict.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from ....module_utils._core.approved import size_in_bytes
from ....module_utils._core.finding import Finding, check_named, original_check
from ....module_utils._core.info import GpuInfo, Info
from ....module_utils._core.record import entries_of
from ....module_utils._core.threshold import Limits, Threshold, limits_for, limits_for_part
from ....module_utils._core.units import format_bytes
from ....module_utils._core.untyped import Json
from ....module_utils._probes.catalog import CHOOSABLE_PROBES, PROBES
from ....module_utils._probes.declarations import THRESHOLDS
from ....module_utils._rules import expectations
from ....module_utils._rules.domain_checks import MIN_TRAYS, TRAYS
from ....module_utils._rules.expectations import EXPECTED, EXPECTED_GPU_MEMORY
from ....module_utils._rules.nic_errors import CARD
from ....module_utils._rules.ports import IGNORE_PORTS, is_ignored
from ....module_utils._rules.shared_rules import EXPECTED_GPU_COUNT
from ..._judge.fleet import unmatched_models
from ..._runs.run import Host
from ..._state.thresholds import limits_of_host, thresholds_in_force
from ..._state.traits import TRAITS
from ..report import Report
from .conclusion import Point
from .wording import findings_in_words, hosts_by_value, value_in_words

# One delivered value: the threshold's name, the part's model (which may have thresholds of its own), and the value.
# The value is None if it could not be judged.
Delivered = tuple[str, "str | None", object]

_PORTS, _PORT_RATE, _PORT_FIRMWARE = "expected_ports", "expected_port_rate_gbit", "expected_port_firmware"
_PORT_THRESHOLDS = (_PORT_RATE, _PORT_FIRMWARE)
_LINK_THRESHOLDS = (expectations.EXPECTED_PCIE_GEN, expectations.EXPECTED_PCIE_WIDTH)
_THRESHOLDS_OF_EXPECTED = (*EXPECTED.thresholds, *_LINK_THRESHOLDS)
_AND = " and "  # between the values of a node whose parts differ
LABELS = {
    expectations.EXPECTED_MODEL.name: "GPU model",
    EXPECTED_GPU_COUNT.name: "GPU count",
    expectations.EXPECTED_GPU_MEMORY.name: "GPU memory",
    expectations.EXPECTED_PART_NUMBER.name: "GPU part number",
    expectations.EXPECTED_INFOROM.name: "InfoROM",
    **{each.threshold.name: each.label[0].upper() + each.label[1:] for each in TRAITS.values() if each.threshold},
    _PORTS: "Active network ports",
    _PORT_RATE: "Port rate in Gbit/s",
}
_TRAITS_BY_PROBE = {
    name: traits
    for name, probe in PROBES.items()
    if (
        traits := [
            (t.threshold.name, t)
            for t in probe.fleet_rules.traits
            if t.threshold and t.threshold.name not in _PORT_THRESHOLDS
        ]
    )
}
# For each threshold, the probes that check it.
_PROBES_BY_THRESHOLD = {
    each.name: [name]
    for name, probe in PROBES.items()
    for each in (*probe.judging.thresholds, *probe.judging.info_thresholds)
}
_PROBES_BY_THRESHOLD[EXPECTED_GPU_COUNT.name] = [name for name, probe in CHOOSABLE_PROBES.items() if probe.tests_gpus]
_ORDERED_GPU_FIELDS = itemgetter(
    *("name", "memory_total_bytes", "part_number", "inforom_version", "vbios_version", "ecc_enabled"),
    *("power_limit_w", "max_pcie_gen", "max_pcie_width", "c2c"),
)
ORDERED = [THRESHOLDS[name] for name in dict.fromkeys([*LABELS, *THRESHOLDS]) if name.startswith("expected_")]
# The worst comes first.
_RESULTS = ("Differs", "Differs, waived", "Not retested", "Not judged", "Warning", "As ordered", "Not stated")


def _delivered_gpu(gpu: GpuInfo, info: Info) -> Iterator[Delivered]:
    size, has_pcie_link = gpu["memory_total_bytes"], not gpu["c2c"]
    for threshold, value in (
        (expectations.EXPECTED_MODEL, gpu["name"]),
        (expectations.EXPECTED_GPU_MEMORY, format_bytes(size) if size else None),
        (expectations.EXPECTED_PART_NUMBER, gpu["part_number"]),
        (expectations.EXPECTED_INFOROM, gpu["inforom_version"]),
        (expectations.EXPECTED_DRIVER, info["driver_version"]),
        (expectations.EXPECTED_VBIOS, gpu["vbios_version"]),
        (expectations.EXPECTED_ECC, gpu["ecc_enabled"]),
        (expectations.EXPECTED_POWER_LIMIT, expectations.power_limit_in_force_w(gpu)),
        (expectations.EXPECTED_PCIE_GEN, gpu["max_pcie_gen"] if has_pcie_link else None),
        (expectations.EXPECTED_PCIE_WIDTH, gpu["max_pcie_width"] if has_pcie_link else None),
    ):
        yield threshold.name, gpu["name"] or info["model"], value if gpu["uuid"] and not gpu["problem"] else None


def _delivered_ports(all_ports: Sequence[Any], limits: Limits) -> Iterator[Delivered]:
    ordered_rate = limits[THRESHOLDS[_PORT_RATE]]

    def is_as_fast_as_ordered(port: Any) -> bool:
        """Like the checks, count a port that has the ordered rate, even an Ethernet port that is otherwise too slow."""
        can_send = (port["role"], port["state"]) == ("data", "ACTIVE") and port["has_gid"] is not False
        return bool(ordered_rate and can_send and (port["port_rate_gbit"] or 0) >= ordered_rate)

    ports = [port for port in all_ports if port["carries_jobs"] or is_as_fast_as_ordered(port)]
    if limits[IGNORE_PORTS]:
        ports = [port for port in ports if not is_ignored(port["id"], limits)]
    yield _PORTS, None, len(ports) or None
    for name, rate, firmware in set(map(itemgetter("name", "port_rate_gbit", "firmware"), ports)):
        yield from ((_PORT_RATE, name, rate), (_PORT_FIRMWARE, name, firmware))


def _never_applied(host: Host) -> Iterator[Delivered]:
    """Yield as "not judged" each threshold that was set only in the options of a probe that does not check it."""
    if (in_force := thresholds_in_force(host)) is host.plan["thresholds"]:
        return
    own = {key: record["thresholds"] for key, record in host.records.items() if "from_run" not in record}
    for name in in_force.keys() & LABELS.keys():
        used = (own.get(probe, host.plan["thresholds"]).get(name) for probe in _PROBES_BY_THRESHOLD[name])
        if in_force[name] not in used:
            yield name, None, None


def delivered(host: Host, limits: Limits) -> frozenset[Delivered]:
    """Return the host's actual value for each item of a purchase order, such as GPU model and GPU count."""
    found = list(_never_applied(host))
    if info := host.info:
        gpus = info["gpus"]
        distinct_gpus = {
            (_ORDERED_GPU_FIELDS(gpu), gpu["enforced_power_limit_w"], not gpu["problem"]): gpu for gpu in gpus
        }
        found += [each for gpu in distinct_gpus.values() for each in _delivered_gpu(gpu, info)]
    for record in host.records.values():
        probe = PROBES[record["probe"]]
        if "from_run" in record:
            continue
        if probe.tests_gpus and record["node"]["gpu_count"] is not None:
            found.append((EXPECTED_GPU_COUNT.name, None, record["node"]["gpu_count"]))
        for name, trait in _TRAITS_BY_PROBE.get(probe.name, ()):
            found += [(name, None, value) for value in set(trait.values(record))]
        if probe.name in _PROBES_BY_THRESHOLD[_PORTS]:
            found += _delivered_ports(entries_of(record, "port"), limits)
    return frozenset(found)


class Terms(NamedTuple):
    """A node's purchase order. Nodes with equal terms and equal delivered values are compared only once."""

    thresholds: Json
    by_model: dict[str, Json]
    model: str | None


class OrderLine(NamedTuple):
    ordered: str | None
    found: str | None
    result: str
    message: str | None = None  # of the findings that gave the result


class OrderItem(NamedTuple):
    label: str
    lines: list[tuple[OrderLine, list[str]]]  # each line with its hosts

    @property
    def is_stated(self) -> bool:
        return any(line.ordered is not None for line, _hosts in self.lines)


def _limits(threshold: Threshold[Any], terms: Terms, model: str | None) -> Limits:
    if threshold.name in _PORT_THRESHOLDS:
        return limits_for_part(terms.thresholds, terms.by_model, terms.model, model)
    return limits_for(terms.thresholds, terms.by_model, model or terms.model)


def _is_unjudged(value: object, stated: object) -> bool:
    """For a value with no finding, tell whether its check cannot have run: the value is unknown or less than ordered.

    That happens, for example, while a fabric is down.
    """
    if isinstance(value, (int, float)) and isinstance(stated, (int, float)):
        return stated - value >= 1
    return value is None


def _stated_and_found(
    threshold: Threshold[Any], terms: Terms, values_found: frozenset[Delivered]
) -> Iterator[tuple[Any, OrderLine]]:
    """Yield a table line for each ordered value of this threshold. A node with two GPU models may have two values."""
    values = [(model, value) for name, model, value in values_found if name == threshold.name] or [(None, None)]
    by_stated: dict[str, tuple[Any, set[object]]] = {}
    for model, value in values:
        stated = _limits(threshold, terms, model)[threshold]
        by_stated.setdefault(repr(stated), (stated, set()))[1].add(value)
    for _, (stated, own) in sorted(by_stated.items()):
        found = _AND.join(sorted(map(value_in_words, own - {None}))) or None
        if stated is None:
            yield stated, OrderLine(None, found, "Not stated")
        else:
            result = "Not judged" if any(_is_unjudged(value, stated) for value in own) else "As ordered"
            yield stated, OrderLine(value_in_words(stated), found, result)


def _thresholds_of(finding: Finding) -> tuple[Threshold[Any], ...]:
    check = check_named(original_check(finding))
    return check.thresholds if check else ()


def _is_about(finding: Finding, threshold: Threshold[Any], stated: Any, line: OrderLine) -> bool:
    """Tell whether the finding is about this line of the purchase order."""
    check = original_check(finding)
    if check == EXPECTED.name:
        # This check covers many thresholds. Every run applies it anew, so an earlier failure adds nothing.
        if "earlier" in finding or threshold not in _THRESHOLDS_OF_EXPECTED or line.found == line.ordered:
            return False
        if threshold is EXPECTED_GPU_MEMORY:
            return finding["limit"] == size_in_bytes(stated)
        measured = finding["measured"]
        if isinstance(measured, (int, float)) and value_in_words(measured) not in str(line.found).split(_AND):
            return False
        return _has_limit(finding, stated)
    if threshold not in _thresholds_of(finding):
        return False
    if threshold.name == _PORTS:  # A port that is down is no difference if the others make up the order.
        return finding["subject"]["kind"] == "node" or line.found != line.ordered
    # A part may be held to another limit than this line's: that of its own model, or what its link can do.
    return "earlier" in finding or finding["subject"]["kind"] == "node" or _has_limit(finding, stated)


def _has_limit(finding: Finding, stated: Any) -> bool:
    return value_in_words(finding["limit"]) == value_in_words(stated)


def _bears_on_the_order(finding: Finding) -> bool:
    # This check reads the ordered rate only to know which cards carry jobs.
    if original_check(finding) == CARD.name:
        return False
    return finding["status"] != "skip" and any(threshold in ORDERED for threshold in _thresholds_of(finding))


def _result(finding: Finding) -> str:
    if "earlier" in finding:
        return "Not retested"
    if finding["status"] == "fail":
        return "Differs, waived" if "waived" in finding else "Differs"
    return "Warning" if finding["status"] == "warn" else "Not judged"


def _like_nodes(report: Report) -> Iterator[tuple[Terms, frozenset[Delivered], list[str]]]:
    hosts = report.run.hosts

    def terms_of(name: str) -> Terms:
        host = hosts[name]
        return Terms(
            thresholds_in_force(host), host.plan["model_thresholds"], host.info["model"] if host.info else None
        )

    for terms, names in hosts_by_value((name, terms_of(name)) for name in report.hosts):
        limits, alike = limits_for(*terms), defaultdict(list)
        for name in names:
            alike[delivered(hosts[name], limits)].append(name)
        yield from ((terms, values_found, own) for values_found, own in alike.items())


def _found_by_rules(findings: list[Finding], threshold: Threshold[Any], stated: Any, line: OrderLine) -> str | None:
    """Return the value that the rules objected to, where the node's own description of itself does not show it."""
    comparable = (each for each in findings if _has_limit(each, stated) and each["measured"] is not None)
    if not (measured := _AND.join(sorted({value_in_words(each["measured"]) for each in comparable}))):
        return line.found
    if threshold in _LINK_THRESHOLDS and any(each["check"] != EXPECTED.name for each in findings):
        return f"{measured} under load"
    return measured if line.found in (None, line.ordered) else line.found


def _judged_line(findings: list[Finding], threshold: Threshold[Any], stated: Any, line: OrderLine) -> OrderLine:
    """Return the line as one host's findings judge it."""
    if not (about_line := [finding for finding in findings if _is_about(finding, threshold, stated, line)]):
        return line
    result = min(map(_result, about_line), key=_RESULTS.index)
    worst = [finding for finding in about_line if _result(finding) == result]
    found = line.found if result == "Not retested" else _found_by_rules(worst, threshold, stated, line)
    return OrderLine(line.ordered, found, result, findings_in_words(worst))


def order_of(report: Report) -> list[OrderItem]:
    hosts_of: dict[str, dict[OrderLine, list[str]]] = {threshold.name: defaultdict(list) for threshold in ORDERED}
    for terms, values_found, names in _like_nodes(report):
        findings = {name: list(filter(_bears_on_the_order, report.hosts[name]["findings"])) for name in names}
        with_findings = [name for name in names if findings[name]]
        without_findings = [name for name in names if not findings[name]]
        for threshold in ORDERED:
            lines = hosts_of[threshold.name]
            for stated, line in _stated_and_found(threshold, terms, values_found):
                if stated is None:
                    lines[line] += names
                    continue
                lines[line] += without_findings
                for name in with_findings:
                    lines[_judged_line(findings[name], threshold, stated, line)].append(name)

    def item(name: str) -> OrderItem:
        lines = [(line, hosts) for line, hosts in hosts_of[name].items() if hosts]
        label = LABELS.get(name) or name.removeprefix("expected_").replace("_", " ")
        return OrderItem(label, sorted(lines, key=lambda each: (_RESULTS.index(each[0].result), -len(each[1]))))

    return [item(threshold.name) for threshold in ORDERED]


def order_reservations(report: Report, order: list[OrderItem]) -> Iterator[Point]:
    """Yield the conclusion's remarks on the purchase order: none was stated, or an item of it was not checked."""
    if any(host.plan["model_thresholds"] for host in report.run.hosts.values()):
        for model in unmatched_models(report.run):
            yield Point("Not judged", None, f"Thresholds were stated for {model}, but no part is of that model.", [])
    if not any(item.is_stated for item in order):
        yield Point(
            "No order", None, "Nothing was stated for these nodes, so they were not compared with an order.", []
        )
    unjudged: dict[str, dict[str, None]] = defaultdict(dict)  # the items' labels, by host
    for item in order:
        for host in (host for line, hosts in item.lines if line.result == "Not judged" for host in hosts):
            unjudged[host][item.label] = None
    for host, verdict in report.hosts.items():
        was_skipped = any((each["check"], each["status"]) == (TRAYS.name, "skip") for each in verdict["findings"])
        if was_skipped and limits_of_host(report.run.hosts[host])[MIN_TRAYS]:
            unjudged[host]["Trays in the NVLink domain"] = None
    for labels, hosts in hosts_by_value(unjudged.items()):
        yield Point("Not judged", None, f"Ordered, but not checked: {', '.join(labels)}.", hosts)
