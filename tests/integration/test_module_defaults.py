import pytest


@pytest.mark.slow
@pytest.mark.versions
def test_defaults_for_the_action_group_reach_every_public_module(fleet):
    node = fleet.add("node").write()
    tasks = [
        {"fleetcheck.gpu.gpu_facts": None},
        {"fleetcheck.gpu.gpu_health": None, "register": "health"},
        {
            "fleetcheck.gpu.gpu_wheelhouse": {"path": "unused", "python": "2.7"},
            "register": "wheels",
            "ignore_errors": True,
            "vars": {"ansible_python_interpreter": "{{ ansible_playbook_python }}"},
        },
        {"debug": {"msg": "{{ ansible_facts.gpu_info.count }} GPU; {{ health.msg }} {{ wheels.msg }}"}},
    ]
    defaults = {
        "group/fleetcheck.gpu.all": node.options | {"thresholds": {"expected_gpu_count": 2}, "fail_on": "never"}
    }
    ran = fleet.play([{"hosts": "all", "gather_facts": False, "module_defaults": defaults, "tasks": tasks}])
    assert ran.returncode == 0, ran.stdout
    assert "1 GPU; fail: gpu.count: The node has 1 GPU; 2 are expected. python is '2.7'" in ran.stdout
