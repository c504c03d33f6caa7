"""A fault of a drive, the BMC or shared storage stands until the same drive, sensor or mount is read again."""

import shutil

import pytest

from tests.support.history import Diary, found
from tests.support.host import judged, make_a_server
from tests.support.host_tools import add_bmc, add_drive, install_nvme_cli
from tests.support.node import Node
from tests.support.simulated import measure


@pytest.fixture(scope="module")
def of_the_gpus(tmp_path_factory):
    return measure(Node(tmp_path_factory.mktemp("gpus") / "node", 1, "direct"), ["health"])


@pytest.fixture
def server(make_node, monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")
    return make_a_server(make_node(1, "direct"))


@pytest.fixture
def validate(server, of_the_gpus, tmp_path):
    diary = Diary(tmp_path / "reports")
    return lambda **options: found(diary.host(of_the_gpus | {"gpu_host": judged(server, **options)}))


STANDS = [("history.standing", None)]


def test_a_failing_drive_is_not_mended_by_going_unread_or_off_the_bus(server, validate):
    _sound, failing = add_drive(server), add_drive(server)
    install_nvme_cli(server, {}, {"critical_warning": 4})
    assert validate() == [("host.nvme_health", None)]
    install_nvme_cli(server, {})
    assert validate() == STANDS
    server.ports.remove(failing)
    server.files = {name: text for name, text in server.files.items() if "nvme1" not in name}
    shutil.rmtree(failing.path)
    assert validate() == STANDS
    assert validate(thresholds={"expected_nvme_count": 1}) == []


def test_a_failed_fan_stands_while_the_bmc_is_not_read(server, validate):
    add_bmc(server, ["FAN5 | 45h | lnr | 29.5 | 0 RPM"])
    assert validate() == [("host.fan", None)]
    assert validate(bmc="never") == STANDS
    (server.root / "usr/sbin/ipmitool").unlink()
    assert validate() == STANDS
    add_bmc(server, ["FAN5 | 45h | ok  | 29.5 | 5400 RPM"])
    assert validate() == []


@pytest.mark.parametrize(
    ("kind", "failed", "silent", "mended"),
    [
        (
            "fans",
            "FAN5 | 45h | lnr | 29.5 | 0 RPM",
            "FAN5 | 45h | ns  | 29.5 | No Reading",
            "FAN5 | 45h | ok | 29.5 | 9 RPM",
        ),
        ("fans", "FAN5 | 45h | lnr | 29.5 | 0 RPM", "", "Renamed | 45h | ok | 29.5 | 900 RPM"),
        (
            "supplies",
            "Status | CBh | ok  | 10.4 | Presence detected, Failure detected",
            "Status | CBh | ok  | 10.4 | ",
            "Status | CBh | ok  | 10.4 | Presence detected",
        ),
    ],
)
def test_a_failed_fan_or_supply_is_not_mended_by_an_empty_bay(server, validate, kind, failed, silent, mended):
    def with_sensor(line):
        add_bmc(server, **{kind: [line]})
        return validate()

    assert with_sensor(failed) not in ([], STANDS)
    assert (with_sensor(silent), with_sensor(mended)) == (STANDS, [])


def test_a_failing_drive_is_not_mended_by_no_longer_starting(server, validate):
    add_drive(server)
    (state,) = (name for name in server.files if name.endswith("nvme0/state"))
    install_nvme_cli(server, {"critical_warning": 8})
    assert validate() == [("host.nvme_health", None)]
    server.files[state] = "resetting"
    assert validate() == [*STANDS, ("host.nvme_state", None)]
    server.files[state] = "live"
    install_nvme_cli(server, {})
    assert validate() == []


def test_dead_storage_stands_while_it_is_not_named(server, validate):
    assert validate(shared_storage=["/data"]) == [("host.shared_storage", None)]
    assert validate() == STANDS
    (server.root / "data").mkdir()
    assert validate(shared_storage=["/data"]) == []


def test_an_uncorrected_error_in_the_bmcs_log_stands_until_a_reboot(server, validate):
    add_bmc(server, log=[(60, "Memory DIMM A1 | Uncorrectable ECC | Asserted")])
    assert validate() == [("host.bmc_log", None)]
    add_bmc(server)
    assert validate() == STANDS
    server.files["proc/uptime"] = "200.00 100.00\n"
    assert validate() == []
