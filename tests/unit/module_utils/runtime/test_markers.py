from __future__ import annotations

import itertools

import pytest
from packaging.markers import Marker

from ansible_collections.fleetcheck.gpu.plugins.module_utils._runtime.markers import holds
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runtime.packages import NodePlatform

OPERATORS = ["<", "<=", "==", "!=", ">=", ">", "~="]
VERSIONS = ["2.7", "3.9", "3.9.0", "3.9.2", "3.10", "3.14.0b1", "3.14.0.dev0"]
MARKERS = [
    *map("{}{}'{}'".format, *zip(*itertools.product(["python_version", "python_full_version"], OPERATORS, VERSIONS))),
    'python_full_version == "3.9.*"',
    'python_version != "3.*"',
    'python_version === "3.9"',
    '"3.10" > python_version',
    'python_version in "3.9 3.10"',
    '"arch" not in platform_machine',
    'platform_machine == "aarch64" or sys_platform == "win32" and python_version < "3.10"',
    '(platform_machine == "aarch64" or os_name == "nt") and python_version < "3.10"',
    'extra == "Fast_Math"',
    'extra == "test"',
]


@pytest.mark.parametrize(("minor", "arch"), [(9, "aarch64"), (10, "aarch64"), (14, "x86_64")])
def test_markers_mean_what_they_mean_to_pip(minor, arch):
    node = {"python_version": f"3.{minor}", "python_full_version": f"3.{minor}.0", "platform_machine": arch}
    node |= {"sys_platform": "linux", "os_name": "posix", "extra": "fast-math"}
    ours = {marker: holds(marker, NodePlatform(None, (3, minor), arch), "fast.math") for marker in MARKERS}
    assert ours == {marker: Marker(marker).evaluate(node) for marker in MARKERS}


@pytest.mark.parametrize("marker", ["python_version", "python_version <", 'colour == "red"', 'print("a") == "b"'])
def test_an_invalid_marker_is_named(marker):
    with pytest.raises(ValueError, match="not a valid environment marker"):
        holds(marker, NodePlatform(None, (3, 9), "x86_64"))
