"""The public names as they are now, read from public surfaces only. Each reader gives a section of names.yml."""

import json
import os
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import yaml

from ansible_collections.fleetcheck.gpu.plugins.module_utils import memtest
from tests.released.reports import csv_rows, samples, unpacked
from tests.support import command, rdma
from tests.support.evidence import Archive, fit_tools
from tests.support.network import wire
from tests.support.probes import run_module

ROOT = Path(__file__).parents[2]
COLLECTION = "fleetcheck.gpu."
PROBES = ("health", "pcie", "uvm", "memtest", "stress")
ADDRESS = re.compile(r"[0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}\.\d")

# Stops each module where it hands its arguments to Ansible.
PRINT_ARGUMENT_SPECS = """
import json, runpy, sys
from ansible.module_utils.basic import AnsibleModule

specs = {}

def note(self, argument_spec, **keywords):
    specs[name] = {"options": argument_spec, "check_mode": keywords.get("supports_check_mode", False)}
    raise SystemExit

AnsibleModule.__init__ = note
for name in sys.argv[1:]:
    try:
        runpy.run_module("ansible_collections.fleetcheck.gpu.plugins.modules." + name, run_name="__main__")
    except SystemExit:
        pass
print(json.dumps(specs))
"""

OWN_TEMPLATE = """
{% set cause = causes | selectattr("check", "eq", "pcie.width") | first %}
{{ {
  "members_of_report": {
    "run": run == report.run, "summary": summary == report.summary, "gpu_summary": gpu_summary == report.gpu_summary,
    "fleet": fleet == report.fleet, "hosts": hosts == report.hosts
  },
  "cause": {
    "check": cause.check, "status": cause.status, "waived": cause.waived, "counts": cause.counts,
    "hosts": cause.hosts, "actions": cause.actions[0] == cause.findings[0][1].action,
    "findings": [cause.findings[0][0], cause.findings[0][1].check]
  },
  "filters": {"fold_hosts": ["node01", "node02", "node03", "node07"] | fold_hosts, "csv_cell": '=a"b' | csv_cell}
} | tojson }}
"""


def _python(fleet, *arguments):
    environment = os.environ | fleet.environment
    command = [sys.executable, *arguments]
    ended = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, env=environment)
    assert ended.returncode == 0, ended.stderr
    return json.loads(ended.stdout)


def _module_docs(fleet):
    paths = sorted((ROOT / "plugins/modules").glob("[a-z]*.py"))
    public = [COLLECTION + path.stem for path in paths if "short_description: Internal." not in path.read_text()]
    found = _python(fleet, "-m", "ansible", "doc", "--json", *public)
    return {name.removeprefix(COLLECTION): entry for name, entry in found.items()}


def _played(fleet, playbook, *arguments, **variables):
    ran = fleet.play(playbook, *arguments, **variables)
    assert ran.returncode == 0, ran.stdout
    return ran.stdout


def _options(options):
    """The same from a documentation's options and from an argument spec."""
    found = {}
    for name, option in options.items():
        found[name] = {"type": option.get("type", "str"), "default": option.get("default")}
        found[name] |= {"required": option.get("required", False)}
        found[name] |= {key: option[key] for key in ("elements", "choices") if key in option}
        if inner := option.get("suboptions") or option.get("options"):
            found[name]["options"] = _options(inner)
    return found


def keys_of(*values):
    """The keys at each depth, such as {"gpus[].ecc": ["corrected", ...]}."""
    found = defaultdict(set)

    def visit(value, path):
        if isinstance(value, list):
            for item in value:
                visit(item, f"{path}[]")
        elif isinstance(value, dict):
            for key, item in value.items():
                name = ADDRESS.sub("ADDRESS", key)
                found[path or "."].add(name)
                visit(item, f"{path}.{name}".lstrip("."))

    for value in values:
        visit(value, "")
    return {path: sorted(found[path]) for path in sorted(found)}


