"""The host's checks through the real playbooks and the node command."""

import base64
import contextlib
import os
import re
import sqlite3
import stat
import subprocess
import zlib

import pytest

from tests.support.command import check, verdict
from tests.support.history import found
from tests.support.host import fit_one_real_cpu, make_a_server
from tests.support.host_tools import add_bmc, add_drive, install_nvme_cli
from tests.support.probes import finding, record

IN_THE_COMMAND, IN_THE_OUTPUT = "hunter1", "hunter2"
SITE_CHECK = {"name": "licence", "command": f"echo hunter$((1 + 1)); false {IN_THE_COMMAND}"}
FLIPS_A_BIT = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stddef.h>
void *memmove(void *target, const void *source, size_t size) {
    static void *(*real)(void *, const void *, size_t);
    static int large_copies;
    if (!real) real = dlsym(RTLD_NEXT, "memmove");
    real(target, source, size);
    if (size > 32 << 20 && ++large_copies == 2) ((char *)target)[size / 2] ^= 4;
    return target;
}
"""


def test_a_fleet_with_a_fault_of_each_kind(fleet):
    for name in ("sound", "drive", "short", "supply", "mount"):
        node = make_a_server(fleet.add(name, 1, "direct"))
        add_drive(node)
        if name != "short":
            add_drive(node)
        install_nvme_cli(node, {}, {"critical_warning": 4} if name == "drive" else {})
        add_bmc(node, supplies=["PS4 | CBh | ok  | 10.4 | Failure detected"] if name == "supply" else [])
        (node.root / "home").mkdir()
        node.files["proc/mounts"] = "/dev/sda / ext4 rw 0 0\n" + ("" if name == "mount" else "a:/h /home nfs4 rw 0 0\n")
    fleet.vars |= {"gpu_validate_expected_nvme_count": 2, "gpu_validate_shared_storage_homes": "/home"}
    ended = fleet.play(gpu_validate_level="passive")
    assert {name: [check for check, _ in found(host)] for name, host in fleet.report()["hosts"].items()} == {
        "sound": [],
        "drive": ["host.nvme_health"],
        "short": ["host.nvme_count"],
        "supply": ["host.power_supply"],
        "mount": ["host.shared_storage"],
    }, ended.stdout
    assert "WARNING" not in ended.stdout
    assert "serial S64H1" in (fleet.latest / "tickets/drive.txt").read_text()


def test_the_nodes_journal_keeps_the_failure_of_a_fan_that_has_gone_silent(make_node):
    node = make_a_server(make_node(1, "direct"))

    def with_fan(reading):
        add_bmc(node, [f"FAN5 | 45h | {reading}"])
        return verdict(node, "--level", "passive", "--set", "options={host: {bmc: always}}")

    assert with_fan("lnr | 29.5 | 0 RPM")["status"] == "fail"
    for _ in range(2):
        stands = finding(with_fan("ns  | 29.5 | No Reading"), "history.standing")
        assert "is now missing or gives no reading" in stands["action"]
    assert with_fan("ok  | 29.5 | 5400 RPM")["status"] == "pass"


def test_a_bit_that_flips_in_a_copy_fails_the_host(make_node, tmp_path):
    library = tmp_path / "flip.so"
    subprocess.run(["gcc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=FLIPS_A_BIT, text=True, check=True)
    node = fit_one_real_cpu(make_a_server(make_node(1, "direct")))
    result = record("host_memory", node, environment={"LD_PRELOAD": str(library)})
    assert (result["status"], result["findings"][0]["message"]) == (
        "fail",
        "Copies in the memory of NUMA node 0 (socket 0) left wrong data in 1 block of 1 MiB.",
    )


def contents(path):
    """Also what the history and the page keep compressed."""
    data = path.read_bytes()
    packed = []
    if path.suffix == ".sqlite":
        with contextlib.closing(sqlite3.connect(path)) as database:
            tables = [name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
            rows = [row for table in tables for row in database.execute(f"SELECT * FROM {table}")]
        packed = [value for row in rows for value in row if isinstance(value, bytes)]
    elif path.suffix == ".html":
        packed = [base64.b64decode(text + b"==") for text in re.findall(rb"H4sI[A-Za-z0-9+/]{200,}", data)]
    for each in packed:
        with contextlib.suppress(zlib.error):
            data += zlib.decompress(each, 47)
    return data.decode(errors="replace")


def holders(folder, word):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != "hosts.yml")
    return {path: stat.S_IMODE(path.stat().st_mode) for path in files if word in contents(path)}


@pytest.fixture
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def test_a_site_checks_command_is_never_saved_and_its_output_is_closed_to_others(fleet, usual_umask):
    node = fleet.add("n")
    fleet.vars |= {"gpu_validate_level": "passive", "gpu_validate_site_checks": [SITE_CHECK]}
    fleet.play()
    assert fleet.verdicts() == {"n": "fail"}
    fleet.play(gpu_validate_site_checks=[])  # The failure stands, and is quoted again.
    fleet.play("report")
    fleet.play("history")
    given = ["--level", "passive", "--set", f"site_checks={[SITE_CHECK]}"]
    line = check(node, *given, "--line", "--save", fleet.root / "by-the-command").stdout
    assert line == "site.licence: The command ended with status 1.\n"

    assert holders(fleet.root, IN_THE_COMMAND) == {}
    quoting = holders(fleet.root, IN_THE_OUTPUT)
    assert {"results.jsonl", "report.json", "report.txt", "history.sqlite"} <= {path.name for path in quoting}
    assert set(quoting.values()) == {0o600}, quoting
    assert stat.S_IMODE((fleet.latest / "metrics.prom").stat().st_mode) == 0o644


def test_a_folder_that_is_set_up_for_a_group_keeps_its_readers(fleet, usual_umask):
    fleet.add("n")
    (fleet.root / "gpu-reports").mkdir()
    (fleet.root / "gpu-reports").chmod(0o2775)
    fleet.play(gpu_validate_level="passive")
    names = ("latest/results.jsonl", "latest/report.html", "history.sqlite")
    assert [stat.S_IMODE((fleet.root / "gpu-reports" / name).stat().st_mode) for name in names] == [0o640, 0o640, 0o660]
