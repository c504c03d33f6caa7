"""The tests that ran with their settings, and what was left untested."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ....module_utils._core.record import Record
from ....module_utils._core.units import format_bytes, format_duration, plural
from ....module_utils._core.untyped import Json
from ....module_utils._probes.catalog import PROBES
from ....module_utils._rules.shared_rules import SKIPPED
from ..report import Report
from ..text import sentence
from .findings import by_check
from .wording import hosts_by_value, minute, value_in_words

# These differ from node to node, and do not make a test harder or lighter.
_OF_ONE_NODE = dict.fromkeys(("seed", "agenda", "address", "rack", "group", "ports"))
_LONGEST_LIST = 8


class Test(NamedTuple):
    probe: str
    loads: bool
    settings: str
    when: str
    hosts: list[str]


class Gap(NamedTuple):
    check: str | None
    text: str
    hosts: list[str]


def _setting(key: str, value: object) -> str:
    name, _, unit = key.rpartition("_")
    if isinstance(value, (int, float)) and unit in ("bytes", "s"):
        key, value = name, (format_bytes if unit == "bytes" else format_duration)(value)
    elif isinstance(value, (list, dict)):  # Only names: a command or an environment may be the site's own affair.
        names = [str(each.get("name") if isinstance(each, dict) else each) for each in value]
        value = " ".join(names) if len(names) <= _LONGEST_LIST else len(names)
    return key.replace("_", " ") + ("" if value is True else f" {value_in_words(value)}")


def _settings(parameters: Json) -> str:
    given = ((key, value) for key, value in parameters.items() if value not in (None, False, [], {}))
    return sentence(", ".join(_setting(key, value) for key, value in given), 400)


def _period(first: str, last: str) -> str:
    first, last = minute(first), minute(last)
    return first if first == last else f"{first} to {last[11:] if first[:10] == last[:10] else last}"


def _records_by_probe(report: Report) -> dict[str, list[tuple[str, Record]]]:
    by_probe: dict[str, list[tuple[str, Record]]] = {name: [] for name in PROBES}
    for name in report.hosts:
        for record in report.run.hosts[name].records.values():
            by_probe[record["probe"]].append((name, record))
    return by_probe


def tests_of(report: Report) -> Iterator[Test]:
    for probe, records in _records_by_probe(report).items():
        ran = [
            (name, record)
            for name, record in records
            if not (record["node"]["skipped"] or record["node"]["problem"] or record["node"].get("not_applicable"))
        ]
        for parameters, own in hosts_by_value((each, each[1]["parameters"] | _OF_ONE_NODE) for each in ran):
            times, hosts = [record["started_at"] for _, record in own], list(dict.fromkeys(name for name, _ in own))
            yield Test(probe, PROBES[probe].loads, _settings(parameters), _period(min(times), max(times)), hosts)


def _not_run(report: Report) -> Iterator[Gap]:
    between_nodes = [name for name, probe in PROBES.items() if probe.spans_nodes]
    alike, alone = defaultdict(list), []
    for name, host in report.hosts.items():
        absent = tuple(probe for probe in PROBES if probe not in host["probes"])
        alike[tuple(probe for probe in absent if probe not in between_nodes)].append(name)
        alone += [name] * any(probe in absent for probe in between_nodes)
    if alone:
        yield Gap(None, "The network between the nodes: its cables and switches carried no test.", alone)
    for probes, hosts in alike.items():
        if len(probes) == len(PROBES) - len(between_nodes):
            yield Gap(None, "Anything: no probe gave a result.", hosts)
        elif probes:
            yield Gap(None, f"{plural(len(probes), 'probe')} did not run: {', '.join(probes)}.", hosts)


def gaps_of(report: Report) -> Iterator[Gap]:
    yield from _not_run(report)
    skips = [
        (name, each) for name, host in report.hosts.items() for each in host["findings"] if each["status"] == "skip"
    ]
    whole_probes = defaultdict(list)
    for alike in by_check(skips):
        if alike.check == SKIPPED.name:
            for name, finding in alike.findings:
                whole_probes[sentence(finding["message"], 240)].append(name)
        else:
            yield Gap(alike.check, alike.told(2), alike.hosts)
    yield from (Gap(None, message, hosts) for message, hosts in whole_probes.items())
