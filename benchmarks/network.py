"""The time that the network probe takes on this machine and on stand-ins."""

from __future__ import annotations

import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from unittest import mock

from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.network.probe import NETWORK
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runner.runner import run_probe
from benchmarks.common import Table
from tests.support import machines, rdma

FIRMWARE_COMMAND_S = 0.003


def seconds(host_root: str) -> float:
    def once() -> float:
        started = time.perf_counter()
        run_probe(NETWORK, {"host_root": host_root})
        return time.perf_counter() - started

    return statistics.median(once() for _ in range(9))


def as_slow_as_a_card(opener: Callable[..., object]) -> Callable[..., object]:
    def slowly(path: Path, *arguments: object, **options: object) -> object:
        if "ports" in path.parts:
            time.sleep(FIRMWARE_COMMAND_S)
        return opener(path, *arguments, **options)

    return slowly


def main() -> int:
    table = Table()
    table.target("this machine, s", seconds("/"), "<=", 0.2)
    with tempfile.TemporaryDirectory() as root:
        node = machines.hgx_board(root)
        rdma.fit_nics(node)
        for gpu in node.gpus[::2]:
            rdma.add_nic(node, gpu, "RoCE", 200, board="MT_0000000834")
        node.write()
        table.target("8 GPUs and 12 ports as plain files, s", seconds(root), "<=", 0.2)
        with mock.patch.object(Path, "open", as_slow_as_a_card(Path.open)):
            table.target("the same, with 3 ms for each file of a port, s", seconds(root), "<=", 0.2)
    return table.missed


if __name__ == "__main__":
    raise SystemExit(main())
