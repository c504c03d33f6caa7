import datetime

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.input import BadInput
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._settings.plan import make_plan, without_secrets
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._settings.variables import Variables


def plan(place=0, warn=pytest.fail, **variables):
    named = {name if name.startswith("gpu_") else f"gpu_validate_{name}": value for name, value in variables.items()}
    return make_plan(Variables(named, lambda value: value), "validate", place, False, warn)


def test_the_levels():
    quick, standard, soak = (plan(level=level)["probes"] for level in ("Quick", None, "soak"))
    assert list(quick) == ["health", "host", "network", "pcie", "uvm", "memtest", "compute", "replay", "p2p"]
    assert (quick["memtest"]["tests"], set(standard) - set(quick)) == ("quick", {"nccl", "stress", "host_memory"})
    assert (standard["memtest"]["tests"], standard["stress"]["duration"]) == ("full", 53)
    assert [level["memtest"].get("hot") for level in (quick, standard, soak)] == [None, True, True]
    assert [level["stress"].get("rest") for level in (standard, soak)] == [None, "90s"]
    assert (soak["memtest"]["duration"], soak["stress"]["duration"]) == (1800, 1800)
    assert (set(soak) - set(standard), soak["mixed"]["duration"]) == ({"mixed"}, 360)
    assert plan(level="soak", soak_duration="2h", probes="stress")["probes"]["stress"]["duration"] == 7200


def test_probes_run_in_their_own_order_however_they_are_named():
    assert list(plan(probes="gpu_memtest, PCIe,health")["probes"]) == ["health", "pcie", "memtest"]


def test_options_under_all_reach_the_probes_that_have_them():
    probes = plan(options={"all": {"duration": "5m", "gpus": [1]}, "stress": {"duration": 9}})["probes"]
    assert {name: own["duration"] for name, own in probes.items() if "duration" in own} == {
        "memtest": "5m",
        "stress": 9,
    }
    assert all(options["gpus"] == [1] for options in probes.values())


@pytest.mark.parametrize(
    "typed",
    [
        {"expected_gpu_count": 4, "min_h2d_gbs": 40},
        "{expected_gpu_count: 4, min_h2d_gbs: '40'}",
        '{"expected_gpu_count": 4, "min_h2d_gbs": 40}',
        "expected_gpu_count=4, min_h2d_gbs=40",
    ],
)
def test_a_thresholds_own_variable_wins_over_the_dict_however_that_is_written(typed):
    assert plan(thresholds=typed, Expected_GPU_Count="8")["thresholds"] == {"expected_gpu_count": 8, "min_h2d_gbs": 40}


@pytest.mark.parametrize(("options_too", "used"), [([], 70), (["gpu_validate_options"], 1)])
def test_a_threshold_from_the_command_line_displaces_one_in_the_inventorys_options(options_too, used):
    given = {"gpu_validate_options": {"pcie": {"thresholds": {"min_h2d_gbs": 1}}}, "gpu_validate_min_h2d_gbs": 70}
    variables, warnings = Variables(given, lambda value: value, ["gpu_validate_min_h2d_gbs", *options_too]), []
    probes = make_plan(variables, "validate", 0, False, warnings.append)["probes"]
    assert probes["pcie"]["thresholds"] == {"min_h2d_gbs": used}
    assert ["from -e, and not the 1.0" in text for text in warnings] == [True] * (used == 70)


def test_a_memory_drill_under_all_is_refused_if_the_vote_runs_too():
    options = {"all": {"inject": [{"offset": 0, "bit": 1}]}}
    with pytest.raises(BadInput, match="options for compute: inject has"):
        plan(options=options)
    assert plan(options=options, probes="memtest")["probes"]["memtest"]["inject"] == [{"offset": 0, "bit": 1}]


SOME_LOADS = ("pcie", "uvm", "memtest", "stress")


