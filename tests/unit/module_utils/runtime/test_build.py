from __future__ import annotations

import errno
import os
import shutil
import signal
import subprocess
import venv
import zipfile
from pathlib import Path

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.problem import CANCELLED, SETUP, Problem
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runtime import build, pip
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runtime.locate import find_python
from tests.support.amd import AmdNode
from tests.unit.module_utils.runtime.stand_ins import hangs_up, imports, make_wheel, result_of


def refusal(node, **options) -> str:
    with pytest.raises(Problem) as caught:
        node.ensure(**options)
    assert caught.value.check is SETUP
    return str(caught.value)


def snapshot(folder):
    return {path: path.lstat().st_mtime_ns for path in Path(folder).rglob("*")}


def test_builds_with_bytecode_and_then_changes_nothing(node, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    first = node.ensure()
    assert first["changed"]
    assert first["cuda"] is None
    assert first["packages"] == ["nvidia-ml-py==1.0", "pyopencl==1.0"]
    assert list(Path(first["path"]).rglob("pyopencl.*.pyc"))
    assert find_python() == first["python"]
    assert imports(first["python"], "pyopencl")

    before = snapshot(node.home)
    shutil.rmtree(node.wheelhouse)
    monkeypatch.delattr(subprocess, "Popen")
    assert node.ensure() == {**first, "changed": False}
    assert node.ensure(check_mode=True) == {**first, "changed": False}
    assert snapshot(node.home) == before


def test_check_mode_writes_nothing(node):
    result = node.ensure(check_mode=True, cuda="13")
    assert (result["changed"], result["python"], result["cuda"]) == (True, None, 13)
    assert "nvidia-cuda-nvrtc==13.0.*" in result["packages"]
    assert not os.listdir(node.home)


@pytest.mark.slow
def test_cublas_is_added_in_place_and_never_removed(node):
    small = node.ensure(cuda="13")
    assert not imports(small["python"], "nvidia_cublas")
    kept = next(Path(small["path"]).rglob("cupy_cuda13x.py"))
    written_at = kept.stat().st_mtime_ns

    # Leave part of the package behind, as a pip that was killed while adding it would.
    leftover = kept.parent / "nvidia_cublas-13.1.1.dist-info"
    leftover.mkdir()
    (leftover / "METADATA").write_text("Metadata-Version: 2.1\nName: nvidia-cublas\nVersion: 13.1.1\n")

    large = node.ensure(cuda="13", with_cublas=True)
    assert (large["changed"], large["python"]) == (True, small["python"])
    assert imports(large["python"], "nvidia_cublas")
    assert kept.stat().st_mtime_ns == written_at
    assert node.ensure(cuda="13") == {**large, "changed": False}


@pytest.mark.slow
def test_a_failed_addition_keeps_the_environment(node):
    python = node.ensure(cuda="13")["python"]
    next(node.wheelhouse.glob("nvidia_cublas-*")).unlink()
    message = refusal(node, cuda="13", with_cublas=True)
    assert "nvidia-cublas" in message
    assert "gpu_wheelhouse_cuda=13" in message
    assert find_python() == python


def has_nccl(runtime):
    return "nvidia-nccl-cu13==2.28.9" in runtime["packages"]


@pytest.mark.slow
def test_nccl_is_added_only_where_it_is_needed(node):
    node.add_gpu()
    small = node.ensure(cuda="13", nccl="auto")
    assert not has_nccl(small)
    node.add_gpu()
    large = node.ensure(cuda="13", nccl="auto")
    assert (has_nccl(large), large["changed"], large["python"]) == (True, True, small["python"])
    assert node.ensure(cuda="13", nccl="auto") == {**large, "changed": False}


@pytest.mark.slow
def test_a_wheelhouse_without_nccl_still_serves_the_other_probes(node):
    next(node.wheelhouse.glob("nvidia_nccl_cu13-*")).unlink()
    built = node.ensure(cuda="13", nccl="if_possible")
    assert (has_nccl(built), built["python"]) == (False, find_python())
    assert "nvidia-nccl-cu13" in refusal(node, cuda="13", nccl="yes")


def test_a_failed_build_leaves_no_environment(node):
    next(node.wheelhouse.glob("pyopencl-*")).unlink()
    assert "No matching distribution found for pyopencl" in refusal(node)
    assert find_python() is None
    assert not list(node.base.glob("cuda*"))


@pytest.mark.slow
def test_a_purged_environment_is_built_again(node):
    built = node.ensure()
    shutil.rmtree(next(Path(built["path"]).rglob("pyopencl-*.dist-info")))
    assert find_python() is None
    assert node.ensure() == built
    assert find_python() == built["python"]


def test_pips_own_index_is_used_but_not_its_install_places(node, monkeypatch, tmp_path):
    (tmp_path / "pyopencl-9.0.dist-info").mkdir()
    (tmp_path / "pyopencl-9.0.dist-info/METADATA").write_text("Metadata-Version: 2.1\nName: pyopencl\nVersion: 9.0\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("PIP_FIND_LINKS", node.wheelhouse.as_uri())
    monkeypatch.setenv("PIP_USER", "1")
    monkeypatch.setenv("PIP_TARGET", str(tmp_path / "elsewhere"))
    assert imports(node.ensure(wheelhouse=None)["python"], "pyopencl, nvidia_ml_py")


def test_a_wheelhouse_is_the_only_source(node, monkeypatch, tmp_path):
    make_wheel(tmp_path / "other", "pyopencl==2.0")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "other"))
    assert "pyopencl==1.0" in node.ensure()["packages"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"cuda": "11"}, "The choices are: auto, 12, 13, none"),
        ({"wheelhouse": "/no/such/folder"}, "/no/such/folder is not a folder on this node"),
        ({"path": "/proc/version/runtime"}, "gpu_runtime_path"),
        ({"path": "/null\0byte"}, "gpu_runtime_path"),
    ],
)
def test_bad_options_get_the_cure(node, options, words):
    assert words in refusal(node, **options)


