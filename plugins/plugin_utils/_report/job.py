"""A job's diagnosis as text, and the command that tests its suspects."""

from __future__ import annotations

import textwrap
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ...module_utils._core.untyped import Json
from .._diagnosis.diagnosis import Diagnosis, RankReport
from .._runs.run import Run
from .._settings.hostlists import natural_order
from .._settings.names import PREFIX
from .playbook_command import playbook_command
from .text import sentence

ROLE_WORDS = {"first": "first fault", "followed": "followed", "application": "application", "other": "other"}
_WIDTH = 120
_MOST_HOSTS_TO_TEST = 64


class JobReport(Diagnosis):
    command: str | None  # tests the suspects' nodes, once they are idle


class HostRanks(NamedTuple):
    host: str | None
    ranks: list[RankReport]


def job_report(run: Run, diagnosis: Diagnosis) -> JobReport:
    names = list(dict.fromkeys(suspect["host"] for suspect in diagnosis["suspects"] if suspect["host"]))
    if not names or len(names) > _MOST_HOSTS_TO_TEST or diagnosis["cause"] == "contention":
        return {**diagnosis, "command": None}
    first = run.hosts[names[0]]
    if first.plan["is_standalone"]:
        return {**diagnosis, "command": "fleetcheck-gpu check --level standard"}
    variables: Json = {f"{PREFIX}level": "standard"}
    if any(suspect["port"] for suspect in diagnosis["suspects"]):
        # A link is tested against other nodes. With two of them, the test can tell which end is at fault.
        partners = [name for name, host in run.hosts.items() if name not in names and not host.problems]
        names += sorted(partners, key=natural_order)[:2]
        variables[f"{PREFIX}internode"] = len(names) > 1
    if invocation := first.plan["invocation"]:
        variables |= invocation["variables"]
    return {**diagnosis, "command": playbook_command(first, names, variables)}


def ranks_by_host(job: JobReport) -> list[HostRanks]:
    by_host = defaultdict(list)
    for rank in job["ranks"]:
        by_host[rank["host"]].append(rank)
    return [HostRanks(host, ranks) for host, ranks in by_host.items()]


def _wrapped(text: str, first: str, rest: str) -> list[str]:
    return textwrap.wrap(sentence(text), _WIDTH, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False)


def job_lines(job: JobReport, most_events: int | None = None) -> Iterator[str]:
    yield sentence(job["answer"])  # It stays on one line, so that it can be searched for and pasted.
    for line in job["evidence"]:
        yield from _wrapped(line, "  - ", "    ")
    for line in job["not_seen"]:
        yield from _wrapped(line, "  ! ", "    ")
    events = job["events"]
    if most_events and len(events) > most_events:
        first = next((place for place, event in enumerate(events) if event["role"] == "first"), len(events))
        start = max(min(first - 2, len(events) - most_events), 0)
        yield f"  {most_events} of {len(events):,} events; report.txt has them all:"
        events = events[start : start + most_events]
    for event in events:
        yield f"  {event['at']}  {ROLE_WORDS[event['role']]:<11}  " + sentence(
            f"{event['where']}: {event['text']}", 200
        )
    if job["command"]:
        yield "  To test the suspects" + (", once the job has ended:" if job["is_running"] else ":")
        yield f"    {job['command']}"
