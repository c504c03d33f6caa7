from __future__ import annotations

import os
import shutil
import socket
import subprocess

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._runtime import packages
from tests.unit.module_utils.runtime.stand_ins import PATIENCE_S, Node, SilentIndex, make_wheels

# A stand-in NVML that answers from environment variables. Capability 0 is a lost GPU; version "hang" hangs.
_NVML = """
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
static int gpus[4], count;
int nvmlInit_v2(void) {
    const char *version = getenv("NVML_VERSION");
    fclose(fopen(getenv("NVML_CALLED"), "w"));
    if (!*version) return 18;
    while (!strcmp(version, "hang")) pause();
    count = sscanf(getenv("NVML_GPUS"), "%d %d %d %d", gpus, gpus + 1, gpus + 2, gpus + 3);
    return 0;
}
int nvmlSystemGetDriverVersion(char *text, unsigned size) { strncpy(text, getenv("NVML_VERSION"), size); return 0; }
int nvmlDeviceGetCount_v2(unsigned *answer) { *answer = count; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, int **gpu) { *gpu = gpus + index; return gpus[index] ? 0 : 15; }
int nvmlDeviceGetCudaComputeCapability(int *gpu, int *major, int *minor) {
    *major = *gpu / 10, *minor = *gpu % 10;
    return 0;
}
"""


@pytest.fixture
def node(tmp_path, monkeypatch):
    """A node whose pip has no settings and no index, so that no test can reach the network."""
    for name in [name for name in os.environ if name.startswith("PIP_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    node = Node(tmp_path / "home", tmp_path / "root", tmp_path / "wheel house")
    node.home.mkdir(mode=0o755)
    monkeypatch.setenv("HOME", str(node.home))
    make_wheels(node.wheelhouse, packages.this_node(12), packages.this_node(13))
    return node


@pytest.fixture
def silent_index(node, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        index = SilentIndex(listener)
        monkeypatch.delenv("PIP_NO_INDEX")
        monkeypatch.setenv("PIP_INDEX_URL", index.url)
        monkeypatch.setenv("PIP_TIMEOUT", str(3 * PATIENCE_S))
        yield index


@pytest.fixture(scope="session")
def nvml_folder(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("the stand-in NVML library needs a C compiler")
    folder = tmp_path_factory.mktemp("nvml")
    command = ["cc", "-shared", "-fPIC", "-o", folder / "libnvidia-ml.so.1", "-xc", "-"]
    subprocess.run(command, input=_NVML, text=True, check=True)
    return folder


@pytest.fixture
def nvml(nvml_folder, tmp_path, monkeypatch):
    """Sets what NVML answers, and returns a file that appears when NVML is next called. It starts out broken."""
    called = tmp_path / "nvml-called"
    monkeypatch.setenv("LD_LIBRARY_PATH", str(nvml_folder), prepend=os.pathsep)
    monkeypatch.setenv("NVML_CALLED", str(called))

    def answer(version, *capabilities):
        monkeypatch.setenv("NVML_VERSION", version)
        monkeypatch.setenv("NVML_GPUS", " ".join(map(str, capabilities)))
        called.unlink(missing_ok=True)
        return called

    answer("")
    return answer
