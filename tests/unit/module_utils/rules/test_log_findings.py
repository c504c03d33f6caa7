"""From the kernel log's lines to findings. Each kind runs the real module once; other cases call the rules directly."""

import time

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._hardware.kernel_log.reader import LogWatch, read_log
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.catalog import PROBES
from ansible_collections.fleetcheck.gpu.plugins.module_utils._rules.judge import judge_record
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.fleet import judge_fleet
from tests.support.logs import stamped
from tests.support.node import Node
from tests.support.probes import checks, finding, record, statuses
from tests.support.simulated import as_run, measure, twin

GPU, PORT, UPLINK, OTHER_GPU = "0000:1d:00.0", "0000:1c:00.0", "0000:1b:00.0", "0000:1e:00.0"
FATAL, WARNING, RECOVERED = [("xid.fatal", "fail")], [("xid.warning", "warn")], [("xid.recovered", "warn")]
SWITCH = [("xid.switch", "fail")]
BEGINS = "nvidia-nvlink: Nvlink Core is being initialized, major device number 510"
LOADED = (
    "NVRM: loading NVIDIA UNIX Open Kernel Module for x86_64  580.65.06  Release Build  Sun Jul 27 06:54:38 UTC 2025"
)
NO_GSP = (
    f"NVRM: The NVIDIA GPU {GPU} (PCI ID: 10de:1db4)",
    "NVRM: installed in this system is not supported by open",
    "NVRM: nvidia.ko because it does not include the required GPU",
    "NVRM: System Processor (GSP).",
)


def xid(code, text="details", gpu=GPU):
    return f"NVRM: Xid (PCI:{gpu[:-2]}): {code}, {text}"


ASKS_FOR_A_RESET = xid(154, "GPU recovery action changed from 0x0 (None) to 0x1 (GPU Reset Required)")


def sxid(code, text):
    return f"nvidia-nvswitch1: SXid (PCI:0000:c2:00.0): {code}, {text}"


def nvlink_error(*registers, link=3):
    words = ", ".join(hex(register) for register in (*registers, 0, 0, 0, 0, 0, 0, 0)[:7])
    return xid(74, f"pid='<unknown>', name=<unknown>, NVLink: fatal error detected on link {link}({words})")


def crash(tpc, name="<unknown>", pid="'<unknown>'"):
    return xid(
        13, f"pid={pid}, name={name}, Graphics SM Warp Exception on (GPC 7, TPC {tpc}, SM 0): Illegal Instruction"
    )


@pytest.fixture
def two(make_node):
    return make_node(2, "switches")


def health(node, *lines):
    node.log += stamped(*lines)
    return record("health", node)


class Sound:
    """What the real modules found on a sound node, to be judged again with another log."""

    def __init__(self, root):
        self.node = Node(root, 2, "switches")
        self.facts = measure(self.node, ["health", "uvm"])

    def with_log(self, text, lookback_s=86400, **readings):
        facts, path = twin(self.facts, "n"), self.node.root / "other.log"
        path.write_text(text)
        facts["gpu_health"]["node"]["kernel_log"] = read_log(str(path), str(self.node.root), lookback_s)
        facts["gpu_health"]["gpus"][0].update(readings)
        facts["gpu_health"] = judge_record(PROBES["health"], facts["gpu_health"], {}, {})
        return facts

    def health(self, *lines, **readings):
        return self.with_log(stamped(*lines), **readings)["gpu_health"]

    def under_load(self, *lines):
        path, load = self.node.root / "watched.log", twin(self.facts, "n")["gpu_uvm"]
        path.write_text("")
        watch = LogWatch(str(path), str(self.node.root))
        path.write_text(stamped(*lines))
        load["node"]["kernel_log"] = watch.new_errors()
        return judge_record(PROBES["uvm"], load, {}, {})


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    return Sound(tmp_path_factory.mktemp("sound"))


def verdict(facts):
    return judge_fleet(as_run({"n": facts})).verdicts["n"]


def test_the_bmcs_test_messages_pass_and_a_failed_key_rotation_fails(two):
    found = health(two, xid(106), xid(107), xid(151, gpu=OTHER_GPU))
    assert (checks(found), statuses(found)) == (FATAL, ["pass", "fail"])


