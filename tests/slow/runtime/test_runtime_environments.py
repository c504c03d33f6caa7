"""Has playbook setup build the real environments, and runs the workers' imports and compiles in each."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from ansible_collections.fleetcheck.gpu.plugins.module_utils._vote.record import LABELS
from ansible_collections.fleetcheck.gpu.plugins.module_utils._worker.bootstrap import CODE_PATH
from ansible_collections.fleetcheck.gpu.plugins.modules import gpu_wheelhouse
from tests.support.fleet import Fleet
from tests.support.setup_play import set_up

TIMEOUT_S = 1800
EVERY_ARCH = range(70, 1000)

# Runs in the environment, with no driver. It prints what it imported and compiled.
EXERCISE = """
import importlib, json, pathlib, sys, types
code, archs, *libraries = sys.argv[1:]
sys.modules["ours"] = types.ModuleType("ours")
sys.modules["ours"].__path__ = [code]

modules = {}
for file in sorted(pathlib.Path(code).rglob("*.py")):
    name = ".".join(file.relative_to(code).with_suffix("").parts).removesuffix(".__init__")
    if name != "_runtime.wheelhouse":  # It runs on the controller, and needs the library packaging.
        modules[name] = importlib.import_module("ours." + name)

modules["_hardware.cuda.libraries"].preload("nvrtc", "cublas", "cupti")
for library in libraries:
    importlib.import_module(library)

# CuPy's own compile functions ask the driver for a device, so this goes one level below them.
from cupy.cuda import nvrtc
compiler, compiled = modules["_hardware.cuda.compiler"], {}
sources = {name: module.SOURCE for name, module in modules.items() if name.endswith("kernels") and name[:5] != "_vote"}
for arch in set(nvrtc.getSupportedArchs()) & set(json.loads(archs)):
    target = compiler.CompileTarget(arch, True)
    units = {f"_vote.{name}": unit.source for name, unit in modules["_vote.units"].units_of(target).items()}
    for name, source in {**sources, **units}.items():
        compiled.setdefault(name, {})[arch] = len(compiler.compile_for(nvrtc, source, target))

if "cupy.cuda.nccl" in libraries:
    nccl = modules["_hardware.nccl.library"]
    assert nccl.Nccl(None).version() == "2.28.9"
if "cupy.cublas" in libraries:
    assert "site-packages/nvidia/" in next(line for line in open("/proc/self/maps") if "libcublas.so" in line)
    import ctypes
    lt = ctypes.CDLL(f"libcublasLt.so.{nvrtc.getVersion()[0]}")
    assert lt.cublasLtMatmul and lt.cublasLtGetVersion() // 10000 == nvrtc.getVersion()[0]
print(json.dumps({"imported": list(modules), "compiled": compiled, "nvrtc": nvrtc.getVersion()}))
"""


@pytest.fixture
def work(tmp_path):
    yield tmp_path
    shutil.rmtree(tmp_path)


@pytest.fixture
def oldest_python():
    python = os.environ.get("FLEETCHECK_OLDEST_PYTHON")
    if not python:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("FLEETCHECK_OLDEST_PYTHON does not name a Python 3.9")
    assert run(python, "-V").startswith("Python 3.9.")
    return shutil.which(python)


def run(*command, **options) -> str:
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=TIMEOUT_S, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def play(work: Path, playbook: str, **variables) -> str:
    return run(sys.executable, "-m", "ansible", "playbook", playbook, "-e", json.dumps(variables), cwd=work)


def build(work: Path, python: str, **variables) -> dict:
    fleet = Fleet(work)
    fleet.add("node", ansible_python_interpreter=python)
    # Set-up writes its node file under HOME, so HOME is replaced. pip's own settings must still be found.
    fleet.environment["XDG_CONFIG_HOME"] = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    fleet.environment["HOME"] = str(work)
    return set_up(fleet, path=str(work / "runtime"), **variables)


def exercise(runtime: dict, *, cublas: bool, archs=()) -> dict:
    """Import all, and compile the kernels for those `archs` that NVRTC knows. Return the kernels' sizes, by arch."""
    libraries = ["cupy", "pynvml", "pyopencl"]
    if any(package.startswith("cupti-python==") for package in runtime["packages"]):
        libraries.append("cupti.cupti")
    if cublas:
        libraries += ["cupy.cublas", "cupy.cuda.nccl"]
    report = json.loads(run(runtime["python"], "-I", "-B", "-c", EXERCISE, CODE_PATH, str([*archs]), *libraries))
    assert "_worker.child" in report["imported"]
    assert report["nvrtc"] == {12: [12, 8], 13: [13, 0]}[runtime["cuda"]]
    return report["compiled"]


