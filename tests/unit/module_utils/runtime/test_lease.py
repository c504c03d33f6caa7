from __future__ import annotations

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.problem import CANCELLED, SETUP, Problem
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runtime import lease
from tests.unit.module_utils.runtime.stand_ins import PATIENCE_S, wait_until

ELSEWHERE = "node07\nanother boot\nanother/1/1\n"


def patiently():
    return time.monotonic() + PATIENCE_S


def test_one_of_many_builds(tmp_path):
    ready, begun, ended = threading.Barrier(8), [], []

    def build():
        begun.append(True)
        time.sleep(0.1)
        ended.append(True)

    def join(_number):
        ready.wait()
        lease.build_once(tmp_path, lambda: bool(ended), build, patiently())
        return len(ended)

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(join, range(8))) == [1] * 8
    assert len(begun) == 1


def test_the_holder_shows_that_it_lives(tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "HEARTBEAT_S", 0.01)
    beats = set()

    def build():
        wait_until(lambda: beats.add((tmp_path / "0").stat().st_mtime_ns) or len(beats) > 2)

    lease.build_once(tmp_path, lambda: False, build, patiently())
    assert len(beats) == 3


def test_a_holder_on_another_node_is_waited_for(tmp_path):
    (tmp_path / "0").write_text(ELSEWHERE)
    with pytest.raises(Problem, match="node07 is still building"):
        lease.build_once(tmp_path, lambda: False, pytest.fail, time.monotonic())


@pytest.mark.parametrize("content", [ELSEWHERE, ""])
def test_a_silent_holder_is_passed_over(tmp_path, monkeypatch, content):
    monkeypatch.setattr(lease, "SILENCE_S", 0.01)
    (tmp_path / "0").write_text(content)
    built = []
    lease.build_once(tmp_path, lambda: False, lambda: built.append(True), patiently())
    assert built == [True]


@pytest.mark.parametrize(("check", "shared"), [(SETUP, True), (CANCELLED, False)])
def test_a_failure_is_shared_with_those_who_waited_and_nobody_later(tmp_path, monkeypatch, check, shared):
    holding, watched, built = threading.Event(), threading.Event(), []
    monkeypatch.setattr(lease.processes, "stop_reason", watched.set)  # A waiting process calls this at every poll.

    def fail():
        holding.set()
        watched.wait(PATIENCE_S)
        raise Problem(check, "No network.")

    with ThreadPoolExecutor(2) as pool:
        holder = pool.submit(lease.build_once, tmp_path, lambda: False, fail, patiently())
        holding.wait(PATIENCE_S)
        waiter = pool.submit(lease.build_once, tmp_path, lambda: False, lambda: built.append("waiter"), patiently())
    assert str(holder.exception()) == "No network."
    assert ("No network." in str(waiter.exception())) == shared
    lease.build_once(tmp_path, lambda: False, lambda: built.append("later"), patiently())
    assert built == (["later"] if shared else ["waiter", "later"])
