import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.catalog import PROBES
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.host import bmc
from tests.support.host import judged, make_a_guest, make_a_server
from tests.support.host_tools import add_bmc, calls, prints
from tests.support.probes import checks, finding, run_module

STOPPED_FAN = "FAN5             | 45h | lnr | 29.5 | 0 RPM"
FAILED_SUPPLY = "PS4 Status       | CBh | ok  | 10.4 | Presence detected, Failure detected"
BAD_DIMM = "Memory DIMM A1 | Uncorrectable ECC (UnCorrectable ECC |  DIMMA1) | Asserted"
HOT = "Temperature Inlet Temp | Upper Critical going high | Asserted | Reading 45 > Threshold 42 degrees C"
BEFORE_THE_BOOT, DAY = 6000, 86400


@pytest.fixture
def server(make_node, monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")  # This machine may have the real ipmitool.
    return make_a_server(make_node(1, "direct"))


def test_the_module_names_a_failed_fan_and_supply_once_each(server):
    log = [
        (60, "Fan FAN5 | Lower Critical going low  | Asserted"),
        (50, "Power Supply PS4 | Failure detected | Asserted"),
    ]
    add_bmc(server, [STOPPED_FAN, "Fans             | 77h | ok  |  7.1 | Redundancy Lost"], [FAILED_SUPPLY], log)
    found = run_module("host", server)["ansible_facts"]["gpu_host"]
    assert [(each["check"], each["status"], each["message"]) for each in found["findings"]] == [
        ("host.fan", "fail", "The BMC reads FAN5: 0 RPM; Fans: Redundancy Lost."),
        ("host.power_supply", "fail", "The BMC reads PS4 Status: Presence detected, Failure detected."),
    ]


def test_a_sound_bmc_passes_and_an_empty_log_is_not_listed(server):
    found = judged(add_bmc(server))
    assert (found["findings"], len(found["node"]["bmc"]["sensors"])) == ([], 8)
    assert not [call for call in calls(server, "ipmitool") if "elist" in call]


@pytest.mark.parametrize(
    ("fans", "supplies", "expected"),
    [
        (["FAN5 | 45h | lnc | 29.5 | 900 RPM"], [], ("host.fan", "warn")),
        (["Fan 5 | 45h | ok  |  7.5 | Transition to Critical from less severe"], [], ("host.fan", "fail")),
        ([], ["PS4 | CBh | ok  | 10.4 | Presence detected, Power Supply AC lost"], ("host.power_supply", "warn")),
        ([], ["PS4 | CBh | ok  | 10.4 | Predictive failure"], ("host.power_supply", "warn")),
        ([], ["PSUs | CBh | ok  | 10.4 | Non-Redundant: Insufficient Resources"], ("host.power_supply", "fail")),
    ],
)
def test_other_states_of_fans_and_supplies(server, fans, supplies, expected):
    assert checks(judged(add_bmc(server, fans, supplies))) == [expected]


@pytest.mark.parametrize(
    ("age_s", "entry", "status"),
    [
        (60, BAD_DIMM, "fail"),
        (BEFORE_THE_BOOT, BAD_DIMM, "warn"),
        (2 * DAY, BAD_DIMM, None),
        (-3600, BAD_DIMM, "warn"),  # The clock was set back, so the entry may be from before the boot.
        (60, "Processor CPU1 | IERR | Asserted", "fail"),
        (60, "Processor CPU Machine Chk | Transition to Non-recoverable | Asserted", "fail"),
        (BEFORE_THE_BOOT, "Processor CATERR | State Asserted | Asserted", "warn"),
        (BEFORE_THE_BOOT, "OS Critical Stop #0x46 | Run-time critical stop | Asserted", "warn"),
        (BEFORE_THE_BOOT, "OS Critical Stop #0x46 | OS graceful shutdown | Asserted", None),
        (60, "System Boot Initiated #0xc5 | State Asserted | Asserted", None),
        (BEFORE_THE_BOOT, HOT, "warn"),
        (60, "Critical Interrupt #0x09 | Bus Fatal Error | Asserted", "warn"),
        (60, "Power Supply PS1 | Power Supply AC lost | Asserted", "warn"),
        (BEFORE_THE_BOOT, "Power Supply PS1 | Power Supply AC lost | Asserted", None),
        (BEFORE_THE_BOOT, "Fan FAN1 | Lower Critical going low  | Asserted", None),
        (60, "Memory DIMM A1 | Correctable ECC | Asserted", None),
        (60, "Critical Interrupt #0x09 | Bus Correctable error | Asserted", None),
        (60, "Temperature Inlet | Upper Non-critical going high | Asserted", None),
        (60, "Temperature Inlet | Upper Critical going high | Deasserted", None),
        (60, "Drive Slot / Bay Drive 0 | Parity Check In Progress | Asserted", None),
        (60, "OEM record c1 | 030201 | 040506070809", None),
    ],
)
def test_which_entries_of_the_log_count(server, age_s, entry, status):
    assert checks(judged(add_bmc(server, log=[(age_s, entry)]))) == ([("host.bmc_log", status)] if status else [])


@pytest.mark.parametrize("clock", [{"dates": "%m/%d/%Y | %H:%M:%S"}, {"now": 3 * DAY}, {"now": 1200000000}])
def test_an_entrys_age_is_by_the_bmcs_own_clock(server, clock):
    add_bmc(server, log=[(2 * DAY, BAD_DIMM), (900, HOT), (600, HOT)], **clock)
    assert finding(judged(server), "host.bmc_log")["message"] == (
        "The BMC has logged Temperature Inlet Temp: Upper Critical going high (2 times, last 10 min ago)."
    )


def test_a_flood_of_one_entry_does_not_hide_another(server):
    flood = [(30, "Memory DIMM B1 | Correctable ECC | Asserted")] * 1000
    assert checks(judged(add_bmc(server, log=[(60, BAD_DIMM), *flood]))) == [("host.bmc_log", "fail")]


def test_a_guest_with_no_bmc_has_no_finding(server):
    found = judged(make_a_guest(server))
    assert (found["findings"], found["node"]["bmc"]) == ([], None)


@pytest.mark.parametrize(
    ("file", "cause"),
    [("sys/firmware/dmi/entries/38-0/type", "There is no /dev/ipmi0"), ("dev/ipmi0", "ipmitool is not installed")],
)
def test_a_bmc_that_cannot_be_read_is_said_once(server, file, cause):
    server.files[file] = ""
    found = judged(server)
    assert (found["status"], checks(found, skips=True)) == ("pass", [("host.bmc_unread", "skip")])
    assert cause in found["findings"][0]["message"]


@pytest.mark.parametrize(
    ("trouble", "check"),
    [
        ({"info": "/bin/sleep 60"}, "host.bmc_unread"),
        ({"info": prints("Unable to send RAW command (rsp=0xc0): Node busy", 1)}, "host.bmc_unread"),
        ({"sdr": prints("Unable to open SDR for reading", 1)}, "host.bmc_unread"),
        ({"sel": prints("Get SEL Info command failed", 1)}, "host.bmc_log"),
        ({"full": True}, "host.bmc_log"),
    ],
)
def test_what_the_bmc_does_not_answer_is_unread(server, monkeypatch, trouble, check):
    monkeypatch.setattr(bmc, "_FIRST_ANSWER_S", 0.5 if "sleep" in trouble.get("info", "") else 30)
    add_bmc(server, log=[(60, "System Event | Timestamp Clock Sync | Asserted")], **trouble)
    assert checks(judged(server), skips=True) == [(check, "skip")]


def test_the_passive_level_reads_all_again_only_once_the_log_has_changed(server):
    def passive():
        before = len(calls(server, "ipmitool"))
        found = judged(server, **PROBES["host"].options.levels["passive"])
        return checks(found), len(calls(server, "ipmitool")) - before

    add_bmc(server)
    assert [passive(), passive()] == [([], 6), ([], 2)]
    add_bmc(server, [STOPPED_FAN], log=[(5, "Fan FAN5 | Lower Critical going low  | Asserted")])
    assert [passive(), passive()] == [([("host.fan", "fail")], 7), ([("host.fan", "fail")], 2)]
    server.files["proc/uptime"] = "9000.00 100.00\n"
    assert passive() == ([("host.fan", "fail")], 7)


def test_what_a_full_reading_found_is_not_lost_to_an_older_cached_one(server):
    judged(add_bmc(server), bmc="if_changed")
    assert checks(judged(add_bmc(server, [STOPPED_FAN]))) == [("host.fan", "fail")]
    assert checks(judged(server, bmc="if_changed")) == [("host.fan", "fail")]


@pytest.mark.parametrize("options", [PROBES["host"].options.levels["prolog"], {"bmc": False}])
def test_a_prolog_does_not_ask_the_bmc(server, options):
    judged(add_bmc(server), **options)
    assert calls(server, "ipmitool") == []


def test_a_reading_that_failed_is_soon_tried_again(server):
    judged(add_bmc(server, sdr=prints("Node busy", 1)), bmc="if_changed")
    add_bmc(server, [STOPPED_FAN]).files["proc/uptime"] = "5300.00 100.00\n"
    assert checks(judged(server, bmc="if_changed")) == [("host.fan", "fail")]


def test_an_entry_from_before_the_clock_was_set_has_the_next_ones_date(server):
    log = "   1 |  Pre-Init  |0000000040| " + BAD_DIMM
    log += "\n   2 | 12/31/26 | 22:00:00 UTC | System Event | Timestamp Clock Sync | Asserted"
    assert checks(judged(add_bmc(server, log=[(7200, "")], sel=prints(log)))) == [("host.bmc_log", "warn")]