@pytest.mark.parametrize(
    ("names", "option", "value", "unset_for"),
    [
        (SOME_LOADS, "gpus", [0, 1], "compute, replay, p2p, nccl, host_memory, internode"),
        (
            ("health", *SOME_LOADS),
            "host_root",
            "/host",
            "host, network, compute, replay, p2p, nccl, host_memory, internode",
        ),
        (("health",), "kernel_log", "/var/log/kern.log", "host, network, pcie, uvm"),
        (("health",), "xid_lookback", "7d", "host."),
        (("nccl",), "nccl_library", "/opt/libnccl.so.2", "internode."),
        (("internode",), "nccl_environment", {"NCCL_NET": "Socket"}, "nccl."),
    ],
)
def test_a_node_wide_option_for_only_some_probes_is_refused_until_all_has_a_value(names, option, value, unset_for):
    options = {name: {option: value} for name in names}
    with pytest.raises(BadInput, match=f"sets {option} for {names[0]}, but not for {unset_for}"):
        plan(options=options, internode=True)
    probes = plan(options=options | {"all": {option: None}}, internode=True)["probes"]
    assert {name for name, planned in probes.items() if planned.get(option)} == set(names)


def test_a_node_wide_option_is_refused_also_if_the_probe_that_has_it_does_not_run():
    with pytest.raises(BadInput, match="sets xid_lookback for health, but not for host"):
        plan(options={"health": {"xid_lookback": "7d"}}, probes="host")


def test_the_gpus_to_load_need_no_value_for_a_passive_probe():
    probes = plan(options={"memtest": {"gpus": [3]}}, probes="health,memtest")["probes"]
    assert (probes["health"].get("gpus"), probes["memtest"]["gpus"]) == (None, [3])


@pytest.mark.parametrize(
    ("given", "wish"),
    [
        ({"level": "quick"}, "no"),
        ({}, "auto"),
        ({"level": "soak"}, "auto"),
        ({"options": {"nccl": {"nccl_library": "/opt/libnccl.so.2"}}}, "no"),
    ],
)
def test_nccl_is_fetched_only_for_a_probe_that_needs_the_wheel(given, wish):
    assert plan(**given)["runtime"]["nccl"] == wish


def test_no_probe_takes_the_options_of_another():
    made = plan(options={name: {"python": "/opt/python", "allow_busy": True} for name in ("health", *SOME_LOADS)})
    assert made["probes"]["compute"].keys().isdisjoint(["python", "allow_busy"])
    assert made["runtime"]["install"] is True


def test_the_host_probes_options_hide_no_xid():
    probes = plan(options={"all": {"xid_lookback": "7d"}, "host": {"xid_lookback": "1m"}})["probes"]
    assert (probes["health"]["xid_lookback"], probes["host"]["xid_lookback"]) == ("7d", "1m")


def test_waiver_lists_are_joined():
    waivers = plan(
        waivers=[{"check": "PCIe.Width", "reason": "a", "expires": datetime.date(2027, 1, 31)}],
        waivers_rack7="[{check: fleet.drift, reason: b, gpu: 0000:18:00.0, expires: 2027-02-01}]",
        waivers_one={"check": "ecc.mode", "reason": "c"},
    )["waivers"]
    assert [(each["check"], each["gpu"], each["expires"]) for each in waivers] == [
        ("pcie.width", None, "2027-01-31"),
        ("ecc.mode", None, None),
        ("fleet.drift", "0000:18:00.0", "2027-02-01"),
    ]


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"expected_gpu_cout": 8}, "Did you mean gpu_validate_expected_gpu_count"),
        ({"LEVEL": "quick"}, "Did you mean gpu_validate_level"),
        ({"level": "long"}, "quick, standard, soak"),
        ({"probes": ["memtest", "burn"]}, "Unknown probe 'burn'"),
        ({"options": {"pcie": {"tests": "full"}}}, "Unknown pcie option 'tests'"),
        ({"options": {"all": {"size": "max"}}}, "options for pcie: size is 'max'"),
        ({"options": {"all": {"fail_on": "warn"}}}, "gpu_fail_hosts"),
        ({"thresholds": "{min_h2d_gbs:"}, "pass lists and dicts as JSON"),
        ({"thresholds": [8]}, "must be a dict"),
        ({"thresholds": "a" * (2 << 20)}, "longer than"),
        ({"model_thresholds": {"H100": {"min_h2d": 1}}}, "Did you mean min_h2d_gbs"),
        ({"gpu_fail_hosts": "maybe"}, "true or false"),
        ({"gpu_runtime_cuda": 11}, "auto, 12, 13"),
    ],
)
def test_bad_settings_are_refused_with_the_cause(variables, cause):
    with pytest.raises(BadInput, match=cause):
        plan(**variables)


