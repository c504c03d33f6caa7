"""The conditions of an acceptance: which tests ran with which settings, what was not tested, and the limits used."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ....module_utils._core.record import Bounds, Record
from ....module_utils._core.subject import Kind
from ....module_utils._core.units import format_bytes, format_duration, plural
from ....module_utils._core.untyped import Json
from ....module_utils._probes.catalog import CHOOSABLE_PROBES, PROBES
from ....module_utils._probes.declarations import METRICS, THRESHOLDS
from ....module_utils._rules.shared_rules import SKIPPED
from ..._state.faults import probe_ran
from ..._state.thresholds import thresholds_in_force
from ..report import Report
from ..summary import trays_without_an_nvlink_test
from ..text import minute, sentence
from .wording import by_check, hosts_by_value, statements_of, value_in_words

# These parameters differ from node to node, and do not make a test harder or lighter.
_PER_NODE_PARAMETERS = dict.fromkeys(("seed", "agenda", "address", "rack", "group", "ports"))
_LONGEST_LIST = 8


class ProbeRow(NamedTuple):
    probe: str
    loads: bool
    settings: str
    when: str
    hosts: list[str]


class Gap(NamedTuple):
    check: str | None
    text: str
    hosts: list[str]


class ThresholdRow(NamedTuple):
    name: str
    value: str
    model: str | None
    default: str | None
    hosts: list[str]


class LimitRow(NamedTuple):
    label: str
    unit: str
    warn: str | None
    fail: str | None


def _parameter_text(key: str, value: object) -> str:
    name, _, unit = key.rpartition("_")
    if isinstance(value, (int, float)) and unit in ("bytes", "s"):
        key, value = name, (format_bytes if unit == "bytes" else format_duration)(value)
    elif isinstance(value, (list, dict)):  # Show only names, as a command or a variable's value may be confidential.
        names = [str(each.get("name") if isinstance(each, dict) else each) for each in value]
        value = " ".join(names) if len(names) <= _LONGEST_LIST else len(names)
    return key.replace("_", " ") + ("" if value is True else f" {value_in_words(value)}")


def _parameters_text(parameters: Json) -> str:
    given = ((key, value) for key, value in parameters.items() if value not in (None, False, [], {}))
    return sentence(", ".join(_parameter_text(key, value) for key, value in given), 400)


def _period(first: str, last: str) -> str:
    first, last = minute(first), minute(last)
    return first if first == last else f"{first} to {last[11:] if first[:10] == last[:10] else last}"


def _records_by_probe(report: Report) -> dict[str, list[tuple[str, Record]]]:
    by_probe: dict[str, list[tuple[str, Record]]] = {name: [] for name in CHOOSABLE_PROBES}
    for name in report.hosts:
        for record in report.run.hosts[name].records.values():
            if record["probe"] in by_probe:
                by_probe[record["probe"]].append((name, record))
    return by_probe


def _tested_anything(record: Record) -> bool:
    if not probe_ran(record) or record["node"].get("not_applicable"):
        return False
    return not PROBES[record["probe"]].tests_gpus or any(gpu["tested"] for gpu in record["gpus"])


def tests_of(report: Report) -> Iterator[ProbeRow]:
    for probe, records in _records_by_probe(report).items():
        ran = [(name, record) for name, record in records if _tested_anything(record)]
        for parameters, own in hosts_by_value((each, each[1]["parameters"] | _PER_NODE_PARAMETERS) for each in ran):
            times, hosts = [record["started_at"] for _, record in own], list(dict.fromkeys(name for name, _ in own))
            settings, describe = _parameters_text(parameters), PROBES[probe].options.describe
            if describe and not own[0][1]["parameters"]:  # A probe with no options says in words what it does.
                settings = describe({})
            yield ProbeRow(probe, PROBES[probe].loads, settings, _period(min(times), max(times)), hosts)


def _gaps_of_absent_probes(report: Report) -> Iterator[Gap]:
    between_nodes = [name for name, probe in PROBES.items() if probe.spans_nodes]
    alike, without_network_test = defaultdict(list), []
    for name, host in report.hosts.items():
        absent = tuple(probe for probe in CHOOSABLE_PROBES if probe not in host["probes"])
        alike[tuple(probe for probe in absent if probe not in between_nodes)].append(name)
        if any(probe in absent for probe in between_nodes):
            without_network_test.append(name)
    if without_network_test:
        yield Gap(None, "The network between the nodes: its cables and switches carried no test.", without_network_test)
    if trays := trays_without_an_nvlink_test(report.document):
        yield Gap(None, "NVLink between the trays: no test sent data from one tray to another.", trays)
    for probes, hosts in alike.items():
        if len(probes) == len(CHOOSABLE_PROBES) - len(between_nodes):
            yield Gap(None, "Anything: no probe gave a result.", hosts)
        elif probes:
            yield Gap(None, f"{plural(len(probes), 'probe')} did not run: {', '.join(probes)}.", hosts)


def gaps_of(report: Report) -> Iterator[Gap]:
    yield from _gaps_of_absent_probes(report)
    skips = [
        (name, each) for name, host in report.hosts.items() for each in host["findings"] if each["status"] == "skip"
    ]
    for alike in by_check(skips):
        if alike.check == SKIPPED.name:
            by_message = defaultdict(list)
            for name, finding in alike.findings:
                by_message[finding["message"]].append((name, finding))
            yield from (Gap(None, *statement) for own in by_message.values() for statement in statements_of(own))
        else:
            yield from (Gap(alike.check, *statement) for statement in statements_of(alike.findings, 2))


def settings_of(report: Report) -> list[ThresholdRow]:
    """List the thresholds that were set, except expected_*, which are shown in the section on the purchase order."""
    hosts = report.run.hosts
    found: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    policies = (
        (name, (thresholds_in_force(hosts[name]), hosts[name].plan["model_thresholds"])) for name in report.hosts
    )
    for (general, by_model), names in hosts_by_value(policies):
        for model, thresholds in (("", general), *by_model.items()):
            for key, value in thresholds.items():
                if value is not None and not key.startswith("expected_"):
                    found[key, model, ", ".join(value) if isinstance(value, list) else value_in_words(value)] += names
    defaults = {name: value_in_words(each.default) for name, each in THRESHOLDS.items() if each.default is not None}
    return [
        ThresholdRow(key, value, model or None, defaults.get(key), found[key, model, value])
        for key, model, value in sorted(found)
    ]


def _range_text(values: set[float | None]) -> str | None:
    if not (known := [value for value in values if value is not None]):
        return None
    ends = (f"{value:,.0f}" if value >= 100 else f"{value:.3g}" for value in (min(known), max(known)))
    return "\N{EN DASH}".join(dict.fromkeys(ends))


def _saved_bounds(report: Report) -> dict[tuple[Kind, str | None], list[dict[str, Bounds]]]:
    """Collect the limits that the rules saved in the records, by kind of subject and model."""
    found: dict[tuple[Kind, str | None], list[dict[str, Bounds]]] = defaultdict(list)
    for table in (table for name in report.hosts for table in report.fleet.measured[name].tables if any(table.bounds)):
        tested = [(index, entry["name"]) for index, entry in enumerate(table.view.peers) if entry["tested"]]
        if len(table.bounds) == 1:  # All entries have the same limits, so one entry of each model is enough.
            tested = [(0, model) for model in {model for _index, model in tested}]
        for index, model in tested:
            own = found[table.scope.kind, model]
            if not own or own[-1] != table.bounds[index]:
                own.append(table.bounds[index])
    return found


def _limit_rows(kind: Kind, saved: list[dict[str, Bounds]]) -> Iterator[LimitRow]:
    for (metric_kind, key), metric in METRICS.items():
        if metric_kind == kind and metric.bounds:
            own = [each[key] for each in saved if key in each]
            warn, fail = _range_text({each["warn"] for each in own}), _range_text({each["fail"] for each in own})
            if warn or fail:
                yield LimitRow(
                    metric.label + (", at most" if metric.better == "lower" else ""), metric.unit, warn, fail
                )


def limits_by_model(report: Report) -> list[tuple[str, list[LimitRow]]]:
    """List the limits that were applied, for each model of GPU, link, port or group of nodes."""
    by_model: dict[str, list[LimitRow]] = defaultdict(list)
    for (kind, model), saved in _saved_bounds(report).items():
        by_model[f"Ports of {model}" if kind == "port" else model or kind] += list(_limit_rows(kind, saved))
    return [(model, rows) for model, rows in by_model.items() if rows]
