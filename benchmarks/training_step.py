"""The replay's time on the GPU, what its hashing costs, its step beside PyTorch's, and the planted faults it places.

The comparison with PyTorch needs torch in this environment.
"""

from __future__ import annotations

import argparse
import statistics
import sys
from collections import Counter
from random import Random

from ansible_collections.fleetcheck.gpu.plugins.module_utils._hardware.cuda.device import Cuda
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.replay.probe import REPLAY
from ansible_collections.fleetcheck.gpu.plugins.module_utils._replay.graph import Graph
from ansible_collections.fleetcheck.gpu.plugins.module_utils._replay.launcher import StepLauncher, first_difference
from ansible_collections.fleetcheck.gpu.plugins.module_utils._replay.model import SHAPES, precisions_of, training_step
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runner.runner import run_probe
from benchmarks.common import Table, first_gpu, isolated

_WARM_UP_TURNS, _TURNS = 5, 60


def _full_step(cuda: Cuda) -> Graph:
    return training_step(SHAPES["full"], precisions_of(cuda.compile_target.architecture))


def step_seconds(pci_address: str) -> list[float]:
    """Return the median times of our step with and without hashing, and of PyTorch's.

    The three take turns, because a card's speed drifts with its heat.
    """
    from benchmarks.torch_step import prepare_step

    torch_step = prepare_step(SHAPES["full"])
    with Cuda(pci_address, "nvrtc", "cublas") as cuda:
        hashed, unhashed = (StepLauncher(cuda, _full_step(cuda), hashed=hashed) for hashed in (True, False))

        def time_torch() -> float:
            torch_step()  # While the GPU runs this step, the host gets ahead with the next, as in a real job.
            return cuda.timed(torch_step)

        turns = [(hashed.run(seed).seconds, unhashed.run(seed).seconds, time_torch()) for seed in range(_TURNS)]
    return [statistics.median(times) for times in zip(*turns[_WARM_UP_TURNS:])]


def plant_and_count(pci_address: str, faults: int, seed: int = 1) -> tuple[Counter[str], Counter[str]]:
    """Flip a random bit of each operation's output, `faults` times. Count the flips, and those placed exactly."""
    rng, planted, placed = Random(seed), Counter[str](), Counter[str]()
    with Cuda(pci_address, "nvrtc", "cublas") as cuda:
        launcher = StepLauncher(cuda, _full_step(cuda))
        for _ in range(faults):
            step_seed = rng.getrandbits(62)
            sound = launcher.run(step_seed)
            for index, operation in enumerate(launcher.graph.operations):
                faulty = launcher.run(step_seed, launcher.random_bit(index, rng))
                planted[operation.name] += 1
                placed[operation.name] += first_difference(sound, faulty) == index
    return planted, placed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=20, help="for each operation of each layer")
    faults, table = parser.parse_args().faults, Table()
    gpu = first_gpu(run_probe(REPLAY, {"gpus": [0], "python": sys.executable})[REPLAY.fact])
    print(gpu["name"], gpu["status"], f"{gpu['steps']} steps of the {gpu['shape']} model in", *gpu["precisions"])
    table.target("quick: time on the GPU, s", gpu["gpu_time_s"], "<=", 0.4)

    hashed_s, unhashed_s, torch_s = isolated(step_seconds, gpu["pci_address"])
    for what, seconds in (("hashed", hashed_s), ("unhashed", unhashed_s), ("in PyTorch", torch_s)):
        table.note(f"a step {what}, ms", 1000 * seconds)
    table.target("hashed / unhashed", hashed_s / unhashed_s, "<=", 1.15)
    table.target("unhashed / PyTorch", unhashed_s / torch_s, "<=", 1.25)

    planted, placed = isolated(plant_and_count, gpu["pci_address"], faults)
    for name, count in planted.items():
        table.target(f"{name}: {count} faults, % placed", 100 * placed[name] / count, ">=", 100)
    return table.missed


if __name__ == "__main__":
    raise SystemExit(main())