@pytest.mark.parametrize(
    ("codes", "expected"),
    [
        ((142, 151, 159, 167, 169, 173, 182), FATAL),
        ((11, 25, 32, 37, 69, 80, 106, 107, 137, 162, 174), []),
        ((8, 38, 39, 44, 60, 66, 68, 78, 93, 105, 121, 135, 139, 141, 152, 163, 165, 166, 168, 170, 176), WARNING),
    ],
)
def test_a_codes_status_follows_the_catalogues_action(sound, codes, expected):
    for code in codes:
        found = sound.health(xid(code))
        assert (code, checks(found)) == (code, expected)
        assert "no rule" not in str(found["findings"])


def test_a_contained_error_fails_if_the_driver_asks_for_a_reset(sound):
    assert checks(sound.health(xid(94, "Contained: SM (0x1). RST: No, D-RST: No"))) == WARNING
    assert checks(sound.health(xid(94, "Contained: GSP. RST: Yes, D-RST: No"))) == FATAL


def test_an_sxid_that_is_fatal_by_its_number_fails_without_the_word(two):
    found = health(two, sxid(26006, "SOE HALTED"))
    assert (checks(found), statuses(found)) == (SWITCH, ["pass", "pass"])


@pytest.mark.parametrize(
    ("code", "text", "expected"),
    [
        (10006, "NVSWITCH Temperature 120C | OVERT Threshold 115C", SWITCH),
        (10007, "IO failure", SWITCH),
        (25010, "ALI Training failure. Info 0x1234", SWITCH),
        (26007, "SOE EXTERR", SWITCH),
        (26008, "SOE Watchdog error", SWITCH),
        (23001, "Non-fatal, Link 03 ingress SRC-VC buffer overflow", SWITCH),
        (20034, "Link 03 LTSSM Fault Up", SWITCH),
        (10004, "PMGR OVERT Threshold reached. Shutting Down", SWITCH),
        (10004, "Thermal Slowdown Engaged | Temp higher than WARN Threshold", WARNING),
        (20012, "Non-fatal, Link 03 RX CRC Error Rate", WARNING),
        (27005, "Module 3 faulty", WARNING),
        (10005, "Thermal slowdown Disengaged", []),
        (12028, "Non-fatal, Link 32 egress non-posted PRIV error (First)", []),
        (12028, "Severity 0 Engine instance 32 Sub-engine instance 00", []),
        (12028, "Data {0x00000000, 0x00000000}", []),
        (11012, "Correctable, Link 03 ingress header ECC", []),
    ],
)
def test_sxids(sound, code, text, expected):
    assert checks(sound.health(sxid(code, text))) == expected


def test_hoppers_nvlink_error_is_judged_by_its_register_bits(two):
    found = health(two, nvlink_error(0x1), nvlink_error(1 << 8).replace(GPU[:-2], OTHER_GPU[:-2]))
    assert (checks(found), statuses(found)) == (FATAL, ["pass", "fail"])


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ([nvlink_error(1 | 1 << 23 | 1 << 30)] * 5, []),
        ([nvlink_error(1 << 8), nvlink_error(1)], FATAL),
        ([nvlink_error(1 | 1 << 8)], FATAL),
        ([nvlink_error(1, 1)], FATAL),
        ([nvlink_error(1, 0, 0, 0, 0, 0, 1)], FATAL),
        ([nvlink_error(0)], FATAL),
        ([nvlink_error(1)[:-12]], FATAL),
        ([nvlink_error(0, 0, 0, 0, 1 << 20)] * 5, WARNING),
        ([nvlink_error(0, 0, 1 << 16)], WARNING),
        ([nvlink_error(0, 0, 1 << 16)] * 2, FATAL),
        ([nvlink_error(1 << 4)] * 2, WARNING),
        ([nvlink_error(1 << 4), nvlink_error(1 << 5), nvlink_error(1 | 1 << 4)], FATAL),
    ],
)
def test_nvlink_register_bits(sound, lines, expected):
    assert checks(sound.health(*lines)) == expected


@pytest.mark.parametrize(("name", "expected"), [("NVIDIA A100-SXM4-80GB", FATAL), ("NVIDIA GH200 480GB", [])])
def test_only_hoppers_register_bits_are_known(sound, name, expected):
    assert checks(sound.health(nvlink_error(1), name=name)) == expected


