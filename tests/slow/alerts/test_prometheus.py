"""The example alert rules and dashboard, against fleet.prom as a real node_exporter and Prometheus read it."""

import contextlib
import json
import re
import shutil
import subprocess
import urllib.parse
import urllib.request

import pytest
import yaml

from tests.support.alerts import add_gate_result
from tests.support.history import Diary
from tests.support.node import Node
from tests.support.paths import CHECKOUT
from tests.support.probes import run_module
from tests.support.repair_runs import RepairedNode
from tests.support.simulated import measure, twin
from tests.support.sshd import free_port
from tests.support.waiting import wait_until

RULES = CHECKOUT / "examples/prometheus/alerts.yml"
ALERTS = yaml.safe_load(RULES.read_text())["groups"][0]["rules"]
DASHBOARD = json.loads((CHECKOUT / "examples/grafana/fleet.json").read_text())
NODE_EXPORTER = shutil.which("prometheus-node-exporter") or shutil.which("node_exporter")


@contextlib.contextmanager
def running(*command):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.kill()


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    """Return the reports of a patrol two months ago. Its nodes are sound, held, over the limit, and oddly named.

    The held node was cured once, and now needs service. The repair of the node over the limit was never finished.
    """
    folder = tmp_path_factory.mktemp("fleet")
    node = Node(folder / "node")
    sound = measure(node, ["health", "stress"])
    node.gpu.wrong_words_per_product = 1
    faulty = sound | run_module("stress", node, fail_on="never")["ansible_facts"]
    hosts = {"sound": sound, "held": faulty, "open": faulty, 'o"d\\d\né': sound}
    diary = Diary(folder / "reports")
    recording = diary.start({})
    held, left_open = (RepairedNode(diary, (sound, faulty), name) for name in ("held", "open"))
    held.try_steps(held.begin(recording), "reset", cured=True)
    diary.clock += 3600
    held.step(held.begin(recording), "reboot", "no_answer")
    held.hand_over(recording)
    left_open.begin(recording)
    recording.finish(partial=False)
    recording = diary.start({name: twin(facts, name) for name, facts in hosts.items()}, held_for="")
    add_gate_result(recording, "sound", "admitted")
    add_gate_result(recording, "held", "held")
    add_gate_result(recording, "open", "not gated", over_limit=True)
    recording.finish(partial=False)
    shutil.copy(diary.folder / "latest/metrics.prom", diary.folder)  # One collector may read both files.
    return diary.folder


@pytest.fixture(scope="module")
def ask(need, reports):
    need(shutil.which("prometheus") and NODE_EXPORTER, "Debian's prometheus and prometheus-node-exporter")
    exporter, server = f"127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}"
    settings = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(RULES)],
        "scrape_configs": [{"job_name": "node", "static_configs": [{"targets": [exporter]}]}],
    }
    (home := reports.parent / "prometheus").mkdir()
    (home / "settings.yml").write_text(yaml.safe_dump(settings))
    without_a_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def query(expression):
        with without_a_proxy.open(f"http://{server}/api/v1/query?query={urllib.parse.quote(expression)}") as answer:
            return json.load(answer)["data"]["result"]

    def has_evaluated():
        with contextlib.suppress(OSError):
            return query('ALERTS{alertname="GpuNodeNotLoaded"}') and query("count_over_time(up[1m]) > 2")

    textfile = ("--collector.disable-defaults", "--collector.textfile", f"--collector.textfile.directory={reports}")
    files = (f"--config.file={home}/settings.yml", f"--storage.tsdb.path={home}/data")
    with (
        running(NODE_EXPORTER, *textfile, f"--web.listen-address={exporter}"),
        running("prometheus", *files, f"--web.listen-address={server}"),
    ):
        wait_until(has_evaluated)
        yield query


def test_promtool_passes_the_rules_their_tests_and_the_file(need, reports):
    need(shutil.which("promtool"), "promtool (Debian: prometheus)")
    tests = RULES.with_name("alerts.test.yml")
    for arguments in (["check", "rules", RULES], ["test", "rules", tests], ["check", "metrics"]):
        metrics = (reports / "fleet.prom").read_text()
        ended = subprocess.run(["promtool", *arguments], input=metrics, capture_output=True, text=True)
        assert ended.returncode == 0, ended.stdout + ended.stderr
    cases = [case for test in yaml.safe_load(tests.read_text())["tests"] for case in test["alert_rule_test"]]
    assert {case["alertname"] for case in cases if case["exp_alerts"]} == {rule["alert"] for rule in ALERTS}


def test_node_exporter_reads_both_files_and_the_rules_see_the_fleet(ask):
    assert [each["value"][1] for each in ask("node_textfile_scrape_error")] == ["0"]
    assert len(ask("fleetcheck_node_status == 1")) == len(ask("fleetcheck_fleet_node_status == 1")) == 4
    alerts = {(each["metric"]["alertname"], each["metric"].get("host")) for each in ask("ALERTS")}
    assert alerts == {
        ("GpuNodeFailedAndOpen", "open"),
        ("GpuNodeHeld", "held"),
        ("GpuNodeNeedsPerson", "held"),
        ("GpuRepairTooLong", "open"),
        ("GpuGateAtItsLimit", None),
        ("GpuPatrolStopped", None),
        *(("GpuNodeNotLoaded", host) for host in ("sound", "open", 'o"d\\d\\né')),
    }


def test_every_query_of_the_dashboard_gives_data(ask):
    for variable in (each for each in DASHBOARD["templating"]["list"] if each["type"] == "query"):
        selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        assert ask(selector.replace("$instance", ".*"))[0]["metric"][label]
    queries = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]
    for host in (".*", "held"):
        assert [each for each in queries if not ask(each.replace("$instance", ".*").replace("$host", host))] == []


def test_the_examples_and_the_guide_name_the_series_that_there_are(reports):
    written = set(re.findall(r"^fleetcheck_fleet_(\w+)", (reports / "fleet.prom").read_text(), re.MULTILINE))
    assert set(re.findall(r"fleetcheck_fleet_(\w+)", RULES.read_text() + json.dumps(DASHBOARD))) == written
    guide = (CHECKOUT / "docs/alerts.md").read_text()
    assert [rule["alert"] for rule in ALERTS if f"`{rule['alert']}`" not in guide] == []
    reference = (CHECKOUT / "docs/metrics.md").read_text()
    assert [name for name in written if f"`fleetcheck_fleet_{name}`" not in reference] == []
