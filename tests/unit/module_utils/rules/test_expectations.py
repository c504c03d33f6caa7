import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.input import BadInput
from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.threshold import Limits
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.catalog import PROBES
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.declarations import parse_thresholds
from ansible_collections.fleetcheck.gpu.plugins.module_utils._rules.expectations import unexpected_hardware
from ansible_collections.fleetcheck.gpu.plugins.module_utils._rules.judge import judge_record
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.fleet import judge_fleet, rejudge
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._runs.folder import load_run
from tests.support.paths import TESTS
from tests.support.probes import checks, finding, record

MIB = 1 << 20
NAMES = {
    "h100": ("NVIDIA H100 80GB HBM3", 81559),
    "h100 pcie": ("NVIDIA H100 PCIe", 81559),
    "h100 nvl": ("NVIDIA H100 NVL", 95830),
    "h200": ("NVIDIA H200", 143771),
    "gh200": ("NVIDIA GH200 480GB", 97871),
    "a100": ("NVIDIA A100-SXM4-80GB", 81920),
    "a100 40": ("NVIDIA A100-PCIE-40GB", 40960),
    "a10": ("NVIDIA A10", 23028),
    "l40": ("NVIDIA L40", 46068),
    "l40s": ("NVIDIA L40S", 46068),
    "4090": ("NVIDIA GeForce RTX 4090", 24564),
    "4090 d": ("NVIDIA GeForce RTX 4090 D", 24564),
}


def matching(**stated):
    limits = Limits(parse_thresholds(stated))
    cards = {key: {"name": name, "memory_total_bytes": size * MIB} for key, (name, size) in NAMES.items()}
    unknown = dict.fromkeys(("part_number", "inforom_version"))
    return [key for key, card in cards.items() if not list(unexpected_hardware(card | unknown, limits))]


@pytest.mark.parametrize(
    ("model", "cards"),
    [
        ("H100", ["h100", "h100 pcie", "h100 nvl"]),
        ("NVIDIA H100 80GB HBM3", ["h100"]),
        ("h100-sxm5-80gb", ["h100"]),
        ("NVIDIA H100 Tensor Core GPU SXM 80 GB", ["h100"]),
        ("H100 PCI-E", ["h100 pcie"]),
        ("H100 NVL PCIe", ["h100 nvl"]),
        ("H100 80G", ["h100", "h100 pcie"]),
        ("H200", ["h200"]),
        ("HGX H100", ["h100"]),
        ("H200 SXM 141GB HBM3e", ["h200"]),
        ("H100 SXM HBM2e", []),
        ("RTX 4090 D", ["4090 d"]),
        ("H200 SXM 141GB", ["h200"]),
        ("A100 SXM", ["a100"]),
        ("A100 40GB", ["a100 40"]),
        ("A10", ["a10"]),
        ("L40", ["l40"]),
        ("L40S 48GB PCIe", ["l40s"]),
        ("RTX4090", ["4090"]),
        (4090, ["4090"]),
        (["H200", "L40S"], ["h200", "l40s"]),
        ("H100 NVL, L40", ["h100 nvl", "l40"]),
        ("['H100 NVL', 'L40']", ["h100 nvl", "l40"]),
    ],
)
def test_a_model_as_people_name_it(model, cards):
    assert matching(expected_gpu_model=model) == cards


@pytest.mark.parametrize(
    ("size", "cards"),
    [("80GB", ["h100", "h100 pcie", "a100"]), ("48 GiB", ["l40", "l40s"]), ("141g", ["h200"]), ("40GB", ["a100 40"])],
)
def test_memory_as_it_is_sold(size, cards):
    assert matching(expected_gpu_memory=size) == cards


@pytest.mark.parametrize(("name", "found"), [("NVIDIA H100 80GB HBM3", []), ("NVIDIA H100 PCIe", ["error"])])
def test_memory_that_mig_hides_is_taken_from_the_name_and_never_blamed_on_the_card(name, found):
    card = {"name": name} | dict.fromkeys(("memory_total_bytes", "part_number", "inforom_version"))
    limits = Limits(parse_thresholds({"expected_gpu_memory": "80GB"}))
    assert [each["status"] for each in unexpected_hardware(card, limits)] == found


@pytest.mark.parametrize(("delivered", "ordered"), [("NVIDIA L40", "L40S"), ("NVIDIA L40S", "L40")])
def test_the_wrong_card_fails_the_module(node, delivered, ordered):
    node.gpu.answer("GetName", delivered)
    found = record("health", node, thresholds={"expected_gpu_model": ordered})
    assert (found["status"], finding(found, "config.expected")["message"]) == (
        "fail",
        f"The GPU is {delivered}; {ordered} is expected.",
    )


def test_the_right_order_passes_and_each_wrong_part_of_it_fails(node):
    right = {
        "expected_gpu_model": "H100",
        "expected_gpu_memory": "80GB",
        "expected_part_number": ["900-21010", "692-2g520"],
        "expected_driver_version": "570.133.20, 580",
        "expected_vbios_version": [node.gpu.nvml["nvmlDeviceGetVbiosVersion"]["value"], "97"],
        "expected_inforom_version": "G520.0200.00.05",
    }
    found = record("health", node, thresholds=right)
    assert found["status"] == "pass"
    for name in right:
        wrong = parse_thresholds(right | {name: "94GB" if name.endswith("memory") else ["58", "69"]})
        assert checks(judge_record(PROBES["health"], found, wrong, {})) == [("config.expected", "fail")], name


@pytest.mark.parametrize(
    ("stated", "cause"),
    [
        ({"expected_host_memory": 2048}, "with its unit"),
        ({"expected_gpu_memory": "80,5 GB"}, "with its unit"),
        ({"expected_gpu_model": "NVIDIA"}, "nothing in particular"),
        ({"expected_driver_version": [580, 570.10]}, "quotes"),
        ({"expected_driver_version": ">=570"}, "first parts"),
        ({"expected_vbios_version": {"a": 1}}, "a list of texts"),
        ({"expected_part_number": list(range(101))}, "the most is 100"),
    ],
)
def test_what_could_match_by_mistake_is_refused(stated, cause):
    with pytest.raises(BadInput, match=cause):
        parse_thresholds(stated)


def test_a_link_that_cannot_be_what_was_ordered_fails_under_mig_too(node):
    node.gpu.answer("GetMigMode", [1, 1])
    node.gpu.answer("GetMaxPcieLinkGeneration", 4)
    found = record("pcie", node, thresholds={"expected_pcie_gen": 5})
    assert checks(found) == [("config.expected", "fail"), ("coverage.untested", "warn")]


@pytest.mark.slow
def test_in_check_mode_too(fleet):
    fleet.add("slow_slot").gpu.answer("GetMaxPcieLinkGeneration", 4)
    fleet.add("sound")
    ran = fleet.play("validate", "--check", gpu_validate_expected_pcie_gen=5)
    assert ran.returncode == 2
    assert "Nodes: 1 failed, 1 warned" in ran.stdout
    assert "The highest PCIe generation is 4; 5 is expected." in ran.stdout


def test_a_run_of_release_1_1_0_is_held_against_the_order_too():
    run = load_run(str(TESTS / "saved_runs/1.1.0/h100"))
    for part_number, status in (("692-2G520", "pass"), ("900-21010", "fail")):
        for host in run.hosts.values():
            rejudge(host, {"thresholds": {"expected_part_number": part_number}, "model_thresholds": {}, "waivers": []})
        assert [verdict["status"] for verdict in judge_fleet(run).verdicts.values()] == [status]