@pytest.mark.parametrize(
    ("number", "cure"), [(errno.ENOSPC, "Free 3 GB"), (errno.EDQUOT, "Free 3 GB"), (errno.EROFS, "can write to")]
)
def test_a_full_or_read_only_disk_gets_the_cure(node, monkeypatch, number, cure):
    def fail(*_arguments, **_options):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(os, "mkdir", fail)
    message = refusal(node)
    assert os.strerror(number) in message
    assert cure in message


def test_a_custom_path_is_found_from_the_home(node, tmp_path):
    path = str(tmp_path / "custom")
    python = node.ensure(path=path)["python"]
    assert python.startswith(path)
    assert find_python() == find_python(path) == python
    assert find_python(str(tmp_path / "another")) is None


def test_a_custom_path_needs_no_home(node, tmp_path):
    (node.home / ".local").write_text("in the way")
    path = str(tmp_path / "custom")
    assert node.ensure(path=path)["python"] == find_python(path)
    assert find_python() is None
    assert not node.ensure(path=path)["changed"]


@pytest.mark.slow
def test_nodes_that_share_a_home_each_find_their_own(node, monkeypatch):
    kinds = {"a1": "12", "a2": "12", "a3": "12", "b1": "13"}
    started = {name: node.start(host_name=name, cuda=cuda) for name, cuda in kinds.items()}
    results = {name: result_of(process) for name, process in started.items()}
    assert len({result["python"] for result in results.values()}) == 2
    assert find_python() is None

    real = os.uname()
    for name, cuda in kinds.items():
        monkeypatch.setattr(os, "uname", lambda name=name: os.uname_result((real.sysname, name, *real[2:])))
        assert find_python() == results[name]["python"]
        assert imports(find_python(), f"cupy_cuda{cuda}x")


@pytest.mark.slow
def test_a_killed_build_takes_pip_along_and_is_not_taken_for_complete(node, silent_index):
    with node.start(wheelhouse=None) as process:
        connection = silent_index.wait_for_pip()
        process.kill()
    assert hangs_up(connection)
    assert list(node.base.glob("cuda*/bin/python"))
    assert find_python() is None
    assert node.ensure(check_mode=True)["changed"]
    assert imports(node.ensure()["python"], "pyopencl")


def test_a_stop_request_ends_pip(node, silent_index):
    process = node.start(wheelhouse=None)
    connection = silent_index.wait_for_pip()
    process.send_signal(signal.SIGTERM)
    assert result_of(process)["check"] == CANCELLED.name
    assert hangs_up(connection)


