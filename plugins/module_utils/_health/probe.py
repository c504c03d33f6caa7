"""The health probe."""

from __future__ import annotations

from .._input import parse_duration
from .._node.kernel_log import read_log
from .._probe import Bench, Measured, Probe, entry
from .._worker.pool import Outcome
from . import rules
from .reader import read_health

_FROM_INVENTORY = (
    "vbios_version", "ecc_enabled", "mig_enabled", "persistence_mode", "compute_mode", "power_limit_w",
    "default_power_limit_w",
)  # fmt: skip


def measure(bench: Bench) -> Measured:
    """The survey has already read each GPU, with this probe's reader."""
    gpus = [
        entry(gpu, Outcome({key: gpu[key] for key in _FROM_INVENTORY} | gpu["health"]) if "health" in gpu else None)
        for gpu in bench.gpus
    ]
    log = read_log(bench.settings.kernel_log, bench.settings.host_root, bench.parameters["xid_lookback_s"])
    return Measured(gpus, {"kernel_log": log, **{key: bench.survey.node[key] for key in ("pci_count", "reserved")}})


HEALTH = Probe(
    name="health",
    arguments={"xid_lookback": {"type": "str", "default": "24h"}},
    parse=lambda given: {"xid_lookback_s": parse_duration(given["xid_lookback"], "xid_lookback", most=3650 * 86400)},
    work_s=lambda _parameters: 0.5,
    measure=measure,
    rules=rules.judge,
    loads=False,
    reader=read_health,
    measurements=(
        *_FROM_INVENTORY, "power_w", "temperature_c", "slowdown_margin_c", "memory_temperature_c",
        "max_memory_temperature_c", "clock_events", "ecc", "recovery_action", "nvlink", "fabric", "processes",
        "inforom_valid", "failed_calls",
    ),
)  # fmt: skip
