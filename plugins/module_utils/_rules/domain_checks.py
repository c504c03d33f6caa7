"""Declares the checks of an NVLink domain and its trays. A tray makes some alone, and the controller the others."""

from __future__ import annotations

from .._core.finding import Check, Finding
from .._core.input import parse_boolean, parse_integer
from .._core.repair import CONFIGURE, SERVICE
from .._core.threshold import Threshold

MIN_TRAYS: Threshold[int | None] = Threshold(
    "min_domain_trays",
    lambda value, name: parse_integer(value, name, 1),
    None,
    "The fewest trays that a tray's NVLink domain must have.",
)
REQUIRE_IMEX: Threshold[bool | None] = Threshold(
    "require_imex",
    parse_boolean,
    None,
    "Whether IMEX must run on a tray. By default, if its service is enabled and lists nodes.",
)
THRESHOLDS = (MIN_TRAYS, REQUIRE_IMEX)

WRONG_CLIQUE = Check(
    "domain.wrong_clique",
    "fail: a tray is outside its rack's NVLink domains, or a GPU outside its tray's; "
    "warn if two trays share another domain, and no size is stated; error: it differs only from another run's trays",
    "Jobs then reach it over the network, without notice and at a fraction of NVLink's rate.",
    "Check the rack's NVLink partitions, then reset the tray's GPUs. If the partitions were changed on purpose, run "
    "the passive level on the whole rack, and state min_domain_trays.",
    repair=CONFIGURE,
    thresholds=(MIN_TRAYS,),
)
TRAYS = Check(
    "domain.trays",
    "fail: an NVLink domain has fewer trays than stated; warn: fewer than like domains; "
    "skip: the missing trays may be hosts that were not read; error: another run had most of the rack elsewhere",
    "A job that is sized for a whole rack does not fit, or runs partly over the network.",
    "Find the missing trays, and check the rack's NVLink partitions. If this is by design, state min_domain_trays.",
    repair=SERVICE,
    thresholds=(MIN_TRAYS,),
)
IMEX_DOWN = Check(
    "imex.down",
    "fail: IMEX is meant to run on a tray, and does not, or reaches none of the other trays",
    "No job can use NVLink between this tray and another.",
    "Read nvidia-imex's log, check its list of nodes and its TCP port, start it, and retest. If it is started for "
    "each job, set require_imex to false.",
    repair=CONFIGURE,
    thresholds=(REQUIRE_IMEX,),
    is_transient=True,
)
IMEX_DEGRADED = Check(
    "imex.degraded",
    "warn: IMEX is meant to run, and is not ready, or misses nodes for which no other finding accounts",
    "Jobs that include a missing node fail when they start.",
    "Run nvidia-imex-ctl -N. Start IMEX on the nodes that it misses, or take them out of its list.",
    repair=CONFIGURE,
    thresholds=(REQUIRE_IMEX,),
)


def domain_to_rejoin(finding: Finding) -> str | None:
    """Return the domain of the rack's other trays, if the finding says that a whole tray is outside it."""
    if finding["check"] == WRONG_CLIQUE.name and finding["limit"] and not finding["gpu"]:
        return str(finding["limit"])
    return None
