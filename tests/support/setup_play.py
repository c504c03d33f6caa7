"""The real playbook `setup`, and what it leaves in gpu_runtime_result."""

import json


def set_up(fleet, **variables):
    """Set up a fleet's only node, and return its runtime. `variables` lack the prefix gpu_runtime_."""
    saved = fleet.root / "runtime.json"
    save = {"ansible.builtin.copy": {"content": "{{ gpu_runtime_result.runtime | to_json }}", "dest": str(saved)}}
    plays = [
        {"ansible.builtin.import_playbook": "fleetcheck.gpu.setup"},
        {"hosts": "all", "gather_facts": False, "tasks": [{**save, "changed_when": False}]},
    ]
    ended = fleet.play(plays, **{f"gpu_runtime_{name}": value for name, value in variables.items()})
    assert ended.returncode == 0, ended.stdout
    runtime = json.loads(saved.read_text())
    assert f"changed={int(runtime['changed'])} " in ended.stdout.partition("PLAY RECAP")[2]
    return runtime
