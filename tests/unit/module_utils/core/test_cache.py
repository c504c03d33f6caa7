"""The node's cache of compiled kernels and bytecode."""

import os
import time

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.cache import VARIABLE, cached
from tests.support.probes import record


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv(VARIABLE, str(tmp_path))
    return tmp_path / f"fleetcheck-gpu-cache-{os.geteuid()}"


def get(recipe, made):
    return cached("test", recipe, lambda: made)


def test_each_recipe_is_made_once(folder):
    assert [get("a", b"1"), get("b", b"2"), get("a", b"3")] == [b"1", b"2", b"1"]
    assert folder.stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("damage", [lambda saved: b"", lambda saved: saved[:-1], lambda saved: saved[:-1] + b"x"])
def test_a_damaged_file_is_made_again(folder, damage):
    get("a", b"first")
    (file,) = folder.iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert [get("a", b"second"), get("a", b"third")] == [b"second", b"second"]


def test_another_recipes_file_is_not_taken(folder):
    get("a", b"of a")
    (of_a,) = folder.iterdir()
    get("b", b"of b")
    (of_b,) = set(folder.iterdir()) - {of_a}
    of_b.replace(of_a)
    assert get("a", b"again") == b"again"


@pytest.mark.parametrize("how", ["open to others", "a link", "a file", "opened later"])
def test_a_folder_that_is_not_private_is_not_used(folder, tmp_path, how):
    elsewhere = tmp_path / "elsewhere"
    elsewhere.mkdir(0o700)
    if how == "a link":
        folder.symlink_to(elsewhere)
    elif how == "a file":
        folder.touch()
    else:
        get("a", b"0") if how == "opened later" else folder.mkdir()
        folder.chmod(0o777)
    assert ([get("a", b"1"), get("a", b"2")], list(elsewhere.iterdir())) == ([b"1", b"2"], [])


def test_with_nowhere_to_keep_it_the_work_is_done_again(monkeypatch):
    monkeypatch.setenv(VARIABLE, "/dev/null")
    assert [get("a", b"1"), get("a", b"2")] == [b"1", b"2"]


def test_what_went_unused_for_a_month_is_removed(folder):
    folder.mkdir(0o700)
    for name, days in (("old", 31), ("recent", 29)):
        (folder / name).touch()
        os.utime(folder / name, (time.time() - days * 86400,) * 2)
    get("a", b"1")
    assert [(folder / name).exists() for name in ("old", "recent")] == [False, True]


@pytest.mark.usefixtures("folder")
def test_a_kernel_is_compiled_once_for_each_architecture(node):
    for capability in ([9, 0], [9, 0], [8, 0], [13, 0]):
        node.gpu.answer("GetCudaComputeCapability", capability)
        assert record("uvm", node)["status"] == "pass"
    assert (node.root / "compiled").read_text().split() == ["sm_90a", "sm_80", "compute_121"]
