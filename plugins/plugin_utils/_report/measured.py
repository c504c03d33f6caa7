"""What to call the two values of a finding, `measured` and `limit`. They are not always a figure and its limit."""

from __future__ import annotations

from ...module_utils._core.finding import Finding
from ...module_utils._probes.catalog import PROBES
from ...module_utils._rules.controller_checks import DRIFT, IDENTITY, LATE, STANDING, SWAPPED

# Here `measured` holds a name or a serial number.
_SAID_BY_THE_MESSAGE = (STANDING.name, SWAPPED.name, IDENTITY.name, LATE.name)
_LABELS = {
    DRIFT.name: ("found", "usual"),
    **{
        name: ("digest", "the majority's digest")
        for probe in PROBES.values()
        for rules in probe.fleet_rules.digest_rules
        for name in rules.failures
    },
}


def labelled_values(finding: Finding) -> dict[str, object]:
    """Return the values that are worth showing beside the finding's message."""
    if finding["check"] in _SAID_BY_THE_MESSAGE:
        return {}
    values = zip(_LABELS.get(finding["check"], ("measured", "limit")), (finding["measured"], finding["limit"]))
    return {label: value for label, value in values if value is not None}
