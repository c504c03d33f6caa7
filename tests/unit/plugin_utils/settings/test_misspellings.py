"""Settings that do not arrive as they were meant."""

import re

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.input import BadInput
from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.threshold import limits_for
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.declarations import THRESHOLDS
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._command.config import is_for_the_node
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._gate.settings import DEFAULTS
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._play.command_line import refuse_cut_values
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._settings.names import (
    KNOWN_NAMES,
    REGISTERED,
    misspelling_warnings,
)
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._settings.policy import read_policy
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._settings.variables import Variables
from tests.support.paths import CHECKOUT

H100 = "NVIDIA H100 80GB HBM3"


def variables(extra=(), **given):
    return Variables(given | dict(extra), lambda value: value, list(extra))


@pytest.mark.parametrize(
    ("text", "lost"),
    [
        ("gpu_validate_probes=health, memtest", "memtest"),
        ("a=1 gpu_validate_probes=health  memtest b=2", "memtest"),
        ("gpu_validate_probes=health ,memtest", ",memtest"),
        ("gpu_validate_probes= memtest", "memtest"),
        ("gpu_hosts=n1, n2", "n2"),
        ("gpu_gate_require_probes=pcie, memtest", "memtest"),
        ("gpu_report_from=first, second", "second"),
        ("gpu_wheelhouse_python=3.11, 3.12", "3.12"),
        ("gpu_validate_soak_duration=1h 30m", "30m"),
        ("gpu_validate_thresholds=min_h2d_gbs=40 min_d2h_gbs=41", "min_d2h_gbs=41"),
    ],
)
def test_a_value_that_a_space_cuts_in_extra_vars_is_refused(text, lost):
    with pytest.raises(BadInput, match=f"space after .* '{lost}' is lost"):
        refuse_cut_values(["x=1", text])


def test_quoted_values_and_other_peoples_variables_are_not_refused():
    whole = ["gpu_validate_probes='health, memtest' gpu_hosts=n1,", "gpu_hosts={{ a | b }}", "motd=two words", ""]
    assert refuse_cut_values([*whole, '{"gpu_validate_probes": "health, memtest"}', "@my vars.yml"]) is None


@pytest.mark.parametrize("text", ["gpu_validate_probes = memtest", "a=1 gpu_validate_expected_gpu_count =8"])
def test_a_space_before_the_equals_sign_is_refused(text):
    with pytest.raises(BadInput, match="makes Ansible drop it"):
        refuse_cut_values([text])


def test_a_list_may_end_in_a_comma():
    assert variables(gpu_report_from="/a,/b,").paths("gpu_report_from") == ["/a", "/b"]


@pytest.mark.parametrize(
    ("misspelt", "meant"),
    [
        ("gpu_host", "gpu_hosts"),
        ("GPU_HOSTS", "gpu_hosts"),
        ("gpu_report_form", "gpu_report_from"),
        ("gpu_fail_host", "gpu_fail_hosts"),
        ("gpu_valdate_level", "gpu_validate_level"),
        ("gpu_runtime_wheelhose", "gpu_runtime_wheelhouse"),
        ("gpu_validate_hosts", "gpu_hosts"),
        ("gpu_validate_report_dir", "gpu_report_dir"),
        ("gpu_probes", "gpu_validate_probes"),
        ("expected_gpu_count", "gpu_validate_expected_gpu_count"),
    ],
)
def test_a_misspelt_name_suggests_the_right_one(misspelt, meant):
    warnings = []
    read_policy(variables(**{misspelt: "8"}), warnings.append)
    assert warnings == [f"{misspelt} has no effect. Did you mean {meant}?"]


def test_every_threshold_is_suggested_under_the_short_prefix():
    found = {key: list(misspelling_warnings(variables(**{f"gpu_{key}": 1}))) for key in THRESHOLDS}
    assert found == {key: [f"gpu_{key} has no effect. Did you mean gpu_validate_{key}?"] for key in THRESHOLDS}