def _save(fleet, name, expression):
    """A task that keeps a value, to be read from <name>.json."""
    arguments = {"content": f"{{{{ {expression} | to_json }}}}", "dest": f"{fleet.root}/{name}.json"}
    return {"ansible.builtin.copy": arguments, "check_mode": False}


def _read(path):
    return yaml.load(path.read_text(), yaml.BaseLoader) if path.suffix == ".yml" else json.loads(path.read_text())


def _play(*tasks):
    return {"hosts": "all", "gather_facts": False, "tasks": list(tasks)}


def modules(fleet):
    documented = _module_docs(fleet)
    specs = _python(fleet, "-c", PRINT_ARGUMENT_SPECS, *documented)
    found = {}
    for name in documented:
        options = _options(specs[name]["options"])
        assert options == _options(documented[name]["doc"]["options"]), f"{name} does not take what it documents"
        found[name] = {"options": options, "returns": sorted(documented[name]["return"])}
        found[name] |= {"check_mode": True} if specs[name]["check_mode"] else {}
    return found


def playbooks(fleet):
    """A syntax check resolves the imports, also of the roles and of the one task file that the docs name."""
    names = sorted(path.stem for path in (ROOT / "playbooks").glob("[a-z]*.yml"))
    fleet.add("a")
    files = ["gpu_runtime/main", "gpu_validate/main", "gpu_gate/main", "gpu_gate/preflight"]
    imports = [dict(zip(("name", "tasks_from"), (COLLECTION + file).split("/"))) for file in files]
    plays = [{"ansible.builtin.import_playbook": COLLECTION + name} for name in names]
    _played(fleet, [*plays, _play(*({"ansible.builtin.import_role": each} for each in imports))], "--syntax-check")
    return {"names": names, "task_files": files}


def roles(_fleet):
    found = {}
    for role in sorted((ROOT / "roles").glob("[a-z]*")):
        defaults = yaml.safe_load((role / "defaults/main.yml").read_text())
        options = yaml.safe_load((role / "meta/argument_specs.yml").read_text())["argument_specs"]["main"]["options"]
        found[role.name] = {
            name: {"type": option["type"], "default": defaults.get(name)} for name, option in options.items()
        }
    return found


def playbook_variables(_fleet):
    """No role declares these. The readers that play use all but the wheelhouse's, which would download."""
    docs = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    pattern = (
        r"`(gpu_(?:hosts|fail_hosts|validate_batch_size|(?:report|facts|wheelhouse|history|evidence|patrol)_\w+))`"
    )
    wheelhouse = (ROOT / "playbooks/wheelhouse.yml").read_text()
    return sorted(name for name in set(re.findall(pattern, docs)) if "wheelhouse" not in name or name in wheelhouse)


def checks(_fleet):
    rows = re.findall(r"^\| `(\w+\.\w+)`( †)? \|", (ROOT / "docs/checks.md").read_text(), re.MULTILINE)
    return {name: "cannot be waived" if dagger else "can be waived" for name, dagger in rows}


def thresholds(_fleet):
    table = (ROOT / "docs/checks.md").read_text().partition("\n## Thresholds")[2]
    rows = re.findall(r"^\| `(\w+)` \| ([^|]+) \|", table, re.MULTILINE)
    return {name: yaml.safe_load(default) for name, default in rows}