def test_five_programs_that_crash_on_one_tpc_warn(two):
    two.files["proc/uptime"] = "50000.00 1.00\n"
    two.log += "".join(f"[{3600 * hour}.000000] {crash(7, f'job{hour}', 100 + hour)}\n" for hour in range(8, 13))
    found = record("health", two)
    assert statuses(found) == ["warn", "pass"]
    assert "5 of 5 crashes were on GPC 7, TPC 7" in finding(found, "xid.same_tpc")["message"]


@pytest.mark.parametrize(
    ("lines", "warns"),
    [
        ([crash(tpc, f"job{tpc}", tpc) for tpc in range(5)], False),
        ([crash(7, "buggy", pid) for pid in range(5)], False),
        ([(crash(7), xid(43, f"pid={pid}, name=buggy, Ch 00000008")) for pid in range(5)], False),
        ([(crash(7),) * 40], False),
        ([(crash(7), crash(6), crash(5))] * 5, False),
        ([crash(7, "python3", pid) for pid in range(5)], True),
        ([*[(crash(7), crash(7))] * 5, crash(2)], True),
    ],
    ids=["other TPCs", "one program", "named by Xid 43", "one crash", "whole GPU", "interpreters", "mostly one"],
)
def test_crashes_and_their_tpcs(sound, lines, warns):
    assert checks(sound.health(*lines)) == [("xid.same_tpc", "warn")] * warns


def test_a_driver_that_cannot_find_its_nvlink_peers_warns(two):
    found = health(two, "NVRM: knvlinkDiscoverPostRxDetLinks_GH100: Getting peer0's postRxDetLinkMask failed!")
    assert (found["status"], finding(found, "kernel_log.driver")["action"]) == ("warn", "Reboot the node, then retest.")


@pytest.mark.parametrize(
    ("line", "gpu"),
    [
        ("NVRM: nvAssertOkFailedNoLog: Assertion failed: Reset required [NV_ERR_RESET_REQUIRED] (0x00000062)", None),
        ("NVRM: knvlinkUpdatePostRxDetectLinkMask_IMPL: Failed to update Rx Detect Link mask!", None),
        ("NVRM: krcWatchdog_IMPL: RC watchdog: GPU is probably locked!  Notify Timeout Seconds: 7", None),
        (f"NVRM: GPU {GPU}: RmInitAdapter failed! (0x62:0x55:2130)", GPU),
    ],
)
def test_the_drivers_trouble_warns_until_it_is_reloaded(sound, line, gpu):
    found = finding(sound.health(line), "kernel_log.driver")
    assert (found["status"], found["gpu"], "eboot" in found["action"]) == ("warn", gpu, True)
    assert checks(sound.health(line, BEGINS, LOADED)) == []


def test_a_fatal_aer_error_before_the_run_warns_on_its_gpu(two):
    found = health(
        two,
        f"pcieport 0000:1a:01.0: AER: Uncorrected (Fatal) error received: {PORT}",
        f"pcieport {PORT}: PCIe Bus Error: severity=Uncorrected (Fatal), type=Transaction Layer, (Receiver ID)",
        f"nvidia {GPU}: AER: can't recover (no error_detected callback)",
    )
    assert statuses(found) == ["warn", "pass"]
    assert f"a fatal PCIe error at {PORT}" in finding(found, "kernel_log.pcie")["message"]


@pytest.mark.parametrize(
    ("line", "gpus"),
    [
        (f"pcieport 0000:1a:01.0: AER: Multiple Uncorrectable (Fatal) error message received from {GPU}", [GPU]),
        (f"pcieport {UPLINK}: AER: PCIe Bus Error: severity=Uncorrectable (Non-Fatal), type=x", [GPU, OTHER_GPU]),
        (f"pcieport {PORT}: DPC: containment event, status:0x1f01 source:0x0000", [GPU]),
        ("snd_hda_intel 0000:1d:00.1: AER: can't recover (no error_detected callback)", [GPU]),
        ("nvidia 0000:99:00.0: AER: can't recover (no error_detected callback)", ["0000:99:00.0"]),
        ("pcieport 0000:1a:01.0: AER: Uncorrected (Fatal) error received: 0000:1f:00.0", []),
        ("mlx5_core 0000:1f:00.0: AER: can't recover (no error_detected callback)", []),
        (f"pcieport {PORT}: PCIe Bus Error: severity=Corrected, type=Physical Layer, (Receiver ID)", []),
        (f"pcieport {PORT}: AER: enabled with IRQ 26", []),
    ],
)
def test_a_pcie_error_counts_against_the_gpus_below_it(sound, line, gpus):
    assert [each["gpu"] for each in sound.health(line)["findings"]] == gpus


