"""The thresholds that apply to a host, and the checks of its gpu_info against the values that the user expects."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ...module_utils._core.finding import Finding, with_subject
from ...module_utils._core.info import Info
from ...module_utils._core.probe import Probe
from ...module_utils._core.subject import gpu_subject
from ...module_utils._core.threshold import Limits, limits_for
from ...module_utils._core.untyped import Json
from ...module_utils._probes.catalog import PROBES
from .._runs.run import Host


def limits_of_host(host: Host, model: str | None = None) -> Limits:
    """Return the thresholds for checks that the controller makes. The plan's values win over those in the records.

    The records' thresholds matter when a user's play calls the probe modules directly, as it then has no plan.
    """
    from_records = {key: value for record in host.own_records for key, value in record["thresholds"].items()}
    if not model:
        model = host.info["model"] if host.info else None
    return limits_for({**from_records, **host.plan["thresholds"]}, host.plan["model_thresholds"], model)


def thresholds_in_force(host: Host) -> Json:
    """Return the thresholds that the probes' rules used. Here a probe's own options win over the plan."""
    planned = host.plan["thresholds"]
    overrides: Json = {}
    for record in host.own_records:
        if record["thresholds"] != planned:
            overrides |= {key: value for key, value in record["thresholds"].items() if value != planned.get(key)}
    return planned | overrides if overrides else planned


def stated_value_findings(host: Host) -> Iterator[Finding]:
    """Check gpu_info against expected values, such as the GPU model, even if the probe that checks them never ran."""
    if host.info:
        for probe in PROBES.values():
            yield from _stated_value_findings_of(probe, host, host.info)


def _stated_value_findings_of(probe: Probe[Any], host: Host, info: Info) -> Iterator[Finding]:
    record = host.records.get(probe.name)
    if record and "from_run" in record:  # A merge kept this record from an earlier run. The node may have changed.
        record = None
    tested = {gpu["pci_address"] for gpu in record["gpus"] if gpu["tested"]} if record else set()
    stated = record or host.plan  # A probe's own options can override the host's thresholds.
    if not (stated["thresholds"] or stated["model_thresholds"]):
        return
    for gpu in info["gpus"]:
        if gpu["uuid"] and not gpu["problem"]:
            limits = limits_for(stated["thresholds"], stated["model_thresholds"], gpu["name"])
            for finding in probe.judging.judge_info(gpu, info, limits, gpu["pci_address"] in tested):
                yield with_subject(gpu_subject(gpu["pci_address"]), finding)
