from __future__ import annotations

import re
import sys

import pytest
from packaging.requirements import Requirement

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.input import BadInput
from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.problem import Problem
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runtime.packages import NodePlatform, requirements
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runtime.wheelhouse import (
    fill,
    parse_platforms,
    read_wheel,
)
from tests.unit.module_utils.runtime.stand_ins import make_wheel, make_wheels

ALWAYS = {"nvidia_ml_py-1.0", "pip-1.0", "msgspec-1.0", "prometheus_client-1.0", "pyyaml-6.0"}


@pytest.mark.parametrize("python", [3.1, "3.1", "3.10", "3.10.4", "Python3.10", ["3.10", 3.1]])
def test_python_3_10_as_people_write_it(python):
    assert parse_platforms(python, "ARM64", 13) == [NodePlatform(13, (3, 10), "aarch64")]


def test_lists_are_combined():
    assert len(parse_platforms("3.9,3.12", ["x86_64", "aarch64"], "12 13 none")) == 12


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ((3.8, "x86_64", 12), "3.9 or later"),
        ((3, "x86_64", 12), "3.9 or later"),
        (("", "x86_64", 12), "python is empty"),
        ((3.9, "ppc64le", 12), "Unknown arch"),
        ((3.9, "x86_64", "auto"), "Unknown cuda"),
    ],
)
def test_bad_targets_are_refused(values, words):
    with pytest.raises(BadInput, match=words):
        parse_platforms(*values)


@pytest.mark.parametrize(
    ("target", "has_cupti"),
    [
        (NodePlatform(12, (3, 12), "x86_64"), True),
        (NodePlatform(12, (3, 13), "x86_64"), False),
        (NodePlatform(12, (3, 12), "aarch64"), False),
        (NodePlatform(13, (3, 13), "aarch64"), True),
        (NodePlatform(13, (3, 14), "x86_64"), False),
    ],
)
def test_cupti_is_left_out_where_it_has_no_wheel(target, has_cupti):
    assert any("cupti" in name for name in requirements(target, with_cublas=True)) == has_cupti


def test_pyopencl_is_left_out_where_it_has_no_wheel():
    assert requirements(NodePlatform(None, (3, 9), "aarch64"), with_cublas=True) == ["nvidia-ml-py"]
    assert "pyopencl" in requirements(NodePlatform(None, (3, 9), "x86_64"), with_cublas=True)


@pytest.mark.parametrize(
    ("marker", "is_needed"),
    [
        ('python_version < "3.10"', True),
        ('python_full_version >= "3.9.2"', False),
        ('platform_machine == "aarch64" and sys_platform == "linux"', True),
        ('sys_platform == "darwin" and platform_release >= "20.0"', False),
        ('extra == "fast-math"', True),
        ('extra == "test"', False),
    ],
)
def test_a_marker_is_evaluated_for_the_node_and_not_passed_on_to_pip(tmp_path, marker, is_needed):
    path = make_wheel(tmp_path, "tool", needs=[f"Other_Tool (>=2); {marker}"])
    wheel = read_wheel(path, NodePlatform(None, (3, 9), "aarch64"), [Requirement("tool[Fast_Math]")])
    assert list(map(str, wheel.dependencies)) == (["other-tool>=2"] if is_needed else [])


@pytest.mark.parametrize("marker", ["python_version", "python_version <", 'colour == "red"', 'print("a") == "b"'])
def test_an_invalid_marker_is_named(tmp_path, marker):
    path = make_wheel(tmp_path, "tool", needs=[f"other; {marker}"])
    with pytest.raises(ValueError, match=re.escape(marker)):
        read_wheel(path, NodePlatform(None, (3, 9), "x86_64"), [])


@pytest.mark.slow
def test_wheels_and_markers_are_the_targets(node, tmp_path, monkeypatch):
    target, index = NodePlatform(13, (3, 10), "aarch64"), tmp_path / "index"
    make_wheels(index, target)
    needs = ['old; python_version == "3.10"', 'new; python_version != "3.10"']
    needs += ['arm; platform_machine == "aarch64"', 'intel; platform_machine == "x86_64"']
    make_wheel(index, "pyopencl==2.0", needs=needs, tag="cp310-cp310-manylinux_2_24_aarch64")
    make_wheel(index, "pyopencl==3.0", tag="cp310-cp310-manylinux_2_34_aarch64")
    make_wheel(index, "pyopencl==4.0", tag="cp310-cp310-manylinux_2_24_x86_64")
    for name in ("old", "new", "arm", "intel", "pip"):
        make_wheel(index, name)
    monkeypatch.setenv("PIP_FIND_LINKS", str(index))

    result = fill(str(tmp_path / "filled"), [target])
    versions = dict(wheel.split("-")[:2] for wheel in result["wheels"])
    assert result["changed"]
    assert versions["pyopencl"] == "2.0"
    assert {"old", "new", "arm", "intel", "pip", "nvidia_cublas", "msgspec", "prometheus_client"} - set(versions) == {
        "new",
        "intel",
    }
    assert fill(str(tmp_path / "filled"), [target]) == {**result, "changed": False}


