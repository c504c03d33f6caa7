"""A module that the fork server runs must act as one in a process of its own does."""

import os
import signal
import subprocess
import sys

import pytest

from tests.support.paths import STARTUP, import_path
from tests.support.waiting import wait_until

PREAMBLE = "import os, signal, sys, time\nis_forked = 'ansible.module_utils.basic' in sys.modules\n"


def start(folder, code, **environment):
    script = folder / "AnsiballZ_gpu_stand_in.py"
    script.write_text(PREAMBLE + code)
    environment = os.environ | {"PYTHONPATH": import_path(STARTUP)} | environment
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([sys.executable, script], cwd=folder, env=environment, umask=0o27, text=True, **pipes)


@pytest.mark.parametrize(("environment", "is_forked"), [({}, True), ({"PYTHONHASHSEED": "7"}, False)])
def test_a_module_has_its_callers_surroundings_and_gives_it_the_status(tmp_path, environment, is_forked):
    code = "print(is_forked, input(), os.environ['NAME'], os.getcwd(), os.umask(0)); sys.exit('failed')"
    module = start(tmp_path, code, NAME="value", **environment)
    assert module.communicate("given\n") == (f"{is_forked} given value {tmp_path} {0o27}\n", "failed\n")
    assert module.returncode == 1


def test_a_probes_module_gets_none_of_the_collection_from_the_server(tmp_path):
    module = start(tmp_path, "print(is_forked, [name for name in sys.modules if 'fleetcheck' in name])")
    assert module.communicate() == ("True []\n", "")


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGTERM, 3), (signal.SIGHUP, -signal.SIGHUP), (signal.SIGKILL, -signal.SIGKILL)]
)
def test_a_signal_reaches_the_module(tmp_path, number, status):
    code = "signal.signal(signal.SIGTERM, lambda *_: sys.exit(3)); print(os.getpid(), flush=True); time.sleep(600)"
    with start(tmp_path, code) as module:
        pid = int(module.stdout.readline())
        module.send_signal(number)
        assert module.wait() == status
    wait_until(lambda: not os.path.exists(f"/proc/{pid}"))