def test_an_operators_own_variable_with_our_prefix_only_warns():
    warnings = []
    plan(warn=warnings.append, when_ready=True)
    assert ["gpu_validate_when_ready" in warning for warning in warnings] == [True]


def test_a_staggered_start_moves_the_deadline_too():
    first, fourth = plan(stagger="10s"), plan(place=3, stagger="10s")
    assert (fourth["delay_s"], fourth["deadline_s"] - first["deadline_s"]) == (30, pytest.approx(30))


def test_cublas_is_installed_only_if_needed_and_nothing_for_a_given_python():
    assert [plan(level=level)["runtime"]["with_cublas"] for level in ("prolog", "quick")] == [False, True]
    assert plan(options={"all": {"python": "/opt/bin/python"}})["runtime"]["install"] is False


def test_settings_that_this_run_cannot_honour_are_pointed_out():
    warnings = []
    plan(warn=warnings.append, level="quick", min_fp16_tflops=500, soak_duration="8h", waivers_H100=[])
    assert [warning.split()[0] for warning in warnings] == ["min_fp16_tflops", "gpu_validate_soak_duration"]
    with pytest.raises(BadInput, match="leaves no room"):
        plan(options={"all": {"timeout": 50}})


@pytest.mark.parametrize(
    "typed",
    [
        {"site_checks": "[{name: a, command: curl -H key: hunter2}]"},
        {"options": "{host: {site_checks: [{command: hunter2"},
        {"options": {"host": [{"command": "hunter2"}]}},
    ],
)
def test_a_refusal_does_not_quote_a_site_checks_command(typed):
    with pytest.raises(BadInput, match=r"command\.\.\.") as refusal:
        plan(**typed)
    assert "hunter2" not in str(refusal.value)


def test_a_soak_gives_all_nodes_of_a_run_one_new_seed_for_the_replay():
    def seed(level, run_id, position=0):
        variables = Variables({"gpu_validate_level": level}, lambda value: value)
        made = make_plan(variables, "validate", position, False, pytest.fail, run_id=run_id)
        return made["probes"]["stress"].get("replay_seed")

    assert seed("soak", "a") == seed("soak", "a", 7) != seed("soak", "b")
    assert seed("standard", "a") is None


def test_a_site_without_cublas_keeps_its_quick_level():
    made = plan(level="quick", gpu_runtime_cublas=False)
    assert ("replay" in made["probes"], made["runtime"]["with_cublas"]) == (False, False)
    assert plan(level="quick", probes="replay", gpu_runtime_cublas=False)["runtime"]["with_cublas"]


def test_the_replays_command_is_not_in_a_saved_plan():
    made = plan(replay_command="train --token hunter2")
    assert made["probes"]["replay"]["command"] == "train --token hunter2"
    assert "hunter2" not in str(without_secrets(made))


def test_the_sites_replay_command_is_never_dropped_in_silence():
    def planned(**named):
        variables, warnings = Variables({"gpu_validate_replay_command": "train", **named}, lambda value: value), []
        return "replay" in make_plan(variables, "validate", 0, False, warnings.append)["probes"], warnings

    assert planned(gpu_validate_level="quick", gpu_runtime_cublas=False) == (True, [])
    assert planned(gpu_validate_level="passive") == (False, [])
    unused = "gpu_validate_replay_command has no effect, as the replay probe does not run."
    assert planned(gpu_validate_probes="pcie") == (False, [unused])
