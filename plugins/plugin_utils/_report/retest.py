"""retest.txt: the hosts that failed, went untested, have an outlier or were held, for --limit @retest.txt.

After a test between nodes it also has sound nodes to pair them with.
"""

from __future__ import annotations

from ...module_utils._core.finding import UNFIT, affects_verdict
from ...module_utils._rules.controller_checks import OUTLIER
from .._internode.partners import partners_for
from .document import Document, records_between_nodes
from .patterns import pattern_for
from .report import Report

# An empty file would select every host.
_NONE = "# none\n"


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
    partners = partners_for(set(names), report.partners.places, statuses)
    return "".join(pattern_for(name, in_a_file=True) + "\n" for name in sorted([*names, *partners])) or _NONE
