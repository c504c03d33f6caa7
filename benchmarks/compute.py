"""The vote's time on the GPU, and the share of planted faults that it finds, by unit and bit position."""

from __future__ import annotations

import argparse
import sys
from collections import Counter
from collections.abc import Iterator
from random import Random

from ansible_collections.fleetcheck.gpu.plugins.module_utils._hardware.cuda.device import Cuda
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.compute.probe import COMPUTE
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runner.runner import run_probe
from ansible_collections.fleetcheck.gpu.plugins.module_utils._vote.kernels import EVERY_STEP, THREADS
from ansible_collections.fleetcheck.gpu.plugins.module_utils._vote.launcher import (
    MAX_LAUNCHES,
    InjectedFault,
    VoteLaunch,
    VoteLauncher,
    as_argument,
)
from ansible_collections.fleetcheck.gpu.plugins.module_utils._vote.numbers import REGIMES
from ansible_collections.fleetcheck.gpu.plugins.module_utils._vote.record import LABELS
from benchmarks.common import Table, first_gpu, isolated

Key = tuple[str, str, int]  # the kind of fault, the unit and the bit
SINGLE, LASTING = "single", "lasting"


def _faults(rng: Random, launcher: VoteLauncher, name: str, singles: int) -> Iterator[tuple[Key, InjectedFault]]:
    """Yield faults for one unit, each in one thread of one SM. A site is one operand or result of a step."""
    unit, (first,) = launcher.units[name], launcher.run([VoteLaunch(name, 0, 0, 1)])
    sites = min(first.sites)

    def fault(step: int, at: int, keep: int, flip: int) -> InjectedFault:
        return InjectedFault(rng.choice(first.sms), rng.randrange(THREADS), step, at, keep, flip)

    for bit in range(unit.bits):
        mask = as_argument(1 << bit)
        for _ in range(singles):
            yield (SINGLE, name, bit), fault(rng.randrange(unit.steps), 1 << rng.randrange(sites), -1, mask)
        for site in range(sites):
            yield (LASTING, name, bit), fault(EVERY_STEP, 1 << site, -1, mask)
        for stuck_at in (0, mask):
            yield (LASTING, name, bit), fault(EVERY_STEP, (1 << sites) - 1, ~mask, stuck_at)


def plant_and_count(pci_address: str, singles: int, seed: int = 1) -> tuple[Counter[Key], Counter[Key]]:
    """Count the faults that were planted, and the faults for which one round named exactly the right SM."""
    rng, planted, found = Random(seed), Counter[Key](), Counter[Key]()
    with Cuda(pci_address, "nvrtc") as cuda:
        launcher = VoteLauncher(cuda, LABELS, seed)
        for name, unit in launcher.units.items():
            faults = list(_faults(rng, launcher, name, singles))
            for start in range(0, len(faults), MAX_LAUNCHES):
                batch = faults[start : start + MAX_LAUNCHES]
                launches = [
                    VoteLaunch(name, rng.getrandbits(32), rng.randrange(REGIMES), unit.steps, fault=fault)
                    for _key, fault in batch
                ]
                for (key, fault), results in zip(batch, launcher.run(launches)):
                    planted[key] += 1
                    found[key] += results.sms_that_show_a_fault(name) == {fault.sm}
    return planted, found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--singles", type=int, default=100, help="for each unit and bit")
    singles, table = parser.parse_args().singles, Table()
    gpu = first_gpu(
        run_probe(COMPUTE, {"gpus": [0], "python": sys.executable, **COMPUTE.options.levels["quick"]})[COMPUTE.fact]
    )
    print(gpu["name"], gpu["status"], f"{gpu['sms_reached']} SMs; the slowest:", gpu["slow_sms"][0])
    table.target("quick: time on the GPU, s", gpu["gpu_time_s"], "<=", 0.5)

    planted, found = isolated(plant_and_count, gpu["pci_address"], singles)
    for kind, target in ((SINGLE, 99.9), (LASTING, 100)):
        for unit in gpu["units"]:
            keys = [key for key in planted if key[:2] == (kind, unit)]
            missed = {key[2]: planted[key] - found[key] for key in keys if found[key] < planted[key]}
            what = f"{unit}: worst of {len(keys)} bits, {sum(planted[key] for key in keys):,} {kind} faults, % found"
            table.target(what, min(100 * found[key] / planted[key] for key in keys), ">=", target)
            if missed:
                print("    missed, by bit:", missed)
    return table.missed


if __name__ == "__main__":
    raise SystemExit(main())
