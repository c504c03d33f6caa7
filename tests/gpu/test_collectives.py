"""The NCCL probe's own worker on real NCCL. Its ranks share the one card."""

import os
import signal
import threading
import time
from dataclasses import replace
from pathlib import Path

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._collectives.definitions import COLLECTIVES
from ansible_collections.fleetcheck.gpu.plugins.module_utils._hardware.nccl.log import parse_log
from benchmarks.ranks import context_on_the_first_gpu, our_ranks


@pytest.fixture
def context(card):
    return context_on_the_first_gpu(size="16MiB", repeats=3, step_timeout="15s")


def processes_of(rank):
    found = []
    for environment in Path("/proc").glob("[0-9]*/environ"):
        try:
            if f"NCCL_HOSTID=rank{rank}\0".encode() in environment.read_bytes():
                found.append(int(environment.parent.name))
        except OSError:
            continue
    return found


def log_of(pid):
    settings = dict(each.split("=", 1) for each in Path(f"/proc/{pid}/environ").read_text().split("\0") if each)
    log = Path(settings["NCCL_DEBUG_FILE"])
    return log.read_text() if log.exists() else ""


@pytest.mark.parametrize("ranks", [2, 4])
def test_all_four_collectives_are_right_and_the_check_is_proven(context, ranks):
    result = our_ranks(context, ranks)
    assert (result.trouble, result.wrong_elements, result.self_check) == (None, 0, True)
    assert result.transports == ["NET/Socket"]
    assert {connection[:2] for connection in result.connections} >= {
        (rank, (rank + 1) % ranks) for rank in range(ranks)
    }
    assert all(result.mean(name, "gbs") > 0 and result.mean(name, "latency_us") > 0 for name in COLLECTIVES)


def test_nccl_s_own_log_tells_of_no_nvls_and_of_no_failure(context):
    """The NVLS rule reads the count of NVLS channels in NCCL's log, so the log must give the count even if it is 0."""
    texts = []

    def keeping_the_logs(tasks, timeout_s):
        outcomes = context.run_with_deadline(tasks, timeout_s)
        texts.extend(Path(task.environment["NCCL_DEBUG_FILE"]).read_text() for task in tasks)
        return outcomes

    result = our_ranks(replace(context, run_with_deadline=keeping_the_logs), 2, ["all_reduce"])
    assert [(log.nvls, log.nvls_failure) for log in result.logs] == [(False, None)] * 2
    assert parse_log("".join(texts).replace(" 0 nvls channels", " 16 nvls channels")).nvls


def test_a_rank_that_sends_other_data_is_caught_in_every_collective(context):
    def with_another_seed(tasks, timeout_s):
        tasks[1].arguments["seed"] += 1
        return context.run_with_deadline(tasks, timeout_s)

    result = our_ranks(replace(context, run_with_deadline=with_another_seed), 2)
    assert all(result.reports[0]["results"][name]["wrong_elements"] > 1 << 20 for name in COLLECTIVES)


@pytest.mark.parametrize(("number", "check"), [(signal.SIGKILL, "worker.crashed"), (signal.SIGSTOP, "gpu.hung")])
def test_a_rank_that_is_killed_or_stopped_is_named_and_no_process_is_left(context, number, check):
    def strike():
        deadline = time.monotonic() + 60
        while time.monotonic() < deadline:
            for pid in processes_of(1):
                if "Connected all rings" in log_of(pid):
                    return os.kill(pid, number)
            time.sleep(0.02)
        return None

    striker = threading.Thread(target=strike)
    striker.start()
    result = our_ranks(context, 3)
    striker.join()
    assert {rank: problem["check"] for rank, problem in result.gpu_problems().items()} == {1: check}
    assert [pid for rank in range(3) for pid in processes_of(rank)] == []
    assert our_ranks(context, 2, ["all_reduce"]).finished


def test_the_site_s_own_library_is_used(card):
    import nvidia.nccl

    (library,) = [path for folder in nvidia.nccl.__path__ for path in Path(folder).glob("lib/libnccl.so.2")]
    assert our_ranks(context_on_the_first_gpu(size="1MiB", nccl_library=str(library)), 2, ["all_gather"]).finished


def test_a_slow_path_is_measured_at_a_smaller_size(card):
    result = our_ranks(context_on_the_first_gpu(size="4GiB", repeats=1), 2, ["all_reduce"])
    (size_bytes,) = {report["results"]["all_reduce"]["size_bytes"] for report in result.reports}
    assert (result.wrong_elements, 16 << 20 <= size_bytes < 4 << 30) == (0, True)
