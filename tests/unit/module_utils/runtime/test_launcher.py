"""The launcher and the hooks stop a job only when the command says so. A script stands in for the command's Python."""

import os
import stat
import subprocess
from pathlib import Path

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.node_state import HOOKS
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runtime.launcher import (
    LaunchSpec,
    hook_script,
    hooks_folder,
    launcher_script,
)


def write_script(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


class Installed:
    def __init__(self, folder, host_root=None):
        self.folder, self.root = folder, folder / "the node's root"
        self.python, self.command = folder / "a python", folder / "it's a $command"
        host_root = host_root or str(self.root)
        write_script(folder / "tools/logger", f'#!/bin/sh\necho "$*" >>{folder}/log\n')
        write_script(self.command, launcher_script(LaunchSpec(str(self.python), Path("run.py"), []), host_root))
        (folder / "prolog.d").mkdir()
        for name in HOOKS:
            hook = write_script(folder / "hooks" / name, hook_script(name, self.command, host_root))
            (folder / "prolog.d" / f"50-{name}").symlink_to(hook)

    def python_does(self, what):
        write_script(self.python, f'#!/bin/sh\necho "$*" $PPID\n{what}\n')

    def run(self, *words, **environment):
        """PATH leads only to a logger, which keeps the tests out of the machine's log."""
        environment["PATH"] = str(self.folder / "tools")
        return subprocess.run(words, env=environment, cwd="/", umask=0o077, capture_output=True, text=True, check=False)

    def hook(self, name, **environment):
        return self.run(self.folder / "prolog.d" / f"50-{name}", **environment)

    @property
    def log(self):
        return (self.folder / "log").read_text().splitlines() if (self.folder / "log").exists() else []


@pytest.mark.parametrize("name", HOOKS)
@pytest.mark.parametrize(("code", "for_slurm"), [(0, 0), (75, 1)])
def test_a_linked_hook_gives_slurm_the_commands_answer(tmp_path, name, code, for_slurm):
    installed = Installed(tmp_path)
    installed.python_does(f"exit {code}")
    ended = installed.hook(name)
    assert (ended.returncode, ended.stdout.split()[3:6]) == (for_slurm, ["--", "hook", name])
    assert (installed.log, installed.root.exists()) == ([], False)


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda installed: installed.python_does("exit 1"), "exit code 1."),
        (lambda installed: installed.python_does("exit 64"), "exit code 64."),
        (lambda installed: installed.python_does("kill -9 $$"), "exit code 137."),
        (lambda installed: None, "Python of fleetcheck-gpu cannot be started"),
        (lambda installed: installed.command.unlink(), "$command is missing"),
        (lambda installed: installed.command.chmod(0o644), "$command is missing or damaged"),
    ],
)
def test_a_fault_of_our_own_set_up_stops_no_job_and_is_noted(tmp_path, damage, said):
    installed = Installed(tmp_path)
    damage(installed)
    assert [installed.hook("prolog").returncode for _ in range(2)] == [0, 0]
    (trouble,) = (installed.root / "var/lib/fleetcheck-gpu/hooks").iterdir()
    (line,) = trouble.read_text().splitlines()
    assert (trouble.name, said in line) == ("prolog.trouble", True)
    assert installed.log == [f"-t fleetcheck-gpu hook prolog: {line}"] * 2
    assert [stat.S_IMODE(path.stat().st_mode) for path in (trouble, *trouble.parents[:2])] == [0o644, 0o755, 0o755]


def test_the_note_goes_where_the_journal_does(tmp_path):
    installed = Installed(tmp_path, host_root="/")
    assert installed.hook("epilog", FLEETCHECK_GPU_JOURNAL=str(installed.root)).returncode == 0
    assert (installed.root / "var/lib/fleetcheck-gpu/hooks/epilog.trouble").exists()


def test_a_note_that_cannot_be_written_stops_no_job(tmp_path):
    installed = Installed(tmp_path)
    installed.root.write_text("not a folder")
    assert (installed.hook("prolog").returncode, len(installed.log)) == (0, 1)


def test_a_misspelt_hook_is_logged_and_names_no_file(tmp_path):
    installed = Installed(tmp_path)
    installed.python_does("exit 64")
    assert installed.run(installed.command, "hook", "prologue").returncode == 0
    assert (len(installed.log), installed.root.exists()) == (1, False)


@pytest.mark.parametrize("code", [1, 2, 75])
def test_a_check_keeps_its_exit_code(tmp_path, code):
    installed = Installed(tmp_path)
    installed.python_does(f"exit {code}")
    ended = installed.run(installed.command, "check")
    assert (ended.returncode, ended.stdout.split()[3:], installed.log) == (code, ["--", "check", str(os.getpid())], [])


def test_the_hooks_folder_follows_from_the_commands_place():
    assert hooks_folder(Path("/usr/local/bin/fleetcheck-gpu")) == Path("/usr/local/libexec/fleetcheck-gpu")
    assert hooks_folder(Path("/opt/tools/gpu-check")) == Path("/opt/tools/gpu-check-hooks")
