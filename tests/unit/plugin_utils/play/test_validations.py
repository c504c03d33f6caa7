import pytest
from ansible import constants

from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._play import store
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._play.validations import current_host, gate_verdict_of

PASS = {"status": "pass", "findings": []}


@pytest.fixture(autouse=True)
def own_store(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "DEFAULT_LOCAL_TMP", str(tmp_path))


def planned(host):
    """The host's variables after the plan step."""
    validation = store.new_id()
    plan = {"validation": validation, "probes": {"pcie": {}}, "check_mode": False}
    store.PLAN.write(store.Planned(host, plan, None), validation)
    return {"gpu_validate_plan": {"validation": validation}}


def passed(host):
    host_vars = planned(host)
    store.VERDICT.write(PASS, host_vars["gpu_validate_plan"]["validation"])
    return host_vars


def test_this_validations_verdict_counts():
    host_vars = passed("n1")
    assert current_host("n1", host_vars).verdict == PASS
    verdict = gate_verdict_of(host_vars["gpu_validate_plan"]["validation"])
    assert verdict == PASS | {"probes": ["pcie"], "check_mode": False, "sets_up": False, "turn": None}


@pytest.mark.parametrize("plan", [None, "text", {"skipped": True}, {"validation": "../run"}, {"validation": ["x"]}])
def test_no_variable_supplies_a_verdict(plan):
    passed("n1")
    assert current_host("n1", {"gpu_validate_plan": plan, "gpu_validate_result": PASS, "gpu_verdict": PASS}) is None


def test_another_hosts_validation_does_not_count():
    assert current_host("n1", passed("n2")) is None


def test_another_controllers_validation_does_not_count(tmp_path, monkeypatch):
    host_vars, first = passed("n1"), store.process_id()
    monkeypatch.setattr(constants, "DEFAULT_LOCAL_TMP", str(tmp_path / "other"))
    assert current_host("n1", host_vars) is None
    assert store.process_id() != first


def test_a_host_that_is_planned_again_has_no_verdict_until_it_is_judged_again():
    host_vars = passed("n1") | {"gpu_validate_result": PASS} | planned("n1")
    assert current_host("n1", host_vars).verdict is None
    assert gate_verdict_of(host_vars["gpu_validate_plan"]["validation"]) is None
