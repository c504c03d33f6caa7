"""A large fleet's files are written by two processes. That must change nothing, whatever becomes of the second."""

import errno
import os
import signal

import pytest

from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._report import files
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._report.report import Report


@pytest.fixture(autouse=True)
def _any_fleet_is_large(document, monkeypatch):
    monkeypatch.setattr(files, "_LARGE_FLEET", 1)


def contents(folder):
    return {name: (folder / name).read_bytes() for name in files.STANDARD_FILES}


def no_memory():
    raise OSError(errno.ENOMEM, "Cannot allocate memory")


def killed_at_once(fork=os.fork):
    return fork() or os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.parametrize("fork", [os.fork, no_memory, killed_at_once])
def test_the_files_are_those_that_one_process_writes(run, folder, tmp_path, monkeypatch, fork):
    monkeypatch.setattr(os, "fork", fork)
    assert files.write_files(tmp_path, Report(run), []) == []
    assert contents(tmp_path) == contents(folder)


def test_the_second_process_does_its_share(run, tmp_path, monkeypatch):
    for name in ("gpus.csv", "report.txt"):
        monkeypatch.setitem(files.STANDARD_FILES, name, lambda _report: str(os.getpid()))
    files.write_files(tmp_path, Report(run), [])
    assert int((tmp_path / "report.txt").read_text()) == os.getpid() != int((tmp_path / "gpus.csv").read_text())


def test_a_file_that_it_cannot_write_is_told(run, tmp_path):
    (tmp_path / "metrics.prom").mkdir()
    (complaint,) = files.write_files(tmp_path, Report(run), [])
    assert complaint.endswith("metrics.prom could not be written: Is a directory.")
