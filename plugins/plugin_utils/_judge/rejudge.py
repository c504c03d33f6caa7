"""Judges a saved host's records again, under other thresholds and waivers."""

from __future__ import annotations

from ...module_utils._judging.judge import judge_record
from ...module_utils._probes.catalog import PROBES
from .._runs.run import Host
from .._settings.policy import Policy, override_policy


def rejudge(host: Host, policy: Policy) -> None:
    """Applies this release's rules to every record, under this policy."""
    host.plan = {**host.plan, **override_policy(host.plan, policy)}
    by_model = host.plan["model_thresholds"]
    host.records = {
        key: judge_record(PROBES[record["probe"]], record, record["thresholds"] | policy["thresholds"], by_model)
        for key, record in host.records.items()
    }
    host.verdict = None
