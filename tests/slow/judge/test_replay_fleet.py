"""The replay through the real playbook: one seed for the soak's nodes, their comparison, and the site's command."""

import pytest

from tests.support import command
from tests.support.fanout import install_command, ways
from tests.support.fleet import Fleet
from tests.support.history import finding, found
from tests.support.replay_reference import index_of
from tests.support.sshd import Sshd


def test_nodes_with_one_gpu_each_outvote_a_wrong_one(tmp_path):
    fleet = Fleet(tmp_path)
    for name in ("n1", "n2"):
        fleet.add(name)
    wrong = fleet.add("n3").gpus[0]
    wrong.wrong_operations = [{"operation": index_of(2, "expert_gather"), "steps": [1], "always": True}]
    fleet.vars |= {
        "gpu_validate_probes": ["replay", "stress"],
        "gpu_validate_replay_command": "true hunter2; echo versions: 1; echo digest: $FLEETCHECK_SEED",
    }
    played = fleet.play(gpu_validate_level="soak")
    hosts = fleet.report()["hosts"]
    assert fleet.verdicts() == {"n1": "pass", "n2": "pass", "n3": "fail"}, played.stdout
    assert found(hosts["n3"]) == [("replay.unlike_twins", wrong.address), ("stress.unlike_twins", wrong.address)]
    assert "step 1, layer 2, expert gather (BF16)" in finding(hosts["n3"], "stress.unlike_twins")["message"]
    seed = hosts["n1"]["probes"]["stress"]["parameters"]["replay_seed"]
    assert seed != 1
    assert hosts["n1"]["probes"]["replay"]["gpus"][0]["command"]["steps"] == 1
    saved = [path for path in tmp_path.rglob("*") if path.is_file() and path.name != "hosts.yml"]
    assert [path for path in saved if b"hunter2" in path.read_bytes()] == []
    assert "hunter2" not in played.stdout

    wrong.wrong_operations = []
    fleet.play()
    standing = finding(fleet.report()["hosts"]["n3"], "history.standing")
    assert standing["measured"] == "stress.unlike_twins"  # Only the soak's own seed can clear it.
    assert f'"replay_seed": {seed}' in standing["action"]
    fleet.options["stress"]["replay_seed"] = seed
    fleet.play("validate", "--limit", "n3")
    assert fleet.verdicts() == {"n3": "pass"}


@pytest.mark.parametrize("fans_out", [False, True])
def test_a_node_learns_that_it_was_outvoted_and_forgets_it(tmp_path, fans_out):
    with Sshd(tmp_path / "sshd") as sshd:
        fleet = Fleet(tmp_path, sshd if fans_out else None)
        sound, node, _third = (fleet.add(name) for name in ("n1", "n2", "n3"))
        fleet.vars["gpu_validate_probes"] = ["replay"]
        if fans_out:
            install_command(fleet)
        node.gpu.wrong_operations = [{"operation": index_of(2, "expert_gather"), "steps": [1], "always": True}]
        played = fleet.play()
        assert fleet.verdicts() == {"n1": "pass", "n2": "fail", "n3": "pass"}, played.stdout
        assert not fans_out or ways(played.stdout) == (3, {})
        ansibles_task = played.stdout.partition("Tell the nodes that differ")[2].partition("TASK [")[0]
        assert ("ok: [n2]" in ansibles_task) != fans_out
        assert command.verdict(sound, "--level", "passive")["status"] == "pass"
        standing = finding(command.verdict(node, "--level", "passive"), "history.standing")
        assert standing["measured"] == "replay.unlike_twins"

        node.gpu.wrong_operations = []
        played = fleet.play()
        assert set(fleet.verdicts().values()) == {"pass"}, played.stdout
        assert command.verdict(node, "--level", "passive")["status"] == "pass"
        assert not any('"comparison"' in path.read_text() for path in node.root.rglob("*.replay.json"))