def test_pip_has_a_deadline(node, silent_index, monkeypatch):
    monkeypatch.setattr(build, "BUILD_S", 0.5)
    message = refusal(node, wheelhouse=None)
    assert "did not finish in time" in message
    assert "gpu_runtime_wheelhouse" in message


@pytest.mark.slow
def test_a_python_without_pip_borrows_the_one_in_ensurepip(node, tmp_path):
    pytest.importorskip("ensurepip")
    venv.create(tmp_path / "bare", symlinks=True)
    python = result_of(node.start(python=str(tmp_path / "bare/bin/python")))["python"]
    shutil.rmtree(tmp_path / "bare")
    assert imports(python, "pyopencl")


@pytest.mark.slow
def test_with_neither_pip_nor_ensurepip_the_wheelhouse_lends_one(node, monkeypatch):
    source = Path(pytest.importorskip("pip").__file__).parent
    monkeypatch.setattr(pip, "_site_with_installed_pip", lambda: None)
    monkeypatch.setattr(pip.Pip, "_site_from_ensurepip", lambda _self: None)
    assert "python3-pip" in refusal(node)

    archive = shutil.make_archive(str(node.wheelhouse / "pip"), "zip", source.parent, "pip")
    os.rename(archive, node.wheelhouse / "pip-25.0-py3-none-any.whl")
    assert imports(node.ensure()["python"], "pyopencl")


@pytest.mark.slow
def test_a_pip_that_is_too_old_fetches_a_newer_one(node, monkeypatch):
    monkeypatch.setattr(pip, "_OLDEST_PIP", (999, 0))
    assert "No matching distribution found for pip" in refusal(node)

    source = Path(pytest.importorskip("pip").__file__).parent
    with zipfile.ZipFile(make_wheel(node.wheelhouse, "pip==999.0"), "a") as wheel:
        for file in source.rglob("*"):
            if "__pycache__" not in file.parts:
                wheel.write(file, file.relative_to(source.parent))
    assert imports(node.ensure()["python"], "pyopencl")


@pytest.mark.slow
def test_auto_follows_the_driver_and_asks_it_once(node, nvml):
    node.add_gpu()
    node.load_driver("570.86.15")
    nvml("570.86.15", 90)
    assert node.ensure(cuda="auto")["cuda"] == 12

    called = nvml("570.86.15", 90)
    assert not node.ensure(cuda="auto")["changed"]
    assert not called.exists()

    version_file = node.load_driver("580.65.06")
    nvml("580.65.06", 90)
    upgraded = node.ensure(cuda="auto")
    assert (upgraded["changed"], upgraded["cuda"], upgraded["python"]) == (True, 13, find_python())

    version_file.unlink()
    nvml("")
    assert node.ensure(cuda="auto") == {**upgraded, "changed": False}


@pytest.mark.parametrize("gpus", [0, 1])
def test_without_a_driver_there_are_no_cuda_packages(node, nvml, gpus):
    for _ in range(gpus):
        node.add_gpu()
    assert node.ensure(cuda="auto", with_cublas=True, check_mode=True)["packages"] == ["nvidia-ml-py", "pyopencl"]


@pytest.mark.slow
def test_a_wheelhouse_without_a_library_of_the_command_names_it_and_spares_the_environment(node):
    python = node.ensure()["python"]
    next(node.wheelhouse.glob("pyyaml-*")).unlink()
    with pytest.raises(Problem, match=r"No matching distribution found for pyyaml.* Fill .* by running the playbook"):
        node.ensure(with_command=True)
    assert find_python() == python


@pytest.mark.parametrize("cuda", ["auto", "13"])
def test_an_amd_node_needs_none_of_nvidias_packages(tmp_path, cuda):
    node = AmdNode(tmp_path / "amd", 2).write()
    options = {"wheelhouse": None, "with_cublas": True, "nccl": "yes", "check_mode": True}
    planned = build.ensure_environment(path=str(tmp_path / "runtime"), cuda=cuda, host_root=str(node.root), **options)
    assert (planned["cuda"], planned["packages"]) == (None, ["pyopencl"])