@pytest.mark.parametrize(
    ("sources", "where"),
    [([UPLINK], f"at {UPLINK},"), ([PORT], f"at {PORT},"), ([GPU], "on the GPU."), ([PORT, GPU], "on the GPU.")],
)
def test_an_unrecovered_error_is_placed_where_it_happened(sound, sources, where):
    found = sound.health(
        *(f"pcieport 0000:1a:01.0: AER: Uncorrected (Non-Fatal) error message received from {at}" for at in sources),
        f"nvidia {GPU}: AER: can't recover (no error_detected callback)",
        "pcieport 0000:1a:01.0: AER: device recovery failed",
    )
    (message,) = (each["message"] for each in found["findings"] if each["gpu"] == GPU)
    assert f"could not recover from {where}" in message


def test_a_fatal_pcie_error_under_our_load_fails(sound):
    found = sound.under_load(f"nvidia {GPU}: PCIe Bus Error: severity=Uncorrected (Fatal), type=Inaccessible")
    assert (checks(found), statuses(found)) == ([("kernel_log.pcie", "fail")], ["fail", "pass"])


@pytest.mark.parametrize("check", ["gpu.missing", "driver.not_loaded"])
def test_a_gpu_without_gsp_needs_the_proprietary_module_and_no_reboot(two, check):
    two.files["proc/uptime"] = "900000.00 1.00\n"
    two.gpu.in_nvml = False
    if check == "driver.not_loaded":
        two.nvml["nvmlInit"] = {"code": 9}
    action = finding(health(two, NO_GSP), check)["action"]
    assert ("proprietary kernel module" in action, "eboot" in action) == (True, False)


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        (["\\x0a".join(NO_GSP)], "proprietary kernel module"),
        (
            [
                (NO_GSP[0], "NVRM: installed in this system requires use of the NVIDIA open kernel modules."),
                f"NVRM: GPU {GPU}: RmInitAdapter failed! (0x22:0x56:884)",
            ],
            "open kernel module",
        ),
        ([tuple(line.replace(GPU, OTHER_GPU) for line in NO_GSP)], "Reboot"),
    ],
)
def test_a_refusal_changes_the_action_of_that_gpu_only(sound, lines, words):
    found = sound.health(*lines, tested=False, problem={"check": "gpu.missing", "message": "Not listed."})
    (only,) = found["findings"]
    assert words in only["action"]
    assert checks(sound.health(*lines)) == []


def test_a_driver_reload_clears_a_fatal_xid_and_a_new_one_fails_again(two):
    found = health(two, xid(79), xid(119, gpu=OTHER_GPU), BEGINS, LOADED, xid(119, gpu=OTHER_GPU))
    assert (checks(found), statuses(found)) == (FATAL + RECOVERED, ["warn", "fail"])


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        (stamped(xid(48), LOADED), RECOVERED),
        (stamped(sxid(20034, "Fatal, Link 3"), LOADED), RECOVERED),
        (stamped(LOADED, xid(48)), FATAL),
        (stamped(xid(48), BEGINS), FATAL),
        (stamped(BEGINS, xid(143), LOADED), FATAL),
        ("".join(reversed(stamped(LOADED, xid(48)).splitlines(keepends=True))), FATAL),
        (f"{xid(48)}\n{LOADED}\n", FATAL),
        (stamped(xid(48), f"sudo: ops : COMMAND=/usr/bin/grep '{LOADED}'"), FATAL),
        (stamped(xid(79), LOADED, xid(45, "Ch 4 caused by previous Xid 79")), FATAL + RECOVERED),
    ],
    ids=["Xid", "SXid", "first load", "failed load", "while loading", "reversed", "undated", "grep", "as a cause"],
)
def test_what_counts_as_a_reload(sound, log, expected):
    assert checks(sound.with_log(log)["gpu_health"]) == expected


