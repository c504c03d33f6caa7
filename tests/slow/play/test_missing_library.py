"""Without one of its libraries the collection says what to install, and tests nothing."""

import pytest

from tests.support.command import check
from tests.support.libraries import hiding


@pytest.mark.parametrize(("playbook", "library"), [("validate", "msgspec"), ("report", "prometheus_client")])
def test_a_playbook_stops(fleet, tmp_path, playbook, library):
    node = fleet.add("a")
    fleet.environment |= hiding(tmp_path, library)
    ended = fleet.play(playbook)
    said = " ".join(ended.stdout.split())
    assert (ended.returncode != 0, f"needs {library}" in said, "-m pip install" in said) == (True, True, True), said
    assert ("Traceback" in said, bool(node.loaded()), fleet.latest.exists()) == (False, False, False)


def test_the_command_gives_error(fleet, tmp_path):
    node = fleet.add("a")
    ended = check(node, "--level=quick", **hiding(tmp_path, "msgspec"))
    assert (ended.returncode, ended.stdout, bool(node.loaded())) == (2, "", False)
    assert "needs msgspec" in ended.stderr
