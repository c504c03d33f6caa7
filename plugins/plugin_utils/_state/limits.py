"""The thresholds that the controller's rules hold a host to."""

from __future__ import annotations

from ...module_utils._core.threshold import Limits, limits_for
from ...module_utils._core.untyped import Json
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
