"""The thresholds that the controller's rules hold a host to."""

from __future__ import annotations

from ...module_utils._core.threshold import Limits, limits_for
from .._saved.run import Host


def limits_of_host(host: Host, model: str | None = None) -> Limits:
    """A play that calls the modules itself has no plan, so their thresholds serve too."""
    from_records = {key: value for record in host.records.values() for key, value in record["thresholds"].items()}
    model = model or (host.info["model"] if host.info else None)
    return limits_for({**from_records, **host.plan["thresholds"]}, host.plan["model_thresholds"], model)
