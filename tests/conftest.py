import os
import secrets
import tempfile

import pytest

from tests.support.fleet import Fleet
from tests.support.node import Node
from tests.support.paths import TESTS
from tests.support.sshd import SSHD, Sshd


def pytest_itemcollected(item):
    if TESTS / "slow" in item.path.parents:
        item.add_marker("slow")


@pytest.fixture(scope="session", autouse=True)
def _compile_once(tmp_path_factory):
    """Keep compiled kernels and bytecode for the whole session."""
    for variable in ("FLEETCHECK_GPU_CACHE", "FLEETCHECK_TEST_BYTECODE", "POCL_CACHE_DIR"):
        os.environ.setdefault(variable, str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session", autouse=True)
def _journals(tmp_path_factory):
    """A fault that a test plants on this machine must not stand in its real journal."""
    folder = tmp_path_factory.mktemp("journals")
    os.environ["FLEETCHECK_GPU_JOURNAL"] = str(folder)
    return folder


@pytest.fixture(autouse=True)
def _own_journal(_journals, monkeypatch):
    monkeypatch.setenv("FLEETCHECK_GPU_JOURNAL", str(_journals / secrets.token_hex(8)))


@pytest.fixture(scope="session")
def need():
    """Skips a test whose tool is absent, except in CI, which must install them all."""

    def check(present, what):
        if not present:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")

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
