"""Writes retest.txt, the hosts to test again with `--limit @retest.txt`.

The file lists the hosts that failed, went untested, have an outlier or were held by the gate. After a test between
nodes it also lists sound nodes to pair them with.
"""

from __future__ import annotations

from ...module_utils._core.finding import UNFIT, affects_verdict
from ...module_utils._rules.controller_checks import OUTLIER
from .._rounds.partners import partners_for
from .document import Document, records_between_nodes
from .playbook_command import pattern_for
from .report import Report

# Written if there is nothing to retest. With an empty file, --limit would select every host.
_NO_HOSTS = "# none\n"


def hosts_to_retest(document: Document) -> list[str]:
    return [
        name
        for name, host in document["hosts"].items()
        if host["status"] in UNFIT
        or (host["gate"] and host["gate"]["needs_retest"])
        or any(found["check"] == OUTLIER.name and affects_verdict(found) for found in host["findings"])
    ]


def render_retest(report: Report) -> str:
    names = hosts_to_retest(report.document)
    statuses = {name: record["status"] for name, record in records_between_nodes(report.document).items()}
    partners = partners_for(set(names), report.partners.locations, statuses)
    partners += [tray for name in names if name in statuses for tray in report.partners.whole_domain_for(name)]
    return "".join(pattern_for(name, in_a_file=True) + "\n" for name in sorted({*names, *partners})) or _NO_HOSTS
