"""A wheelhouse that only the controller has: the two ends have different homes, so ~/wheels is on one of them."""

import shutil

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._runtime import packages
from tests.support.fleet import Fleet
from tests.support.setup_play import set_up
from tests.unit.module_utils.runtime.stand_ins import imports, make_wheels

OFFLINE = {"wheelhouse": "~/wheels", "cuda": "none"}


@pytest.fixture
def fleet(tmp_path, sshd):
    fleet = Fleet(tmp_path, sshd)
    fleet.add("node")
    fleet.environment["HOME"] = str(tmp_path)
    make_wheels(tmp_path / "wheels", packages.this_node(None))
    return fleet


@pytest.mark.slow
@pytest.mark.versions
def test_it_is_carried_once(fleet, sshd):
    carried = sshd.root / ".local/share/fleetcheck-gpu/wheelhouse"
    runtime = set_up(fleet, **OFFLINE)
    assert runtime["changed"]
    assert imports(runtime["python"], "nvidia_ml_py")
    assert {wheel.name for wheel in carried.iterdir()} == {wheel.name for wheel in (fleet.root / "wheels").iterdir()}

    shutil.rmtree(carried)
    assert set_up(fleet, **OFFLINE) == runtime | {"changed": False}
    assert not carried.exists()


@pytest.mark.slow
def test_a_node_that_has_the_folder_uses_its_own(fleet, sshd):
    shutil.copytree(fleet.root / "wheels", sshd.root / "wheels")
    assert imports(set_up(fleet, **OFFLINE)["python"], "nvidia_ml_py")
    assert not (sshd.root / ".local/share/fleetcheck-gpu/wheelhouse").exists()
