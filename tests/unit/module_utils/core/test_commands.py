"""Running other programs under a deadline."""

import contextlib
import os
import sys

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core import processes
from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.commands import (
    run_command,
    run_commands,
    stream_lines,
)
from tests.support.waiting import wait_until


def shell(script):
    return ["/bin/sh", "-c", script]


def test_stderr_is_part_of_the_output_unless_it_is_asked_for_apart():
    command = shell("echo out; echo error >&2; exit 3")
    together, apart = run_command(command, 60), run_command(command, 60, separate_stderr=True)
    assert (together.exit_code, together.output, together.stderr) == (3, "out\nerror\n", "")
    assert (apart.exit_code, apart.output, apart.stderr) == (3, "out\n", "error\n")


def test_a_command_that_fills_both_pipes_is_read_to_its_end():
    flood = "import sys; sys.stderr.write('e' * 10**6); sys.stdout.write('o' * 10**6)"
    result = run_command([sys.executable, "-c", flood], 60, kept_bytes=sys.maxsize, separate_stderr=True)
    assert (result.output, result.stderr, result.is_truncated) == ("o" * 10**6, "e" * 10**6, False)


def test_a_timeout_differs_from_a_command_that_cannot_start(tmp_path):
    absent, slow = run_commands([[str(tmp_path / "absent")], ["sleep", "600"]], 0.1)
    assert (absent.timed_out, type(absent.start_error)) == (False, FileNotFoundError)
    assert (slow.timed_out, slow.start_error) == (True, None)


def test_a_controller_that_is_not_linux_can_run_commands(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.delattr(os, "waitid")
    monkeypatch.delattr(processes, "die_with_parent")
    assert run_command(shell("echo out"), 60)[:3] == (0, None, "out\n")


@pytest.mark.parametrize("reads_to_the_deadline", [False, True])
def test_a_stream_ends_its_program(reads_to_the_deadline):
    timeout_s = 2 if reads_to_the_deadline else 600
    with contextlib.closing(stream_lines(shell("echo $$; exec sleep 600"), timeout_s)) as lines:
        pid = int(next(lines))
        if reads_to_the_deadline:
            assert list(lines) == []
    wait_until(lambda: processes.process_identity(pid) is None, 20)
