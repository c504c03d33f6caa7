"""The thresholds that the controller's rules hold a host to.

Stated values that gpu_info can answer are judged even where a probe was left out, skipped or stopped.

MERGED: rewrite this docstring.
"""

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
    """A play that calls the modules itself has no plan, so their thresholds serve too."""
    from_records = {key: value for record in host.own_records for key, value in record["thresholds"].items()}
    model = model or (host.info["model"] if host.info else None)
    return limits_for({**from_records, **host.plan["thresholds"]}, host.plan["model_thresholds"], model)


def thresholds_in_force(host: Host) -> Json:
    """What the probes' rules used. A probe's own options win here, though they do not bind the controller's rules."""
    planned, own = host.plan["thresholds"], dict[str, object]()
    for record in host.own_records:
        if record["thresholds"] != planned:
            own |= {key: value for key, value in record["thresholds"].items() if value != planned.get(key)}
    return planned | own if own else planned


def _by_one_probe(probe: Probe[Any], host: Host, info: Info) -> Iterator[Finding]:
    record = host.records.get(probe.name)
    if record and "from_run" in record:  # A merge kept it for its failure. It did not see the node as it is now.
        record = None
    tested = {gpu["pci_address"] for gpu in record["gpus"] if gpu["tested"]} if record else set()
    stated = record or host.plan  # A probe's own options can override the host's thresholds.
    if not (stated["thresholds"] or stated["model_thresholds"]):
        return
    for gpu in info["gpus"]:
        if gpu["uuid"] and not gpu["problem"]:
            limits = limits_for(stated["thresholds"], stated["model_thresholds"], gpu["name"])
            for finding in probe.judge_info(gpu, info, limits, gpu["pci_address"] in tested):
                yield with_subject(gpu_subject(gpu["pci_address"]), finding)


def stated_value_findings(host: Host) -> Iterator[Finding]:
    for probe in PROBES.values():
        yield from _by_one_probe(probe, host, host.info) if host.info else ()
