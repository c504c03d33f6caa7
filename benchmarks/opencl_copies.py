"""The PCIe probe's checked copies through OpenCL, which AMD's cards use, beside CUDA's on one NVIDIA GPU."""

from __future__ import annotations

import statistics
import sys

from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.pcie.probe import PCIE
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runner.runner import run_probe
from benchmarks.common import Table, first_gpu

RUNS = 5
RATES = ("h2d_gbs", "d2h_gbs", "concurrent_h2d_gbs", "concurrent_d2h_gbs", "bidirectional_gbs")


def main() -> int:
    table = Table()
    # The two alternate, so that a drift in the host's load affects both.
    runs = [
        [
            first_gpu(run_probe(PCIE, {"gpus": [0], "python": sys.executable, "backend": backend})[PCIE.fact])
            for backend in ("auto", "opencl")
        ]
        for _ in range(RUNS)
    ]
    print(runs[0][0]["name"])
    table.target("OpenCL runs that passed", sum(opencl["status"] == "pass" for _cuda, opencl in runs), ">=", RUNS)
    for rate in RATES:
        cuda_gbs, opencl_gbs = (statistics.median(gpu[rate] for gpu in gpus) for gpus in zip(*runs))
        table.note(f"{rate}: CUDA", cuda_gbs)
        table.target(f"{rate}: OpenCL / CUDA", opencl_gbs / cuda_gbs, ">=", 0.95)
    return table.missed


if __name__ == "__main__":
    raise SystemExit(main())
