"""Finding an installed command, and refreshing it."""

import contextlib
import json
import os
import pwd
import shutil
import sys
import tempfile
from pathlib import Path

import msgspec
import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.problem import Problem
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runtime import command_install, command_lookup
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runtime.launcher import MARKER, parse_launcher
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runtime.locate import settings_path

CODE, NEWER_CODE = {"run.py": "print('old')"}, {"run.py": "print('new')"}


class Site:
    def __init__(self, root):
        self.root, self.base, self.command = root, root / "base", root / "opt/bin/fleetcheck-gpu"
        self.saved = Path(settings_path(str(self.base)))

    def content(self, code=CODE, count=8):
        settings = {"host": "n1", "variables": {"gpu_validate_expected_gpu_count": count}}
        return {"code": code, "settings": settings, "host_root": str(self.root), "pythons": []}

    def wanted(self, path=None, **content):
        content = self.content(**content)
        code, settings = command_lookup.code_folder_name(content["code"]), content["settings"]
        return {"code": code, "settings": command_lookup.settings_digest(settings), "path": path}

    def install(self):
        places = {"path": str(self.command), "hooks": False, "host_root": str(self.root)}
        return command_install.install_command(
            self.content(), str(self.base), False, **places, libraries_will_come=False
        )

    def stale(self, **wanted):
        return command_lookup.find_stale_commands(self.wanted(**wanted), str(self.root))

    def refresh(self, add_libraries=lambda: None, **content):
        (stale,) = self.stale(**content)
        command_install.refresh_command(
            stale, self.wanted(**content), self.content(**content), str(self.root), add_libraries
        )


@pytest.fixture
def site():
    # Not under tmp_path, which other users cannot enter.
    with tempfile.TemporaryDirectory(prefix="installation-") as root:
        os.chmod(root, 0o755)
        yield Site(Path(root))


@pytest.fixture
def as_nobody(need):
    need(os.geteuid() == 0, "root, to become nobody")

    @contextlib.contextmanager
    def acting():
        os.seteuid(pwd.getpwnam("nobody").pw_uid)
        try:
            yield
        finally:
            os.seteuid(0)

    return acting


def test_only_a_change_of_code_asks_for_the_code(site):
    assert site.stale(path=str(site.command)) == []
    site.install()
    assert site.stale() == []
    assert [each.lacks_code for each in site.stale(count=4) + site.stale(code=NEWER_CODE)] == [False, True]
    site.refresh(code=NEWER_CODE, count=4)
    assert site.stale(code=NEWER_CODE, count=4) == []
    assert parse_launcher(site.command.read_text()).entry.read_text() == "print('new')"
    assert json.loads(site.saved.read_text())["variables"]["gpu_runtime_path"] == str(site.base)
    assert os.listdir(site.root / "opt") == ["bin"]


def test_a_command_that_was_removed_or_replaced_or_is_another_nodes_is_not_installed(site):
    site.install()
    site.saved.rename(site.saved.with_name("other.settings.json"))
    assert site.stale(count=4) == []
    site.saved.write_text("{")
    assert len(site.stale()) == 1
    site.command.write_text('#!/bin/sh\nexec python -I -S /a/b/run.py -- "$@"\n')
    assert site.stale(count=4) == []
    site.command.unlink()
    assert site.stale(count=4) == []


def test_a_command_of_the_last_release_is_found_and_given_the_libraries_that_it_lacks(site, monkeypatch):
    site.command = site.root / command_lookup.command_path(None).relative_to("/")
    bare = site.root / "bare-python"
    bare.write_text(f'#!/bin/sh\nexec {sys.executable} -S "$@"\n')
    bare.chmod(0o755)
    launcher = f'#!/bin/sh\n{MARKER}\nexec {bare} -I -S {site.base}/command-0123456789ab/run.py "$@"\n'
    old_settings = json.dumps({"host": "n1", "variables": {}, "extra": []})
    for path, text in ((site.command, launcher), (site.saved, old_settings)):
        path.parent.mkdir(parents=True)
        path.write_text(text)
    with_libraries = sys.executable
    monkeypatch.setattr(sys, "executable", str(bare))
    monkeypatch.setattr(command_install, "find_python", lambda _path: None)

    with pytest.raises(Problem, match="needs msgspec"):
        site.refresh()
    assert (site.command.read_text(), site.saved.read_text()) == (launcher, old_settings)
    site.refresh(lambda: with_libraries)
    assert str(Path(msgspec.__file__).parents[1]) in parse_launcher(site.command.read_text()).libraries
    assert site.stale() == []


def test_a_command_whose_code_is_gone_gets_it_again(site):
    site.install()
    shutil.rmtree(parse_launcher(site.command.read_text()).entry.parent)
    assert [each.lacks_code for each in site.stale()] == [True]
    site.refresh()
    assert site.stale() == []


@pytest.mark.parametrize("mode", [0o755, 0o700])
def test_another_user_can_tell_that_roots_command_is_stale_but_does_not_own_it(site, as_nobody, mode):
    site.install()
    site.base.chmod(mode)
    with as_nobody():
        assert site.stale() == []
        assert [each.is_own for each in site.stale(count=4) + site.stale(code=NEWER_CODE)] == [False, False]


def test_root_does_not_own_a_users_command(site, as_nobody):
    site.install()
    os.chown(site.command, pwd.getpwnam("nobody").pw_uid, -1)
    assert [each.is_own for each in site.stale(count=4)] == [False]


def test_a_node_that_cannot_keep_the_registry_is_found_by_the_inventorys_path(site):
    for folder in ("var", os.path.expanduser("~").split("/")[1]):
        (site.root / folder).write_text("not a folder")
    assert site.install()["registered"] is False
    assert (len(site.stale(count=4)), len(site.stale(count=4, path=str(site.command)))) == (0, 1)
