from __future__ import annotations

import os
import pwd
import tempfile
from pathlib import Path

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.problem import Problem
from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.trust import first_untrusted_path
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runtime import locate

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root has to distrust other users' files")
SOMEONE = 12345


@pytest.fixture
def tmp_path():
    """Unlike pytest's own, a folder that other users can enter."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


@pytest.mark.parametrize("content", [b"", b"\xff", b"[]", b"{}", b'{"arch": "ARCH"}', b'{"arch": "ARCH", "folder": 1}'])
def test_a_damaged_note_finds_nothing(node, content):
    note = Path(locate.node_file_path(str(node.base)))
    note.parent.mkdir(parents=True)
    note.write_bytes(content.replace(b"ARCH", os.uname().machine.encode()))
    assert locate.find_python() is None


@pytest.mark.parametrize("path", ["/null\0byte", "/proc/version/below", "/" + "x" * 5000], ids=["null", "file", "long"])
def test_an_impossible_path_finds_nothing(node, path):
    assert locate.find_python(path) is None


@as_root
def test_root_trusts_only_what_it_alone_controls(node, tmp_path):
    base = tmp_path / "custom"
    mask = os.umask(0)
    try:
        built = node.ensure(path=str(base))
    finally:
        assert os.umask(mask) == 0
    folder = Path(built["path"])
    inside = [folder / name for name in ("bin", "pyvenv.cfg", "complete.json", "lib")]
    for place in (base, folder, *inside, *folder.glob("lib/*/site-packages")):
        assert locate.find_python() == built["python"]
        os.chown(place, SOMEONE, -1)
        assert locate.find_python() is None, place
        os.chown(place, 0, -1)
        mode = place.stat().st_mode
        place.chmod(mode | 0o020)
        assert locate.find_python() is None, place
        place.chmod(mode)


@as_root
def test_root_does_not_build_in_another_users_folder(node, tmp_path):
    theirs = tmp_path / "theirs"
    theirs.mkdir()
    os.chown(theirs, SOMEONE, -1)
    with pytest.raises(Problem, match="another user owns or can write to"):
        node.ensure(path=str(theirs / "runtime"))
    assert not os.listdir(theirs)


@as_root
def test_root_ignores_a_home_that_is_not_its_own(node):
    os.chown(node.home, SOMEONE, -1)
    assert locate.base_folder(None) == os.path.join(pwd.getpwuid(0).pw_dir, ".local/share/fleetcheck-gpu")


@as_root
def test_sticky_folders_and_links(tmp_path):
    sticky = tmp_path / "sticky"
    (sticky / "ours").mkdir(parents=True, mode=0o755)
    sticky.chmod(0o1777)
    (sticky / "link").symlink_to("../sticky/ours")
    (sticky / "loop").symlink_to("loop")
    assert first_untrusted_path(f"{sticky}/link") is None
    assert first_untrusted_path(f"{sticky}/") == str(sticky)
    assert first_untrusted_path(f"{sticky}/loop") == f"{sticky}/loop"
    assert first_untrusted_path(f"{sticky}/absent") == f"{sticky}/absent"
    assert first_untrusted_path(f"{sticky}/absent", may_be_absent=True) is None
    os.lchown(sticky / "link", SOMEONE, -1)
    assert first_untrusted_path(f"{sticky}/link") == f"{sticky}/link"


@as_root
def test_loose_modes_do_not_matter_where_nobody_else_can_get_in(tmp_path):
    loose = tmp_path / "home/.local"
    loose.mkdir(parents=True)
    loose.chmod(0o775)
    assert first_untrusted_path(str(loose)) == str(loose)
    loose.parent.chmod(0o700)
    assert first_untrusted_path(str(loose)) is None
