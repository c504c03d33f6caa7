import base64
import json
import os
import re
import subprocess
import sys

import pytest
import yaml
from ansible.inventory.manager import InventoryManager
from ansible.parsing.dataloader import DataLoader

from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._report.inventory import render_inventory


def host(status="pass", *models, **facts):
    return {"status": status, "info": {**facts, "gpus": [{"name": model, "numa_node": None} for model in models]}}


@pytest.fixture
def load(tmp_path):
    def loaded(hosts):
        (tmp_path / "inventory.yml").write_text(render_inventory(hosts))
        return InventoryManager(DataLoader(), [str(tmp_path / "inventory.yml")])

    return loaded


def test_hosts_are_grouped_by_verdict_and_by_each_of_their_models(load):
    hosts = {"a": host("pass", "NVIDIA A100-SXM4-80GB"), "b": host("fail", "NVIDIA A100-SXM4-80GB", "Tesla T4", None)}
    assert load(hosts | {"c": {"status": "error", "info": None}}).get_groups_dict() == {
        "all": ["a", "b", "c"],
        "ungrouped": [],
        "gpu_model_nvidia_a100_sxm4_80gb": ["a", "b"],
        "gpu_model_tesla_t4": ["b"],
        "gpu_verdict_pass": ["a"],
        "gpu_verdict_warn": [],
        "gpu_verdict_fail": ["b"],
        "gpu_verdict_error": ["c"],
    }


def test_facts_alone_give_no_verdict():
    assert yaml.safe_load(render_inventory({"a": {"info": None}})) == {
        "all": {"hosts": {"a": {"gpu_saved_info": None}}}
    }


def test_an_empty_fleet_is_an_empty_inventory():
    assert yaml.safe_load(render_inventory({})) == {"all": {"hosts": {}}}


def test_values_keep_their_types_under_names_that_no_fact_has():
    saved = host("warn", "H100", driver_version="580.10", serial="0123", pci="0000:00:06.0", watts=700.0, ecc=True)
    variables = yaml.safe_load(render_inventory({"a": saved}))["all"]["hosts"]["a"]
    assert variables == {"gpu_saved_status": "warn", "gpu_saved_info": saved["info"]}


@pytest.mark.parametrize("name", ["007", "1.10", "no", "null", "10.0.0.1", "fe80::1", "nœud", "a b", "#1", 'a"b', "*a"])
def test_an_odd_host_name_survives(load, name):
    assert load({name: host()}).get_groups_dict()["gpu_verdict_pass"] == [name]


@pytest.mark.parametrize("name", ["bad:22", "bad[1:2]"])
def test_a_name_that_ansible_would_read_as_another_hosts_is_left_out(load, name):
    hosts = {name: host("pass"), "bad": host("fail")}
    inventory = load(hosts)
    assert list(inventory.hosts) == ["bad"]
    assert inventory.get_groups_dict()["gpu_verdict_pass"] == []
    assert f'cannot name it: "{name}"' in render_inventory(hosts)


def test_a_nodes_text_stays_text_in_a_play(tmp_path):
    texts = [
        "{{ 6 * 7 }}",
        "{% if x %}",
        "{# gone #}",
        "#jinja2:variable_start_string:'<'\n< 1 }}",
        "é😀\x7f\x85\0: '\"",
    ]
    hosts = {f"n{place}": host("pass", text, product=text, cuda_version="12.10") for place, text in enumerate(texts)}
    (tmp_path / "inventory.yml").write_text(render_inventory(hosts))
    task = {"debug": {"msg": "<<{{ [inventory_hostname, gpu_saved_info] | to_json | b64encode }}>>"}}
    (tmp_path / "play.yml").write_text(json.dumps([{"hosts": "all", "gather_facts": False, "tasks": [task]}]))
    command = [sys.executable, "-m", "ansible", "playbook", "-i", "inventory.yml", "play.yml"]
    environment = os.environ | {"ANSIBLE_HOME": str(tmp_path)}
    output = subprocess.run(command, cwd=tmp_path, env=environment, input="", capture_output=True, text=True).stdout
    seen = dict(json.loads(base64.b64decode(packed)) for packed in re.findall("<<(.*)>>", output))
    assert seen == {name: saved["info"] for name, saved in hosts.items()}
