"""On how many nodes each probe ran. The findings say what it found."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from ....module_utils._core.finding import UNFIT
from ..document import HostReport
from ..report import Report


class Reach(NamedTuple):
    probe: str
    complete: int  # nodes on which it tested all of its subjects
    skipped: int  # nodes on which it did not run, had nothing to test, or was excused from a part
    incomplete: int


def _outcomes(host: HostReport) -> dict[str, str]:
    """For each probe, a field of Reach."""
    outcomes = dict.fromkeys((record["probe"] for record in host["probes"].values()), "skipped")
    for probe in (record["probe"] for record in host["probes"].values() if record.get("status") != "skip"):
        if probe in host["tested"]:
            outcomes[probe] = "complete"
        elif host["status"] in UNFIT:
            outcomes[probe] = "incomplete"
    return outcomes


def reach_of_probes(report: Report) -> list[Reach]:
    tally = Counter(each for host in report.hosts.values() for each in _outcomes(host).items())
    probes = dict.fromkeys(probe for probe, _outcome in tally)
    return [Reach(probe, *(tally[probe, outcome] for outcome in Reach._fields[1:])) for probe in probes]
