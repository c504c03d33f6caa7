"""`gpu_fanout: clustershell` leans on how Ansible registers results and fails hosts, so this runs on each release."""

import json

import pytest

from tests.support.fanout import install_command, logins, ways
from tests.support.fleet import Fleet

SAVE = {
    "ansible.builtin.copy": {
        "content": "{{ dict(groups.all | zip(groups.all | map('extract', hostvars, name))) | to_json }}",
        "dest": "{{ playbook_dir }}/{{ name }}.json",
    },
    "loop": ["gpu_validate_result", "ansible_facts"],
    "loop_control": {"loop_var": "name"},
    "vars": {"ansible_connection": "local"},
}


@pytest.mark.slow
@pytest.mark.versions
def test_facts_results_and_failed_hosts_are_as_by_ansibles_way(tmp_path, sshd):
    fleet = Fleet(tmp_path, sshd)
    fleet.vars["gpu_validate_probes"] = ["host", "memtest"]
    fleet.add("bad").gpu.stuck_at_zero = [(0, 0)]
    fleet.add("good")
    fleet.add("bare")
    fleet.add("talks", gpu_validate_site_checks=[{"name": "x", "command": r"printf '\173\173 6 * 7 }}'; false"}])
    install_command(fleet, "!bare")
    plays = [
        {"ansible.builtin.import_playbook": "fleetcheck.gpu.validate"},
        {"hosts": "good", "gather_facts": False, "tasks": [SAVE]},
    ]
    ended = fleet.play(plays)
    assert (ended.returncode, ways(ended.stdout)) == (2, (3, {"no command": "bare"})), ended.stdout
    assert "PLAY [good]" in ended.stdout
    verdicts = {"bad": "fail", "good": "pass", "bare": "pass", "talks": "fail"}
    results, facts = (json.loads((tmp_path / f"{name}.json").read_text()) for name in SAVE["loop"])
    assert fleet.verdicts() == verdicts == {name: result["status"] for name, result in results.items()}
    assert {name: own["gpu_verdict"]["status"] for name, own in facts.items()} == verdicts
    assert {name: own["gpu_info"]["gpus"][0]["uuid"] for name, own in facts.items()} == {
        name: node.gpu.uuid for name, node in fleet.nodes.items()
    }
    assert "{{ 6 * 7 }}" in results["talks"]["msg"]
    assert "{{ 6 * 7 }}" in json.dumps(facts["talks"]["gpu_host"])

    before = logins(sshd)
    ended = fleet.play("validate", "--limit", "bad,good")
    assert (ended.returncode, logins(sshd) - before) == (2, 2), ended.stdout
    assert fleet.play("validate", "--limit", "good").returncode == 0