def test_nothing_excuses_a_fatal_xid_under_our_load(sound):
    facts = sound.with_log(stamped(xid(119))) | {"gpu_uvm": sound.under_load(xid(119), BEGINS, LOADED)}
    assert checks(facts["gpu_uvm"]) == checks(verdict(facts)) == FATAL


@pytest.mark.parametrize(
    ("lines", "readings", "expected"),
    [
        ([xid(119)], {}, RECOVERED),
        ([xid(119)], {"recovery_action": None}, RECOVERED),
        ([xid(119)], {"recovery_action": "gpu_reset"}, [("gpu.needs_recovery", "fail"), *FATAL]),
        ([xid(48)], {}, RECOVERED),
        ([xid(48)], {"ecc": None}, FATAL),
        ([xid(62)], {"recovery_action": None}, FATAL),
        ([xid(74)], {}, FATAL),
        ([xid(109)], {}, FATAL),
        ([xid(74), ASKS_FOR_A_RESET], {}, RECOVERED),
        ([xid(74), ASKS_FOR_A_RESET], {"recovery_action": None}, FATAL),
        ([ASKS_FOR_A_RESET, xid(74)], {}, FATAL + RECOVERED),
        ([xid(119), LOADED, xid(119)], {}, FATAL + RECOVERED),
        ([xid(119)] * 5, {}, RECOVERED),
        ([xid(119), *["quiet"] * 15, xid(119)], {}, FATAL),
        ([xid(119), *["quiet"] * 15, xid(48)], {}, FATAL),
        ([xid(95)], {"ecc": None}, FATAL),
    ],
)
def test_a_reset_counts_only_where_the_xid_would_have_left_a_trace(sound, lines, readings, expected):
    assert checks(verdict(sound.with_log(stamped(*lines), **{"recovery_action": "none"} | readings))) == expected


def test_the_action_says_what_clears_the_finding(sound):
    assert "load probe" in finding(sound.health(xid(119)), "xid.fatal")["action"]
    for lines in ([xid(109)], [xid(119)] * 15):
        assert "reload the driver or reboot" in finding(sound.health(*lines), "xid.fatal")["action"]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("EDAC MC0: 1 UE memory read error on DIMM#0 (channel:1)", [("host.memory_errors", "fail")]),
        ("EDAC MC0: 1 CE memory read error on DIMM#0 (channel:1)", []),
        (
            "mce: [Hardware Error]: CPU 3: Machine Check Exception: 5 Bank 4: b200000000070f0f",
            [("host.machine_check", "fail")],
        ),
    ],
)
def test_the_hosts_errors_under_our_load_count(sound, line, expected):
    assert checks(sound.under_load(line)) == expected


@pytest.mark.parametrize(
    "spoil",
    [
        lambda facts: facts.pop("gpu_uvm"),
        lambda facts: facts["gpu_uvm"]["gpus"].pop(0),
        lambda facts: facts["gpu_uvm"]["gpus"][0].update(status="fail"),
        lambda facts: facts["gpu_uvm"]["node"]["kernel_log"].update(gap="overrun"),
        lambda facts: facts["gpu_uvm"].update(started_at=time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(0))),
    ],
    ids=["no load", "not this GPU", "failed", "log not watched", "loaded earlier"],
)
def test_without_a_passed_load_a_fatal_xid_stands(sound, spoil):
    facts = sound.with_log(stamped(xid(119)))
    spoil(facts)
    assert finding(verdict(facts), "xid.fatal")["status"] == "fail"


@pytest.mark.slow
def test_a_gpu_that_was_reset_and_passes_its_loads_only_warns(fleet):
    fleet.add("reset", 2, "switches").log += stamped(xid(119), ASKS_FOR_A_RESET)
    fleet.add("not-reset", 2, "switches").log += stamped(xid(74))
    fleet.play(gpu_validate_probes=["health", "uvm"])
    assert fleet.verdicts() == {"reset": "warn", "not-reset": "fail"}
