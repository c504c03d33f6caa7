"""The replay through the real playbook: one seed for the soak's nodes, their comparison, and the site's command."""

from tests.support.fleet import Fleet
from tests.support.history import finding, found
from tests.support.replay_reference import index_of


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