def assert_compiled(compiled: dict, *archs: str) -> None:
    folders = ("_patterns", "_replay", "_probes.p2p", "_probes.uvm")
    kernels = [f"{folder}.kernels" for folder in folders]
    kernels += ["_hardware.copy_kernels", "_loads.product_kernels"]
    for name in (*kernels, "_vote.fp64", "_vote.l1_cache", "_vote.l2_cache", "_vote.tensor_fp16"):
        assert set(archs) <= set(compiled[name])
    assert {f"_vote.{unit}" for unit in LABELS} <= set(compiled)
    assert all(size for sizes in compiled.values() for size in sizes.values())


@pytest.mark.parametrize("cuda", ["12", "13"])
def test_environment_from_the_index(work, cuda):
    runtime = build(work, sys.executable, cuda=cuda, cublas=False, nccl=False)
    assert (runtime["changed"], runtime["cuda"]) == (True, int(cuda))
    assert not any("cublas" in package or "nccl" in package for package in runtime["packages"])
    exercise(runtime, cublas=False)

    larger = build(work, sys.executable, cuda=cuda, nccl=True)
    assert (larger["changed"], larger["python"]) == (True, runtime["python"])
    assert_compiled(exercise(larger, cublas=True, archs=EVERY_ARCH), {"12": "70", "13": "75"}[cuda], "90", "120")
    assert build(work, sys.executable, cuda=cuda) == {**larger, "changed": False}


def test_oldest_python_from_a_wheelhouse_that_a_newer_one_made(work, oldest_python):
    variables = {"python": 3.9, "cuda": 12, "arch": os.uname().machine, "path": "wheels"}
    play(work, "fleetcheck.gpu.wheelhouse", **{f"gpu_wheelhouse_{name}": value for name, value in variables.items()})
    runtime = build(work, oldest_python, cuda="12", wheelhouse="wheels", nccl=True)
    assert "cupy-cuda12x==13.6.0" in runtime["packages"]
    # The test of CUDA 12 from the index has the same NVRTC, and compiles for the other archs.
    assert_compiled(exercise(runtime, cublas=True, archs=[90, 120]), "90", "120")


def test_wheelhouses_for_another_architecture_by_the_playbook_and_the_modules_example(work):
    play(
        work,
        "fleetcheck.gpu.wheelhouse",
        gpu_wheelhouse_python=3.10,
        gpu_wheelhouse_arch="aarch64",
        gpu_wheelhouse_cuda=13,
    )
    wheels = os.listdir(work / "gpu-wheelhouse")
    assert any(wheel.startswith("cupy_cuda13x-14.2.0-cp310-") for wheel in wheels)
    assert all(wheel.endswith(("aarch64.whl", "any.whl")) for wheel in wheels)

    # In the same folder, the example need not download the large libraries again.
    (task,) = yaml.safe_load(gpu_wheelhouse.EXAMPLES)
    task["fleetcheck.gpu.gpu_wheelhouse"]["path"] = str(work / "gpu-wheelhouse")
    fleet = Fleet(work)
    fleet.add("a")
    ran = fleet.play([{"hosts": "all", "gather_facts": False, "tasks": [task]}])
    assert ran.returncode == 0, ran.stdout
    assert list(work.glob("gpu-wheelhouse/cupy_cuda13x-*cp312*aarch64.whl"))
