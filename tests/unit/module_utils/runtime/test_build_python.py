import os
import sys

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.input import BadInput
from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.problem import Problem
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runtime import build, locate, packages, wheelhouse
from tests.unit.module_utils.runtime.stand_ins import imports, make_wheel

REAL_PYTHON = os.path.realpath(sys.executable)


@pytest.fixture
def install(node, tmp_path, monkeypatch):
    """Pretend that the node runs Python 3.15, and return a function that installs other Pythons beside it."""
    folder = tmp_path / "bin"
    folder.mkdir()
    monkeypatch.setenv("PATH", str(folder))
    monkeypatch.setattr(build, "_USUAL_PYTHON_FOLDERS", ())
    monkeypatch.setattr(packages, "this_node", lambda cuda: packages.NodePlatform(cuda, (3, 15), "x86_64"))

    def python(version, script=f'exec {REAL_PYTHON} "$@"'):
        (folder / f"python{version}").write_text(f"#!/bin/sh\n{script}\n")
        (folder / f"python{version}").chmod(0o755)

    return python


@pytest.mark.slow
def test_a_python_with_no_cupy_wheel_builds_on_another_that_is_installed(node, install):
    version = "{}.{}".format(*sys.version_info)
    install(version)
    built = node.ensure(cuda="13")
    assert f"python{version}" in built["path"]
    assert imports(built["python"], "cupy_cuda13x")
    assert (locate.find_python(), node.ensure(cuda="13")["changed"]) == (built["python"], False)


def test_the_wheelhouse_and_then_cupti_decide_between_pythons(node, install):
    for version in ("3.14", "3.13", "3.12", "3.10"):
        install(version)
    chosen = [build.choose_python(cuda, None)[1].python for cuda in (13, 12, None)]
    assert chosen == [(3, 13), (3, 12), (3, 15)]
    make_wheel(node.wheelhouse, "cupy-cuda13x==14.2.0", tag="cp310-cp310-manylinux2014_x86_64")
    assert build.choose_python(13, str(node.wheelhouse))[1].python == (3, 10)


def test_without_another_python_the_cause_is_named(node, install):
    with pytest.raises(Problem, match=r"CuPy has no wheel for Python 3\.15, and no Python 3\.9 to 3\.14 was found"):
        node.ensure(cuda="13")
    install("3.12", "echo No module named venv >&2; exit 1")
    with pytest.raises(Problem, match=r"python3\.12 cannot make an environment: No module named venv"):
        node.ensure(cuda="13")


def test_a_wheelhouse_for_such_a_python_is_refused_with_the_cause():
    with pytest.raises(BadInput, match=r"CuPy has no wheel for Python 3\.15"):
        wheelhouse.parse_platforms("3.12,3.15", "x86_64", "13")
