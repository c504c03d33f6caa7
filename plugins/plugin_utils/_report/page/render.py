"""report.html: one page that holds its own styles, scripts and data."""

from __future__ import annotations

import base64
import hashlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from markupsafe import Markup

from ....module_utils._core.subject import kind_noun, subject_label
from ....module_utils._core.units import format_duration, unix_time
from ..._judge.upgrades import rate_label
from ..._settings.hostlists import fold_hosts
from ..document import RunReport
from ..job import ROLE_WORDS, ranks_by_host
from ..repairs import repair_rows, repairs_headline
from ..report import Report
from ..summary import caveats_of, fleet_headline, gate_headline, gate_rows
from ..templates import templates_in
from ..text import STATUS_WORDS, sentence
from .comparison import PeerGroups, histograms_by_model
from .formats import anchor, as_script_data, figure, node_link, node_link_list, part_link
from .heat_maps import fleet_maps
from .node_details import node_details
from .overview import COLUMNS, by_rack, domain_rows, node_rows, probe_coverage, versions_by_model
from .repairs import REPAIR_BADGES
from .to_do import to_dos

_HERE = Path(__file__).parent
_LONGEST_SHORT_NAME = 24
_STYLES = ("base", "tables", "overview", "todo", "map", "fleet", "node", "parts", "repairs", "job", "print")
_SCRIPTS = (
    *("dom", "data", "charts", "heatmap"),
    *("past", "findings", "instances", "subject", "links", "ports", "maps", "repairs", "ticket", "node"),
    *("query", "search", "table", "address", "theme", "printing", "main"),
)


_TEMPLATES = templates_in(_HERE / "templates")
_TEMPLATES.filters.update(anchor=anchor, figure=figure, fold_hosts=fold_hosts, sentence=sentence)
_TEMPLATES.filters.update(noun=kind_noun, subject_label=subject_label, rate_label=rate_label)
_TEMPLATES.globals.update(node_link=node_link, node_link_list=node_link_list, part_link=part_link)
_TEMPLATES.globals["words"] = STATUS_WORDS | {"skip": "skipped", "waived": "waived"}


def _concatenated(folder: str, names: tuple[str, ...], suffix: str) -> str:
    return "\n".join((_HERE / folder / f"{name}{suffix}").read_text(encoding="utf-8") for name in names)


def _duration(run: RunReport) -> str | None:
    """A run that only judged saved runs again has no duration, as it measured nothing."""
    if run["sources"] or not run["ended_at"]:
        return None
    return format_duration(unix_time(run["ended_at"]) - unix_time(run["started_at"]))


def render_page(report: Report) -> Iterator[str]:
    document = report.document
    peer_groups = PeerGroups(document["fleet"]["groups"])
    # This call also fills `peer_groups`, so it must come before the histograms are made.
    details, shared = node_details(report, peer_groups)
    script = f'"use strict";\n{_concatenated("scripts", _SCRIPTS, ".js")}'
    gate, nodes = gate_rows(document), node_rows(report)
    repairs = repair_rows(report.run, report.repairs)
    longest_name = max((len(node.name) for node in nodes), default=0)
    page = _TEMPLATES.get_template("report.html.j2")
    return page.generate(
        document,
        headline=fleet_headline(document),
        notices=list(caveats_of(document)),
        duration=_duration(document["run"]),
        levels=list(dict.fromkeys(host["level"] for host in report.hosts.values() if host["level"])),
        models=Counter(gpu["name"] for host in report.hosts.values() for gpu in host["gpus"] if gpu["name"]),
        causes=report.causes,
        gate_headline=gate_headline(document),
        gate_rows=gate,
        to_dos=to_dos(report, gate, repairs),
        job_ranks=ranks_by_host(document["job"]) if document["job"] else [],
        role_words=ROLE_WORDS,
        repair_rows=repairs,
        repairs_headline=repairs_headline(repairs),
        repair_badges=REPAIR_BADGES,
        probes=probe_coverage(report),
        nodes=nodes,
        domains=domain_rows(report),
        racks=by_rack(nodes),
        longest_name=longest_name,
        long_names=longest_name > _LONGEST_SHORT_NAME,
        not_loaded=Counter(node.status for node in nodes if node.missed_load),
        has_racks=any(node.rack for node in nodes),
        columns=COLUMNS,
        spreads=histograms_by_model(peer_groups.groups.values()),
        versions=versions_by_model(report),
        style=Markup(_concatenated("styles", _STYLES, ".css")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        details=details,
        shared=shared,
        maps=as_script_data(maps) if (maps := fleet_maps(report)) else None,
    )
