"""The time that the health probe takes, the stress test's power, and its products with and without their checks."""

from __future__ import annotations

import argparse
import functools
import statistics
import sys
import time
from collections.abc import Callable

from ansible_collections.fleetcheck.gpu.plugins.module_utils._hardware.cuda.device import Cuda
from ansible_collections.fleetcheck.gpu.plugins.module_utils._loads.products import MatrixBuffers, Products
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.health.probe import HEALTH
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.stress.probe import STRESS
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runner.runner import run_probe
from benchmarks.common import Table, first_gpu, isolated

_TURNS, _TURN_S = 3, 0.5


def health_seconds() -> float:
    started = time.perf_counter()
    first_gpu(run_probe(HEALTH, {"python": sys.executable})[HEALTH.fact])
    return time.perf_counter() - started


def _repeat(count: int, *steps: Callable[[], None]) -> None:
    for step in steps * count:
        step()


def checked_over_unchecked(pci_address: str, names: list[str]) -> dict[str, float]:
    """Return, for each precision, the rate of checked products divided by the rate of unchecked products.

    The two take turns on the same inputs, because the rate at the power limit drifts with the card's heat.
    """
    ratios = {}
    with Cuda(pci_address, "nvrtc", "cublas") as cuda:
        buffers = MatrixBuffers(cuda, names)
        for name in names:
            products = Products(buffers, name, seed=1)
            for _ in range(5):
                products.run_batch()
            count = round(_TURN_S / cuda.timed(products.multiply))
            unchecked = functools.partial(_repeat, count, products.multiply)
            checked = functools.partial(_repeat, count, products.multiply, products.compare)
            ratios[name] = statistics.median(cuda.timed(unchecked) / cuda.timed(checked) for _ in range(_TURNS))
    return ratios


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--duration", default="22s")
    arguments, table = parser.parse_args(), Table()

    table.target("health, s", statistics.median(health_seconds() for _ in range(5)), "<=", 1)
    options = {"gpus": [0], "python": sys.executable, "duration": arguments.duration}
    gpu = first_gpu(run_probe(STRESS, options)[STRESS.fact])
    print(gpu["name"], gpu["status"], "watts over time:", *(round(watts) for watts in gpu["series"]["power_w"]))
    table.target("stress: mean power / power limit", gpu["power_w"]["mean"] / gpu["power_limit_w"], ">=", 0.95)
    for name, ratio in isolated(checked_over_unchecked, gpu["pci_address"], list(gpu["precisions"])).items():
        rate, peak = gpu[f"{name}_tflops"], gpu["bounds"].get(f"{name}_tflops", {}).get("nominal")
        table.note(f"{name}: checked, TFLOP/s" + (f" ({rate / peak:.2f} of the derived peak)" if peak else ""), rate)
        table.target(f"{name}: checked / unchecked", ratio, ">=", 0.95)
    return table.missed


if __name__ == "__main__":
    raise SystemExit(main())
