"""Judges a saved host's records again, under other thresholds and waivers."""

from __future__ import annotations

from ...module_utils._core.record import Record
from ...module_utils._core.untyped import Json
from ...module_utils._judging.judge import judge_record
from ...module_utils._probes.catalog import PROBES
from ...module_utils._probes.vocabulary import BEARING_ON
from .._runs.run import Host
from .._runs.texts import is_as_saved, with_thresholds
from .._settings.policy import Policy, overridden


def _bearing_on(probe: str, general: Json, by_model: dict[str, Json]) -> list[tuple[str | None, str, object]]:
    given = ((model, key, value) for model, own in ((None, general), *by_model.items()) for key, value in own.items())
    return [each for each in given if each[1] in BEARING_ON[probe]]


def rejudge(host: Host, policy: Policy) -> None:
    """Apply the probes' rules again, under this policy, unless the same rules and limits have judged a record."""
    host.plan = {**host.plan, **overridden(host.plan, policy)}
    by_model = host.plan["model_thresholds"]

    def judged(record: Record) -> Record:
        probe, thresholds = record["probe"], record["thresholds"] | policy["thresholds"]
        before = _bearing_on(probe, record["thresholds"], record["model_thresholds"])
        if is_as_saved(record) and before == _bearing_on(probe, thresholds, by_model):
            return with_thresholds(record, thresholds, by_model)
        return judge_record(PROBES[probe], record, thresholds, by_model)

    host.records = {key: judged(record) for key, record in host.records.items()}
    host.verdict = None
