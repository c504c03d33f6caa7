"""The unified-memory probe."""

from __future__ import annotations

from .._input import MIB, parse_bytes
from .._probe import Bench, Measured, Probe
from . import rules
from .worker import trace_round_trip


def measure(bench: Bench) -> Measured:
    confidential = bench.survey.node["confidential_computing"]
    return Measured(bench.load(lambda gpu: bench.task(trace_round_trip, gpu, confidential_computing=confidential)))


UVM = Probe(
    name="uvm",
    arguments={"size": {"type": "str", "default": "4MiB"}},
    parse=lambda options: {"size_bytes": parse_bytes(options["size"], "size", MIB, 256 * MIB)},
    work_s=lambda _parameters: 1.0,
    measure=measure,
    rules=rules.judge,
    annotate=rules.annotate,
    needs_kernel_log=False,
    measurements=(
        "diagnosis", "platform", "attributes", "compute_capability", "traced", "cupti_absent_because", "steps",
        "touched_bytes", "data_intact", "h2d_bytes", "d2h_bytes", "cpu_faults", "gpu_faults", "records",
        "dropped_records", "demand_h2d_gbs", "demand_d2h_gbs", "prefetch_h2d_gbs",
    ),
)  # fmt: skip