@pytest.fixture
def index(node, tmp_path, monkeypatch):
    """Holds all that a node without CUDA needs, except pyopencl."""
    for name in ("nvidia-ml-py", "pip", "msgspec", "prometheus-client", "pyyaml==6.0"):
        make_wheel(tmp_path / "index", name)
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "index"))
    return tmp_path / "index"


def filled(index, *pythons):
    wheels = fill(str(index.with_name("filled")), parse_platforms(list(pythons), "x86_64", "none"))["wheels"]
    return {"-".join(wheel.split("-")[:2]) for wheel in wheels} - ALWAYS


@pytest.mark.slow
def test_what_only_this_machine_needs_does_not_have_to_exist(index):
    here = "{}.{}".format(*sys.version_info)
    make_wheel(index, "pyopencl", needs=[f'absent; python_version == "{here}"', 'a; python_version < "3.10"'])
    make_wheel(index, "a", needs=['b; python_version < "3.10"', "pyopencl"])
    make_wheel(index, "b")
    assert filled(index, "3.9") == {"pyopencl-1.0", "a-1.0", "b-1.0"}


@pytest.mark.slow
def test_extras_are_followed(index):
    make_wheel(index, "pyopencl", needs=["Tool.Kit[Fast_Math] (>=1)", 'absent; extra == "test"'])
    make_wheel(index, "tool_kit", needs=['fast; extra == "fast-math"', 'absent; extra == "docs"'])
    make_wheel(index, "fast")
    assert filled(index, "3.9") == {"pyopencl-1.0", "tool_kit-1.0", "fast-1.0"}


@pytest.mark.slow
def test_each_python_in_a_shared_folder_gets_its_own_dependencies(index):
    make_wheel(index, "pyopencl==1.0", needs=["old"])
    make_wheel(index, "pyopencl==2.0", needs=["new"], python=">=3.10")
    for name in ("old", "new"):
        make_wheel(index, name)
    assert filled(index, "3.14", "3.9") == {"pyopencl-1.0", "pyopencl-2.0", "old-1.0", "new-1.0"}


@pytest.mark.slow
def test_a_release_whose_needs_cannot_be_met_gives_way_to_an_older_one(node, index):
    make_wheel(index, "nvidia-ml-py", needs=["numpy<3"])
    make_wheel(index, "pyopencl==3.0", needs=["numpy>=3"])
    make_wheel(index, "pyopencl==2.0", needs=["tools"])
    make_wheel(index, "pyopencl==1.0", needs=["numpy!=2.1"])
    make_wheel(index, "tools", needs=["absent"])
    for version in ("2.0", "2.1", "3.0"):
        make_wheel(index, f"numpy=={version}")
    filled(index, "{}.{}".format(*sys.version_info))
    installed = node.ensure(wheelhouse=str(index.with_name("filled")))["packages"]
    assert installed == ["numpy==2.0", "nvidia-ml-py==1.0", "pyopencl==1.0"]


@pytest.mark.slow
def test_a_missing_dependency_is_named(index):
    make_wheel(index, "pyopencl", needs=["absent"])
    with pytest.raises(Problem, match="No matching distribution found for absent"):
        filled(index, "3.9")


@pytest.mark.slow
def test_the_folders_name_may_hold_a_colon(index):
    make_wheel(index, "pyopencl")
    assert len(fill(str(index.with_name("wheels 10:30")), parse_platforms("3.9", "x86_64", "none"))["wheels"]) == 6


def test_a_missing_wheel_names_the_target(node, tmp_path):
    with pytest.raises(Problem, match=r"Python 3\.12 on x86_64 with no CUDA.*nvidia-ml-py"):
        fill(str(tmp_path / "filled"), [NodePlatform(None, (3, 12), "x86_64")])