def records(fleet):
    """The second and third GPU are there to fill what is null or empty on a sound one."""
    node = fleet.add("a", 3, "switches")
    sick = node.gpus[1]
    sick.stuck_at_zero, sick.corrupts_copies, sick.corrupts_managed = [(8, 3)], True, True
    sick.wrong_words_per_product = 1
    sick.answer("GetComputeRunningProcesses", [{"pid": 4242, "usedGpuMemory": 1 << 30}])
    sick.answer("GetGpuFabricInfoV", {"state": 3, "status": 0})
    node.gpus[2].answer("handle", code=15)
    no_driver = fleet.add("b")
    no_driver.nvml["nvmlInit"] = {"code": 18}
    node.log += f"[ 4000.0] NVRM: Xid (PCI:{sick.address[:-2]}): 63, pid=1, name=x, remap\n"
    node.log += "[ 4001.0] nvidia-nvswitch1: SXid (PCI:0000:c2:00.0): 20034, Fatal, Link 3 went down\n"
    more = {"memtest": {"size": "1G", "tests": "solid", "inject": [{"offset": 4096, "bit": 2}]}}
    results = [run_module(probe, node, allow_busy=True, **more.get(probe, {})) for probe in ("facts", *PROBES)]
    results.append(run_module("health", no_driver))
    assert all(result["status"] and result["msg"] for result in results[1:])
    facts = defaultdict(list)
    for result in results:
        for name, fact in result["ansible_facts"].items():
            facts[name].append(fact)
    return {name: keys_of(*each) for name, each in facts.items()}


def host_and_link_records(fleet):
    node = fleet.add("a", 2, "switches")
    rdma.fit_nics(node)
    node.gpus[1].wrong_sms = [{"sm": 7, "units": ["integer"]}]
    more = {"host": {"site_checks": [{"name": "scratch", "command": "false"}]}}
    probes = ("host", "network", "compute", "p2p", "nccl")
    results = {probe: run_module(probe, node, **more.get(probe, {})) for probe in probes}
    return {f"gpu_{probe}": keys_of(result["ansible_facts"][f"gpu_{probe}"]) for probe, result in results.items()}


def internode_record(fleet):
    wire(fleet, ["a", "b", "c"], rails=1)
    plays = [{"ansible.builtin.import_playbook": f"{COLLECTION}validate"}]
    _played(fleet, [*plays, _play(_save(fleet, "kept", "ansible_facts.gpu_internode")) | {"hosts": "a"}])
    return keys_of(_read(fleet.root / "kept.json"))


def opencl_devices(fleet):
    node = fleet.add("a", 0)
    node.real_libraries = True
    return keys_of(*run_module("memtest", node, size=2)["ansible_facts"]["gpu_memtest"]["node"]["opencl_devices"])


def levels(fleet):
    """In check mode a probe gives its parameters and loads nothing."""
    fleet.options = {}
    del fleet.vars["gpu_validate_level"]
    fleet.add("unset")
    for level in ("passive", "quick", "standard", "soak"):
        fleet.add(level, gpu_validate_level=level)
    _played(fleet, "validate", "--check")
    (report,) = fleet.latest.parent.glob("2*/report.json")
    found = {}
    for name, host in _read(report)["hosts"].items():
        found[name] = {probe: record["parameters"] for probe, record in host["probes"].items()}
        for parameters in found[name].values():
            parameters.pop("seed", None)
    return found


def onboarding(fleet):
    fleet.add("good")
    fleet.add("bad", layout="direct").gpu.trained_at(5, 8)
    fleet.add("other")
    waiver = {"check": "pcie.width", "reason": "By design", "gpu": 0, "expires": "2999-12-31"}
    fleet.host_vars["bad"]["gpu_validate_waivers_own"] = [waiver]
    fleet.environment["ANSIBLE_SHOW_CUSTOM_STATS"] = "1"
    kept = "{'facts': ansible_facts, 'validate': gpu_validate_result, 'gate': gpu_gate_result, 'groups': groups}"
    plays = [{"ansible.builtin.import_playbook": f"{COLLECTION}onboard"}, _play(_save(fleet, "kept", kept))]
    plays[1]["hosts"] = "bad"
    variables = {"gpu_hosts": "good,bad", "gpu_fail_hosts": False, "gpu_validate_batch_size": 2}
    output = _played(fleet, plays, **variables, gpu_report_dir="runs", gpu_report_label="Rack 12")

    kept, folder = _read(fleet.root / "kept.json"), fleet.root / "runs/latest"
    report, inventory = _read(folder / "report.json"), _read(folder / "inventory.yml")
    stats = json.loads(re.search(r"^\tRUN: (.*)", output, re.MULTILINE)[1])
    assert sorted(report["hosts"]) == ["bad", "good"]
    # The results have more keys, which pass between the roles' own tasks. Only these are promised.
    validate = {key: kept["validate"][key] for key in ("status", "msg", "findings", "tested")}
    gate = {key: kept["gate"][key] for key in ("admitted", "status", "reason", "node", "changes")}
    return {
        "facts": sorted(name for name in kept["facts"] if name.startswith("gpu_")),
        "gpu_verdict": sorted(kept["facts"]["gpu_verdict"]),
        "gpu_validate_result": keys_of(validate),
        "gpu_gate_result": gate | {"reason": "pcie.bandwidth" in gate["reason"]},
        "groups": {name: hosts for name, hosts in kept["groups"].items() if name.startswith("gpu_")},
        "stats": {name: sorted(value) for name, value in stats.items()},
        "files": sorted(path.name for path in folder.iterdir()),
        "label": report["run"]["label"],
        "run": sorted(report["run"]),
        "inventory.yml": _inventory_names(inventory),
    }


