"""The unified-memory (UVM) probe: moves managed memory to each GPU and back, checks it, and counts the migrations."""

from __future__ import annotations

from ..._core.input import parse_bytes
from ..._core.probe import ON_AN_IDLE_NODE, Execution, Judging, Options, Probe, Retest, Scope
from ..._core.probe_context import Measurements
from ..._core.units import MIB, format_bytes
from . import record, rules
from .record import UvmGpu, UvmParameters
from .worker import trace_round_trip

UVM: Probe[UvmParameters] = Probe(
    name="uvm",
    module="gpu_uvm_probe",
    loads=True,
    options=Options(
        arguments={"size": {"type": "str", "default": "4MiB"}},
        parse=lambda options: {"size_bytes": parse_bytes(options["size"], "size", MIB, 256 * MIB)},
        levels=ON_AN_IDLE_NODE,
        describe=lambda parameters: format_bytes(parameters["size_bytes"]),
    ),
    execution=Execution(
        measure=lambda context: Measurements({"gpu": context.load(trace_round_trip)}),
        work_s=lambda _parameters: 1.0,
        libraries=("nvml", "cupy", "nvrtc", "cupti"),
        worker_kind="spare_then_kept",  # CUPTI must be set up before the process's first context.
    ),
    judging=Judging(scopes=(Scope("gpu", UvmGpu, rules.judge, panels=record.panels, annotate=rules.annotate),)),
    retest=Retest(covers=lambda newer, older: newer["size_bytes"] >= older["size_bytes"]),
)
