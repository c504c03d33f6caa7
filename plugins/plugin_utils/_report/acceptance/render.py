"""Writes acceptance.html, the record that buyer and vendor sign for a delivery. It has no script or external file."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from markupsafe import Markup, escape

from ..._state.state import MAX_HOST_ENTRIES
from ..report import Report
from ..templates import templates_in
from ..text import minute, one_line
from .conclusion import conclude, headline
from .conditions import gaps_of, limits_by_model, settings_of, tests_of
from .earlier_faults import EarlierFaults
from .order import order_of, order_reservations
from .provenance import measuring_releases, runs_of, serials_of
from .waivers import waivers_of
from .wording import NodeNames, listed

_HERE = Path(__file__).parent
_SHORT_NAME = 20


def _boxed(texts: list[str]) -> Markup:
    """Wrap each text in an <i> element. A loop in the template over every GPU of a large fleet would be slow."""
    lines = str(escape("\n".join(map(one_line, texts))))
    return Markup("<i>" + lines.replace("\n", "</i> <i>") + "</i>" if texts else "")


_TEMPLATES = templates_in(_HERE / "templates")
_TEMPLATES.filters.update(boxed=_boxed, listed=listed, minute=minute)


def render_acceptance(report: Report) -> Iterator[str]:
    earlier, order, hosts = EarlierFaults(report), order_of(report), report.hosts
    conclusion = conclude(report, earlier, list(order_reservations(report, order)))
    yield (
        _TEMPLATES.get_template("acceptance.html.j2").render(
            style=Markup((_HERE / "acceptance.css").read_text(encoding="utf-8")),
            run=report.document["run"],
            hosts=list(hosts),
            has_long_names=max(map(len, hosts), default=0) > _SHORT_NAME,
            nodes=NodeNames(len(hosts)),
            gpu_count=sum(len(host["gpus"]) for host in hosts.values()),
            levels=list(dict.fromkeys(host["level"] for host in hosts.values() if host["level"])),
            conclusion=conclusion,
            headline=headline(conclusion),
            tally=Counter(conclusion.states.values()),
            order=order,
            tests=list(tests_of(report)),
            releases=measuring_releases(report),
            settings=settings_of(report),
            limits_by_model=limits_by_model(report),
            gaps=list(gaps_of(report)),
            waivers=waivers_of(report),
            earlier=earlier,
            most_entries=MAX_HOST_ENTRIES,
            runs=runs_of(report, earlier.digests),
            serials=serials_of(report),
        )
    )
