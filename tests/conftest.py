import os
import secrets
import subprocess
import sys
import tempfile

import pytest

from tests.support.fleet import Fleet
from tests.support.node import Node
from tests.support.paths import CHECKOUT, STARTUP, TESTS, import_path
from tests.support.sshd import SSHD, Sshd

# These files each take minutes. They start first, so that no worker is left with one while the others are idle.
LONGEST_FILES = (
    "test_fanout_playbooks.py",
    "test_internode.py",
    "test_runtime_environments.py",
    "test_faults.py",
    "test_real_host.py",
    "test_real_reboot.py",
    "test_repair_playbook.py",
    "test_demo.py",
    "test_held_nodes.py",
    "test_slurmd_hooks.py",
)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """Use more workers than cores, since many tests mostly wait for a deadline, a scheduler or a download."""
    return os.cpu_count() * 2


def pytest_itemcollected(item):
    if TESTS / "slow" in item.path.parents:
        item.add_marker("slow")
    # Under --dist loadgroup one worker runs a whole group, so a costly fixture is set up only once.
    group = "guest" if "booted_guest" in item.fixturenames else item.path.stem
    item.add_marker(pytest.mark.xdist_group(group))


def pytest_collection_modifyitems(items):
    """Run the longest files first, then the rest of tests/slow, and the short tests last."""
    items.sort(key=lambda item: (item.path.name not in LONGEST_FILES, TESTS / "slow" not in item.path.parents))


@pytest.fixture(scope="session", autouse=True)
def _compile_once(tmp_path_factory):
    """Keep compiled kernels and bytecode for the whole session, in folders that all its workers share."""
    own = tmp_path_factory.getbasetemp()
    shared = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    for variable in ("FLEETCHECK_GPU_CACHE", "FLEETCHECK_TEST_BYTECODE", "POCL_CACHE_DIR"):
        (shared / variable).mkdir(mode=0o700, exist_ok=True)
        os.environ.setdefault(variable, str(shared / variable))


@pytest.fixture(scope="session", autouse=True)
def _grow_the_heap_in_large_steps():
    """By default glibc gives memory back at once, and each Python that starts pays for many more page faults."""
    os.environ.setdefault("MALLOC_TOP_PAD_", str(16 << 20))


@pytest.fixture(scope="session", autouse=True)
def _fork_server(_compile_once, _grow_the_heap_in_large_steps):
    """Start tests/support/fork_server.py. It exits when this process closes its input, or dies."""
    # Not under tmp_path: a socket's path must be short.
    with tempfile.TemporaryDirectory(prefix="forks-") as folder:
        os.environ["FLEETCHECK_TEST_FORK_SERVER"] = folder
        command = [sys.executable, "-m", "tests.support.fork_server"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        environment = os.environ | {"PYTHONPATH": import_path(STARTUP)}
        with subprocess.Popen(command, cwd=CHECKOUT, env=environment, start_new_session=True, **pipes) as server:
            assert server.stdout.readline() == b"ready\n"
            yield


@pytest.fixture(scope="session", autouse=True)
def _poll_less_often():
    """Ansible looks for a task's result every millisecond by default, which takes CPU from the other tests."""
    os.environ.setdefault("ANSIBLE_INTERNAL_POLL_INTERVAL", "0.01")


@pytest.fixture(scope="session", autouse=True)
def _journals(tmp_path_factory):
    """Keep the faults that tests plant out of this machine's real journal."""
    folder = tmp_path_factory.mktemp("journals")
    os.environ["FLEETCHECK_GPU_JOURNAL"] = str(folder)
    return folder


@pytest.fixture(autouse=True)
def _own_journal(_journals, monkeypatch):
    monkeypatch.setenv("FLEETCHECK_GPU_JOURNAL", str(_journals / secrets.token_hex(8)))


@pytest.fixture(scope="session")
def need():
    """Return a function that skips the test if a tool is absent. In CI, which has every tool, it fails the test."""

    def check(present, what):
        if present:
            return
        if os.environ.get("CI"):
            pytest.fail(f"needs {what}")
        pytest.skip(f"needs {what}")

    return check


@pytest.fixture
def node(tmp_path):
    """One healthy H100 in a virtual machine."""
    return Node(tmp_path / "node")


@pytest.fixture
def make_node(tmp_path):
    return lambda gpus=1, layout="direct": Node(tmp_path / "node", gpus, layout)


@pytest.fixture
def fleet(tmp_path):
    return Fleet(tmp_path)


@pytest.fixture
def sshd(need):
    need(SSHD, "sshd (Debian: openssh-server)")
    # Not under tmp_path: a control socket's path must be short.
    with tempfile.TemporaryDirectory(prefix="sshd-") as folder, Sshd(folder) as server:
        yield server