def _inventory_names(inventory):
    return sorted(
        {key for keys in keys_of(inventory).values() for key in keys if re.match("gpu_(saved|model|verdict)_", key)}
    )


def callbacks(fleet):
    """Turned on by its name, in a play of one's own."""
    task = {f"{COLLECTION}gpu_health": fleet.add("a").options}
    fleet.environment["ANSIBLE_CALLBACKS_ENABLED"] = f"{COLLECTION}report"
    _played(fleet, [_play(task)])
    return {"report": {"verdicts": fleet.verdicts()}}


def setup(fleet):
    """In check mode, so that nothing is installed."""
    fleet.add("a")
    plays = [
        {"ansible.builtin.import_playbook": f"{COLLECTION}setup"},
        _play(_save(fleet, "kept", "gpu_runtime_result")),
    ]
    _played(fleet, plays, "--check", gpu_runtime_cuda="13", gpu_runtime_path="~/fleetcheck-gpu-never-built")
    runtime = _read(fleet.root / "kept.json")["runtime"]
    return {"gpu_runtime_result.runtime": [key for key in ("python", "path", "cuda", "packages") if key in runtime]}


def facts_inventory(fleet):
    fleet.add("a")
    play = {"ansible.builtin.import_playbook": f"{COLLECTION}facts"}
    _played(fleet, [play, play | {"vars": {"gpu_facts_inventory": "own.yml"}}])
    return {name: _inventory_names(_read(fleet.root / name)) for name in ("gpu-reports/inventory.yml", "own.yml")}


def _series(folder):
    labels = defaultdict(set)
    for series in samples(folder):
        labels[series.partition("{")[0]].update(re.findall(r'[{,](\w+)="', series))
    return {name: sorted(each) for name, each in labels.items()}


def report_files(fleet):
    (fleet.root / "own.json.j2").write_text(OWN_TEMPLATE)
    _played(fleet, "report", gpu_report_from=unpacked("format-1", fleet.root), gpu_report_templates="own.json.j2")
    return {
        "files": sorted(path.name for path in fleet.latest.iterdir()),
        "csv_columns": csv_rows(fleet.latest)[0],
        "prometheus": _series(fleet.latest),
        "own_template": _read(fleet.latest / "own.json"),
    }


def report_tables(fleet):
    """Of runs that have every kind of part."""
    runs = [unpacked(f"1.2.0/{name}", fleet.root) for name in ("delivery", "internode")]
    _played(fleet, "report", gpu_report_from=runs)
    tables = sorted(path.name for path in fleet.latest.glob("*.csv"))
    return {
        **{name: {"csv_columns": csv_rows(fleet.latest, name)[0]} for name in tables},
        "prometheus": _series(fleet.latest),
        "tickets": sorted(path.name for path in (fleet.latest / "tickets").iterdir()),
    }


