import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.host import drives
from tests.support.host import judged, make_a_guest, make_a_server
from tests.support.host_tools import add_drive, install, install_nvme_cli, install_smartctl
from tests.support.probes import checks, finding, run_module


@pytest.fixture
def server(make_node, monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")  # This machine may have the real tools.
    node = make_a_server(make_node(1, "direct"))
    node.drives = [add_drive(node), add_drive(node)]
    return node


@pytest.mark.parametrize("install_tool", [install_nvme_cli, install_smartctl])
def test_a_failing_drive_fails_the_module_with_its_serial_number(server, install_tool):
    install_tool(server, {}, {"critical_warning": 12})
    result = run_module("host", server, thresholds={"expected_nvme_count": 2})
    assert result["msg"] == (
        "fail: host.nvme_health: The NVMe drive at 0000:d3:00.0 (nvme1, serial S64H1) says that its reliability is "
        "degraded, and that it has gone read-only."
    )
    sound = result["ansible_facts"]["gpu_host"]["node"]["nvme_drives"][0]
    assert (sound["model"], sound["link"]) == ("SAMSUNG MZQL23T8HCLS", {"gen": 4, "width": 4})
    assert sound["smart"] == {"critical_warning": 0, "percent_used": 3, "media_errors": 0}


@pytest.mark.parametrize(
    ("log", "status"),
    [
        ({"media_errors": "7", "percent_used": 99}, None),
        ({"critical_warning": 1}, "fail"),
        ({"critical_warning": 2}, "warn"),
        ({"critical_warning": {"value": 16, "vmbu_failed": 1}}, "fail"),
        ({"critical_warning": 128}, "warn"),
        ({"percent_used": 100}, "warn"),
    ],
)
def test_smart_warnings(server, log, status):
    install_nvme_cli(server, {}, log)
    assert checks(judged(server), skips=True) == ([("host.nvme_health", status)] if status else [])


def test_without_a_tool_smart_is_said_once_to_be_unread(server):
    found = judged(server)
    assert (found["status"], finding(found, "host.nvme_health")["message"]) == (
        "pass",
        "SMART was not read for 2 NVMe drives. nvme is not installed. smartctl is not installed.",
    )


def test_a_drive_that_gives_no_log_does_not_hide_another(server, monkeypatch):
    monkeypatch.setattr(drives, "SMART_TIMEOUT_S", 0.5)
    failing = """echo '{"critical_warning": 4, "percent_used": 0, "media_errors": 0}'"""
    install(server, "nvme", {"*nvme0": "/bin/sleep 60", "*nvme1": f"echo 'a warning first' >&2; {failing}"})
    assert checks(judged(server), skips=True) == [("host.nvme_health", "fail"), ("host.nvme_health", "skip")]


@pytest.mark.parametrize(("stated", "status"), [(3, "pass"), (4, "fail"), (2, "fail"), (0, "fail")])
def test_the_count_has_a_guests_drive_but_no_network_disk_and_no_second_port(server, stated, status):
    add_drive(server, driver="vfio-pci")
    add_drive(server, model="Amazon Elastic Block Store")
    add_drive(server, serial="S64H0")
    assert checks(judged(server, thresholds={"expected_nvme_count": stated})) == (
        [("host.nvme_count", "fail")] if status == "fail" else []
    )


@pytest.mark.parametrize(("state", "status"), [("dead", "fail"), ("deleting (no IO)", "fail"), ("resetting", "warn")])
def test_a_drive_that_is_not_live(server, state, status):
    add_drive(server, state=state)
    assert checks(judged(server)) == [("host.nvme_state", status)]


def test_a_drive_that_no_driver_has_started_is_named_by_its_address(server):
    drive = add_drive(server, driver="none")
    options = server.write().options
    (drive.path / "driver").unlink()
    server.ports.remove(drive)
    assert finding(judged(server, **options), "host.nvme_state")["message"] == (
        "The NVMe drive at 0000:d5:00.0 is on the bus, but no driver has started it."
    )


@pytest.mark.parametrize(("gen", "width"), [(4, 2), (1, 4)])
def test_a_degraded_link_warns_on_bare_metal_only(server, gen, width):
    server.drives[1].link("current", gen, width)
    assert (
        f"runs at Gen{gen} x{width}; both ends can do Gen4 x4" in finding(judged(server), "host.nvme_link")["message"]
    )
    assert checks(judged(make_a_guest(server))) == []


def test_a_drive_in_a_slower_bay_passes(server):
    server.drives[1].parent.link("max", 3, 2)
    server.drives[1].link("current", 3, 2)
    assert checks(judged(server)) == []
