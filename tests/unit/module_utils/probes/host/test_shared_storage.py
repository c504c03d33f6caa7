import errno
import json
import os

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.commands import CommandResult
from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.input import BadInput
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.catalog import PROBES
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.host import shared_storage
from tests.support.host import judged, make_a_server
from tests.support.probes import checks, finding, record

ROOT_DISK = "/dev/sda1 / ext4 rw 0 0\n"
LUSTRE = "10.0.0.1@o2ib:/fs /mnt/lustre lustre rw 0 0\n"


@pytest.fixture
def server(make_node):
    node = make_a_server(make_node(1, "direct"))
    node.files["proc/mounts"] = ROOT_DISK + LUSTRE
    (node.root / "mnt/lustre/checks").mkdir(parents=True)
    (node.root / "home").symlink_to("mnt/lustre/checks")
    return node


def test_a_file_goes_there_and_back_and_is_removed(server):
    found = record("host", server, shared_storage="/mnt/lustre/checks/, /home")
    assert found["findings"] == []
    results = [(each["path"], each["mount"], each["data_matches"]) for each in found["node"]["shared_storage"]]
    assert results == [("/mnt/lustre/checks", "/mnt/lustre", True), ("/home", "/mnt/lustre", True)]
    assert list((server.root / "mnt/lustre/checks").iterdir()) == []


@pytest.mark.parametrize(
    ("mounts", "fstab"),
    [
        (ROOT_DISK, ""),
        ("head:/image / nfs rw 0 0\n", ""),
        (ROOT_DISK + "/dev/sdb /mnt xfs rw 0 0\n", ""),
        (ROOT_DISK + "head:/mnt /mnt nfs rw 0 0\n", LUSTRE),
    ],
)
def test_a_folder_whose_storage_is_not_mounted_fails_though_it_could_be_written(server, mounts, fstab):
    server.files |= {"proc/mounts": mounts, "etc/fstab": fstab}
    found = judged(server, shared_storage=["/mnt/lustre/checks"], file_systems=[])
    assert checks(found) == [("host.shared_storage", "fail")]
    assert "No shared storage is mounted for /mnt/lustre/checks" in found["findings"][0]["message"]


def test_a_missing_folder_fails(server):
    message = finding(judged(server, shared_storage=["/mnt/lustre/gone"]), "host.shared_storage")["message"]
    assert message == "The test of /mnt/lustre/gone failed: No such file or directory."


def test_a_test_that_never_returns_ends_at_the_deadline(server, monkeypatch):
    monkeypatch.setattr(shared_storage.bootstrap, "command", lambda *_arguments: ["/bin/sleep", "600"])
    found = judged(server, shared_storage=["/dead"], shared_storage_timeout="0.3s")
    assert (found["status"], found["findings"][0]["message"]) == ("fail", "The test of /dead did not end within 0.3 s.")


def tried_here(server, capsys):
    shared_storage.try_folder(str(server.write().root), "/home", ".test")
    assert list((server.root / "home").iterdir()) == []
    result = CommandResult(0, None, capsys.readouterr().out)
    return shared_storage.judge_folder(shared_storage._folder_entry("/home", result))


@pytest.mark.parametrize(
    ("number", "status"),
    [
        (errno.ESTALE, "fail"),
        (errno.EIO, "fail"),
        (errno.EROFS, "fail"),
        (errno.EDQUOT, "warn"),
        (errno.EACCES, "warn"),
    ],
)
def test_an_error_fails_the_node_unless_it_is_of_room_or_of_rights(server, monkeypatch, capsys, number, status):
    def fsync(_descriptor):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(os, "fsync", fsync)
    found = tried_here(server, capsys)
    assert (found["status"], found["measured"]) == (status, errno.errorcode[number])


def test_other_data_fails(server, monkeypatch, capsys):
    monkeypatch.setattr(os, "fsync", lambda descriptor: os.ftruncate(descriptor, 4096))
    assert "came back with other data" in tried_here(server, capsys)["message"]


def test_check_mode_writes_nothing(server):
    found = record("host", server, check_mode=True, shared_storage=["/mnt/lustre/gone"])
    assert checks(found, skips=True) == [("host.shared_storage", "skip")]


@pytest.mark.parametrize(
    ("given", "cause"), [("scratch", "start with /"), (json.dumps([f"/{n}" for n in range(33)]), "the most is 32")]
)
def test_bad_folders_are_refused(given, cause):
    with pytest.raises(BadInput, match=cause):
        PROBES["host"].parameters({"shared_storage": given})