def gate_file(fleet):
    """With no scheduler a patrol loads nothing, and still decides."""
    fleet.add("a")
    found = {}
    for playbook in ("onboard", "patrol"):
        _played(fleet, playbook, gpu_patrol_every="1s", gpu_patrol_max_nodes=1)
        gate = _read(fleet.latest / "gate.json")
        assert gate["hosts"]["a"] == fleet.report()["hosts"]["a"]["gate"]
        found[playbook] = {"keys": sorted(gate), "schema": gate["schema"], "host": sorted(gate["hosts"]["a"])}
    return found


def history(fleet):
    node = fleet.add("a", gpu_validate_probes="health")
    _played(fleet, "validate")
    found = {"files": sorted(path.name for path in fleet.latest.parent.glob("[a-z]*"))}
    fleet.vars["gpu_history"] = "own.sqlite"
    _played(fleet, "validate", gpu_report_keep=1)
    told = _played(fleet, "history", gpu_history_of=node.gpu.uuid, gpu_history_rebuild=True)
    _played(fleet, "report", gpu_report_from="history", gpu_report_dir="gpu-reports", gpu_hosts="a")
    return found | {
        "gpu_history": (fleet.root / "own.sqlite").exists(),
        "gpu_history_of": node.gpu.address in told,
        "gpu_history_rebuild": any(fleet.root.glob("own.sqlite.before-*")),
        "gpu_report_from": fleet.verdicts(),
    }


def evidence(fleet):
    node = fleet.add("a", gpu_validate_probes="health", gpu_validate_expected_gpu_count=2)
    fit_tools(node)
    _played(fleet, "validate", gpu_fail_hosts=False)
    settings = {"bug_report": False, "timeout": "2m", "max_size": "2MiB", "replace": True}
    _played(fleet, "evidence", **{f"gpu_evidence_{name}": value for name, value in settings.items()})
    archive = Archive(fleet.latest, "a")
    return {"files": archive.states, "manifest.json": keys_of(archive.manifest)}


def node_command(fleet):
    node = fleet.add("a")
    usage = command.check(node, "--help").stdout
    passed = command.check(node, "--json", "--save", fleet.root / "saved", "--prometheus", fleet.root / "metrics.prom")
    failed = command.check(node, "--line", "--set", "expected_gpu_count=2")
    wrong_use = command.check(node, "--level", "none")
    probes = {level: list(command.verdict(node, "--level", level)["probes"]) for level in ("passive", "prolog")}
    node.missing.append("pynvml")
    ends = {"pass": passed, "fail": failed, "error": command.check(node), "wrong use": wrong_use}
    return {
        "options": sorted(set(re.findall(r"--[a-z][a-z-]+", usage))),
        "exit_codes": {name: ended.returncode for name, ended in ends.items()},
        "levels": probes,
        "--json": sorted(json.loads(passed.stdout)),
        "--line": failed.stdout.partition(": ")[0],
        "--save": [path.name for path in (fleet.root / "saved").glob("2*/*")],
        "--prometheus": _series(fleet.root),
    }


def python_api(fleet):
    record = memtest.run(size="1G", tests="solid", gpus=[0], **fleet.add("a").write().options)
    try:
        refused = memtest.run(size="lots")
    except memtest.BadInput as error:
        refused = error
    return {
        "names": sorted(name for name in memtest.__all__ if callable(getattr(memtest, name))),
        "run": {
            "status": record["status"],
            "keys": sorted(record),
            "raises_value_error": isinstance(refused, ValueError),
        },
        "tests": list(memtest.tests()),
        "suites": memtest.suites(),
    }


READERS = {
    reader.__name__: reader
    for reader in (
        *(modules, playbooks, roles, playbook_variables, checks, thresholds, levels, records, opencl_devices),
        *(onboarding, callbacks, setup, facts_inventory, report_files, python_api),
        *(host_and_link_records, internode_record, report_tables, gate_file, history, evidence, node_command),
    )
}
