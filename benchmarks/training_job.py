"""A small PyTorch job whose ranks share one GPU, and in which a fault can be planted while it runs.

`TrainingJob` starts the ranks. Each runs this file, and reads a JSON file of orders before every step.
"""

from __future__ import annotations

import contextlib
import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

RANKS = 4
_WIDTH, _LAYERS, _BATCH, _MICROBATCHES = 256, 8, 256, 4
_START_S = 90


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


class TrainingJob(contextlib.ExitStack):
    """`shape` is "data_parallel", "grouped" (which adds communicators of two ranks) or "pipeline"."""

    def __init__(self, folder: Path, shape: str = "data_parallel") -> None:
        super().__init__()
        self.folder = folder
        self.ports = [_free_port() for _ in range(RANKS)]
        folder.mkdir(parents=True)
        self.order()
        self.ranks = [self._start(rank, shape) for rank in range(RANKS)]

    def _start(self, rank: int, shape: str) -> subprocess.Popen[bytes]:
        environment = {
            "RANK": str(rank),
            "NCCL_HOSTID": f"host{rank}",  # NCCL refuses two ranks on one GPU, unless it takes them for two hosts.
            "NCCL_RAS_ADDR": f"localhost:{self.ports[rank]}",
            "NCCL_SOCKET_IFNAME": "lo",
            # Over sockets the other ranks notice a killed one, and PyTorch would end them. Over RDMA they hang.
            "TORCH_NCCL_ASYNC_ERROR_HANDLING": "0",
            "OMP_NUM_THREADS": "1",
        }
        with (self.folder / f"{rank}.log").open("w") as log:
            command = [sys.executable, __file__, str(self.folder), shape]
            process = subprocess.Popen(command, env=os.environ | environment, stdout=log, stderr=log)
        self.callback(process.wait)
        self.callback(process.kill)
        return process

    def order(self, **orders: object) -> None:
        """`rank` gets the fault: `host_ms`, `gpu_ms` or `stuck`. With `launch_ahead`, no rank waits for its GPU."""
        (self.folder / "draft").write_text(json.dumps(orders))
        (self.folder / "draft").replace(self.folder / "orders")

    def step_ends(self) -> list[float]:
        """Return when rank 0 ended each step, on the monotonic clock."""
        with contextlib.suppress(FileNotFoundError):
            return [float(line) for line in (self.folder / "steps").read_text().split()]
        return []

    def wait_for_steps(self, count: int) -> None:
        goal, deadline = len(self.step_ends()) + count, time.monotonic() + _START_S
        while len(self.step_ends()) < goal:
            if time.monotonic() > deadline or any(rank.poll() is not None for rank in self.ranks):
                raise RuntimeError(f"The job does not run: {(self.folder / '0.log').read_text()[-2000:]}")
            time.sleep(0.05)


def _data_parallel_step(torch: Any, model: Any, rank: int, grouped: bool) -> Callable[[], Any]:
    dist = torch.distributed
    parallel = torch.nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1)
    pairs = [dist.new_group(pair) for pair in ([0, 1], [2, 3])] if grouped else []

    def step() -> Any:
        loss = parallel(torch.randn(_BATCH, _WIDTH, device="cuda")).square().mean()
        if pairs:
            dist.all_reduce(loss.detach().clone(), group=pairs[rank // 2])
        loss.backward()
        return loss

    return step


def _pipeline_step(torch: Any, model: Any, rank: int) -> Callable[[], Any]:
    """Each rank is a stage. The first stage ends its backward passes last, so the others rightly wait for it."""
    dist = torch.distributed

    def through_the_stages(source: int, target: int, work_s: float) -> Any:
        values = torch.randn(_BATCH, _WIDTH, device="cuda")
        if 0 <= source < RANKS:
            dist.recv(values, source)
        values = model(values).detach()
        torch.cuda.synchronize()
        time.sleep(work_s)
        if 0 <= target < RANKS:
            dist.send(values, target)
        return values

    def step() -> Any:
        for _ in range(_MICROBATCHES):
            through_the_stages(rank - 1, rank + 1, 0.015)
        for _ in range(_MICROBATCHES):
            gradients = through_the_stages(rank + 1, rank - 1, 0.03)
        norm = gradients.square().sum()
        dist.all_reduce(norm)
        return norm

    return step


def _run_rank(folder: Path, shape: str) -> None:
    import torch

    rank = int(os.environ["RANK"])
    torch.distributed.init_process_group("nccl", f"file://{folder}/rendezvous", rank=rank, world_size=RANKS)
    model = torch.nn.Sequential(*(torch.nn.Linear(_WIDTH, _WIDTH) for _ in range(_LAYERS))).cuda()
    optimiser = torch.optim.SGD(model.parameters(), lr=1e-3)
    if shape == "pipeline":
        step = _pipeline_step(torch, model, rank)
    else:
        step = _data_parallel_step(torch, model, rank, grouped=shape == "grouped")
    cycles_per_ms = torch.cuda.get_device_properties(0).clock_rate
    with (folder / "steps").open("a", buffering=1) as steps:
        while True:
            orders = json.loads((folder / "orders").read_text())
            fault = orders if orders.get("rank") == rank else {}
            time.sleep(0.05 if fault.get("stuck") else fault.get("host_ms", 0) / 1000)
            if fault.get("stuck"):
                continue
            if fault.get("gpu_ms"):
                torch.cuda._sleep(int(fault["gpu_ms"] * cycles_per_ms))
            loss = step()
            optimiser.step()
            optimiser.zero_grad()
            if not orders.get("launch_ahead"):
                loss.item()
            if rank == 0:
                print(time.monotonic(), file=steps)


if __name__ == "__main__":
    _run_rank(Path(sys.argv[1]), sys.argv[2])
