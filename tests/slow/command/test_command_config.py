"""A vars file gives the command's --config what it gives the playbook."""

import json

from tests.support.command import check
from tests.support.probes import checks

COUNT = "gpu_validate_expected_gpu_count"
FAILS, PASSES = [("gpu.count", "fail")], []
UNUSED = "password: !vault |\n  $ANSIBLE_VAULT;1.1;AES256\n  6162\nurl: '{{ nowhere }}'\n"
SITE_CHECKS = """\
sum: 4
gpu_validate_site_checks:
  - {name: a, command: !unsafe 'echo {{.Id}} | grep -qx ...Id..'}
  - {name: b, command: 'test {{ sum }} = 4'}
"""
# Each host's file, its findings, and a word that the playbook and the command both warn of.
FILES = {
    "prefix": ("gpu_expected_gpu_count: 8\n", PASSES, "gpu_expected_gpu_count has no effect"),
    "merge": (f"a: &a {{{COUNT}: 8}}\nb: &b {{{COUNT}: 1}}\n<<: [*a, *b]\n", FAILS, None),
    "nested": (f"a: &a {{expected_gpu_count: 8}}\ngpu_validate_thresholds:\n  <<: *a\n{UNUSED}", FAILS, None),
    "duplicate": (f"{COUNT}: 1\n{COUNT}: 8\n", FAILS, COUNT),
    "types": (f"a: &a {{{COUNT}: 8}}\n<<: *a\n{COUNT}: 0b1\ngpu_validate_waivers: null\n{SITE_CHECKS}", PASSES, None),
    "template": (f"gpu_expected_gpu_count: 8\n{COUNT}: '{{{{ gpu_expected_gpu_count }}}}'\n", FAILS, None),
    "json": (json.dumps({COUNT: 8}, indent="\t"), FAILS, None),
}
MISSPELT = {"misspelt": "gpu_validate_expected_gpu_cout", "of_a_play": "gpu_validate_internode_grup"}


def played_with(fleet, texts):
    (fleet.root / "host_vars").mkdir()
    for name, text in texts.items():
        fleet.add(name)
        (fleet.root / f"host_vars/{name}.yml").write_text(text)
    return " ".join(fleet.play(gpu_validate_level="passive").stdout.split())


def checked(fleet, name):
    return check(fleet.nodes[name], "--json", "--config", fleet.root / f"host_vars/{name}.yml")


def test_the_command_and_the_playbook_agree_on_a_vars_file(fleet):
    played = played_with(fleet, {name: text for name, (text, _, _) in FILES.items()})
    hosts = fleet.report()["hosts"]
    for name, (_, expected, warning) in FILES.items():
        ended = checked(fleet, name)
        assert checks(json.loads(ended.stdout)) == checks(hosts[name]) == expected, name
        if warning:
            assert warning in ended.stderr
            assert warning in played
        else:
            assert ended.stderr == "", name


def test_both_refuse_a_misspelt_variable(fleet):
    played = played_with(fleet, {name: f"{key}: 8\n" for name, key in MISSPELT.items()})
    for name, key in MISSPELT.items():
        ended = checked(fleet, name)
        assert ended.returncode == 64
        assert f"Unknown variable {key}" in ended.stderr
        assert f"Unknown variable {key}" in played