def test_a_sites_own_variables_and_our_results_are_left_alone():
    own = "count model type driver_version batch_size runtime runtime_class report_url costs nodes operator_version"
    ours = "info health verdict runtime_plan runtime_job runtime_result facts_result facts_written wheelhouse_result"
    given = {f"gpu_{key}": {} for key in f"{own} {ours}".split()}
    passed_on = {"gpu_probes": "uvm", "gpu_validate_probes": "{{ gpu_probes }}"}
    checks = {"gpu_validate_site_checks": [], "gpu_validate_site_checks_rack7": []}
    assert read_policy(variables(**given, **passed_on, **checks), pytest.fail)["thresholds"] == {}


def test_the_known_names_include_all_that_the_code_reads():
    source = " ".join(path.read_text() for path in (CHECKOUT / "plugins/plugin_utils").rglob("*.py"))
    read = set(re.findall(r'variables\.(?:get|flag|paths|mapping)\("(gpu_\w+)"', source))
    set_by_our_tasks = {"gpu_way", "gpu_fans_out"}
    assert {*read, *(f"gpu_gate_{key}" for key in DEFAULTS)} - KNOWN_NAMES == set_by_our_tasks


def test_the_model_thresholds_of_two_groups_are_joined_unless_they_disagree():
    given = {
        "gpu_validate_model_thresholds": {"H100": {"min_h2d_gbs": 40}},
        "gpu_validate_model_thresholds_rack7": {"H100": {"min_h2d_gbs": "40", "expected_nvlinks": 18}, "L40S": {}},
    }
    joined = read_policy(variables(**given), pytest.fail)["model_thresholds"]
    assert joined == {"H100": {"min_h2d_gbs": 40, "expected_nvlinks": 18}, "L40S": {}}
    with pytest.raises(BadInput, match="disagree on min_h2d_gbs for h100"):
        read_policy(variables(**given, gpu_validate_model_thresholds_x={"h100": {"min_h2d_gbs": 1}}), pytest.fail)


@pytest.mark.parametrize(
    ("extra", "used", "is_said"),
    [
        ({}, 40, False),
        ({"gpu_validate_min_h2d_gbs": 70}, 70, True),
        ({"gpu_validate_thresholds": {"min_h2d_gbs": 70}}, 70, True),
        ({"gpu_validate_min_h2d_gbs": 70, "gpu_validate_model_thresholds_x": {"H100": {"min_h2d_gbs": 5}}}, 5, True),
        ({"gpu_validate_model_thresholds_x": {"H100": {"min_h2d_gbs": 70}}}, 70, True),
        ({"gpu_validate_min_h2d_gbs": ""}, 40, False),
    ],
)
def test_extra_vars_win_over_a_model_threshold_of_the_inventory(extra, used, is_said):
    inventory = {"gpu_validate_model_thresholds": {"H100 80GB": {"min_h2d_gbs": 40}}}
    said = []
    policy = read_policy(variables(extra, **inventory), said.append)
    assert limits_for(policy["thresholds"], policy["model_thresholds"], H100).given["min_h2d_gbs"] == used
    assert len(said) == is_said


def test_a_dict_from_extra_vars_says_that_it_displaces_a_thresholds_own_variable():
    said, extra = [], {"gpu_validate_thresholds": {"min_h2d_gbs": 10}}
    assert read_policy(variables(extra, gpu_validate_min_h2d_gbs=50), said.append)["thresholds"] == {"min_h2d_gbs": 10}
    assert said == ["min_h2d_gbs is 10.0, from -e, and not the 50.0 that was set in gpu_validate_min_h2d_gbs."]


def test_no_variable_that_our_tasks_set_is_taken_for_a_setting():
    tasks = " ".join(path.read_text() for path in CHECKOUT.glob("roles/*/tasks/*.yml"))
    names = set(re.findall(r"(?:register|loop_var): (gpu_validate_\w+)", tasks))
    assert names == {f"gpu_validate_{key}" for key in REGISTERED}
    assert not any(map(is_for_the_node, names))
