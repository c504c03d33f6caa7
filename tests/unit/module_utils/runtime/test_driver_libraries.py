import os
import shutil

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.task import Task
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runtime import cuda_version, driver_libraries
from tests.support.probes import checks, finding, record

ARCH = os.uname().machine
OPERATOR, GKE = f"run/nvidia/driver/usr/lib/{ARCH}-linux-gnu", "home/kubernetes/bin/nvidia/lib64"


@pytest.fixture
def install(nvml_folder):
    if driver_libraries._loader_finds_nvml():
        pytest.skip("this machine has a driver of its own")

    def into(folder, version="580.1"):
        folder.mkdir(parents=True)
        for name in ("libnvidia-ml", "libcuda"):
            shutil.copy(nvml_folder / "libnvidia-ml.so.1", folder / f"{name}.so.{version}")
            (folder / f"{name}.so.1").symlink_to(f"{name}.so.{version}")
        (folder / "libc.so.6").write_text("another distribution's")
        return folder

    return into


@pytest.fixture
def kubernetes_node(make_node):
    node = make_node()
    node.opens_libraries = True
    return node


def test_the_gpu_operators_driver_is_found_and_used(kubernetes_node, install):
    install(kubernetes_node.root / OPERATOR)
    assert record("uvm", kubernetes_node)["status"] == "pass"


def test_root_does_not_load_a_driver_that_others_can_write_to(kubernetes_node, install):
    if os.geteuid():
        pytest.skip("needs root")
    library = install(kubernetes_node.root / GKE) / "libcuda.so.580.1"
    os.chown(library, 1234, 1234)
    found = record("health", kubernetes_node)
    assert checks(found) == [("runtime.library", "error")]
    assert str(library) in finding(found, "runtime.library")["message"]


def test_set_up_asks_gkes_driver(node, nvml, install, monkeypatch):
    monkeypatch.delenv("LD_LIBRARY_PATH")
    install(node.root / GKE)
    nvml("580.1", 70)
    assert cuda_version.survey_driver(str(node.root), None)["capabilities"] == [70]


def test_the_loaded_modules_version_wins_and_leftovers_do_not_hide_the_nodes_own(node, install, monkeypatch):
    monkeypatch.setattr(driver_libraries, "_loader_finds_nvml", lambda: True)
    install(node.root / OPERATOR, "570.2")
    node.load_driver("580.1")
    assert driver_libraries.library_folder(str(node.root)) is None
    current = install(node.root / "run/nvidia/driver/lib64")
    assert driver_libraries.library_folder(str(node.root)) == current


def test_a_sites_plugins_are_found_beside_such_a_driver(node, install, tmp_path):
    install(node.root / OPERATOR)
    python = tmp_path / "python"
    python.write_text('#!/bin/sh\necho "$LD_LIBRARY_PATH" >"$0.path"\n')
    python.chmod(0o755)
    with driver_libraries.pool_with_the_driver(str(python), str(node.root)) as pool:
        pool.run([Task(os.getpid, {}, environment={"LD_LIBRARY_PATH": "/opt/plugin"})], 60)
    assert python.with_suffix(".path").read_text().strip().split(":")[1:] == ["/opt/plugin"]
