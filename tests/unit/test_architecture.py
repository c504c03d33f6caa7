"""The shape that docs/architecture.md describes."""

import ast
import re
import subprocess
import sys

import pytest
import yaml
from ansible.plugins.action import ActionBase
from ansible.plugins.callback import CallbackBase

from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.catalog import PROBES
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._rounds.catalog import PLANNERS
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._rounds.protocol import STAGES
from tests.support.paths import CHECKOUT

PLUGINS = CHECKOUT / "plugins"
# A folder may import only those before it.
ON_THE_NODE = ["_core", "_hardware", "_worker", "_runtime", "_rules"]
ON_THE_NODE += ["_patterns", "_vote", "_replay", "_loads", "_collectives", "_probes", "_runner"]
ON_THE_CONTROLLER = [
    "_settings",
    "_runs",
    "_state",
    "_diagnosis",
    "_judge",
    "_store",
    "_rounds",
    "_gate",
    "_report",
    "_repair",
    "_alerts",
    "_fanout",
    "_command",
    "_play",
]
ORDER = [f"module_utils.{name}" for name in ON_THE_NODE] + [f"plugin_utils.{name}" for name in ON_THE_CONTROLLER]
PLANS_THE_ROUNDS = "plugin_utils._rounds"  # A probe that spans nodes has a second folder here, for its planner.
CATALOGS = ("module_utils._probes.catalog", f"{PLANS_THE_ROUNDS}.catalog")
DIAGNOSES = "plugin_utils._diagnosis"  # It is the controller's side of the probes that look at a job.
MIGRATES_RECORDS = "plugin_utils._runs.migrate_records"  # It knows what each probe once left out.
DRIVER_LIBRARIES = ("pynvml", "cupy", "cupti", "pyopencl", "ctypes")
VENDOR_FOLDERS = ("module_utils._hardware.cuda.", "module_utils._hardware.nvml.")
SOURCES = {
    ".".join(path.relative_to(PLUGINS).with_suffix("").parts): path.read_text() for path in PLUGINS.rglob("*.py")
}


def imports(name, source):
    """Whole dotted names. Ours start below plugins/."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            modules = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = [*(name.split(".")[: -node.level] if node.level else []), *filter(None, [node.module])]
            modules = [".".join([*base, alias.name]) for alias in node.names]
        else:
            continue
        yield from (module.removeprefix("ansible_collections.fleetcheck.gpu.plugins.") for module in modules)


def rank(name):
    """Modules, actions and the public entry points come after every folder."""
    folder = ".".join(name.split(".")[:2])
    return ORDER.index(folder) if folder in ORDER else len(ORDER)


def probe_of(name):
    """Return the probe in whose folder this name is, on the node or on the controller."""
    parts = name.split(".")
    is_in_a_folder = ".".join(parts[:2]) in ("module_utils._probes", PLANS_THE_ROUNDS) and len(parts) > 3
    return parts[2] if is_in_a_folder and parts[2] in PROBES else None


def violations(name, source):
    for target in imports(name, source):
        on_the_node = name.startswith(("module_utils", "modules"))
        if target.startswith(("module_utils", "plugin_utils", "modules", "action", "callback")):
            if rank(target) > rank(name) or (on_the_node and not target.startswith("module_utils")):
                yield f"{name} imports {target}, against the direction"
            is_public = on_the_node and rank(name) == len(ORDER)
            reads_a_job = name.startswith(DIAGNOSES) and probe_of(target) and PROBES[probe_of(target)].for_a_job
            may_name_a_probe = is_public or reads_a_job or name in (*CATALOGS, MIGRATES_RECORDS)
            if probe_of(target) not in (None, probe_of(name)) and not may_name_a_probe:
                yield f"{name} imports {target}, which belongs to a probe"
        elif name.startswith("module_utils") and target.startswith("ansible"):
            yield f"{name} imports Ansible"


def test_imports_point_one_way():
    assert [found for name, source in SOURCES.items() for found in violations(name, source)] == []


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("module_utils._core.record", "from .._worker.pool import run_workers"),
        ("module_utils._hardware.cuda.device", "def late():\n    from ... import _runtime"),
        ("module_utils._probes.uvm.rules", "from ..pcie import link"),
        ("module_utils._runner.runner", "from ansible.module_utils.basic import AnsibleModule"),
        ("module_utils._runner.runner", "from .._probes.memtest.probe import MEMTEST"),
        ("modules.gpu_facts", "from ..plugin_utils._runs import run"),
        ("plugin_utils._runs.run", "import ansible_collections.fleetcheck.gpu.plugins.plugin_utils._report.files"),
        ("plugin_utils._report.files", "from ...module_utils._probes.pcie.link import copy_floors"),
        ("plugin_utils._play.steps.rounds", "from ..._rounds.internode.planner import InternodePlanner"),
        ("plugin_utils._rounds.protocol", "from ...module_utils._probes.internode.probe import INTERNODE"),
    ],
)
def test_an_import_against_the_design_is_found(name, line):
    assert len(list(violations(name, line))) == 1


def test_each_probe_that_spans_nodes_has_a_planner():
    assert set(PLANNERS) == {name for name, probe in PROBES.items() if probe.spans_nodes}


def test_the_role_runs_every_stage_of_the_rounds():
    tasks = yaml.safe_load((CHECKOUT / "roles/gpu_validate/tasks/rounds.yml").read_text())
    assert [task.get("ansible.builtin.import_tasks") for task in tasks].count("stage.yml") == STAGES


def test_only_one_file_calls_nccl():
    calls = re.compile(r"cuda(\.| import .*\b)nccl\b|NcclCommunicator|\.(allReduce|allGather|reduceScatter)\(")
    assert {name for name, source in SOURCES.items() if calls.search(source)} == {"module_utils._hardware.nccl.library"}


def reachable(name, seen):
    """The files of ours that importing this one brings in, and all that they import."""
    for target in imports(name, SOURCES[name]):
        file = next((each for each in (target, target.rpartition(".")[0]) if each in SOURCES), None)
        if (file or target) not in seen:
            seen.add(file or target)
            if file:
                reachable(file, seen)
    return seen


@pytest.mark.parametrize("name", [name for name in SOURCES if name.endswith("rules") or "._rules." in name])
def test_rules_import_no_driver_library(name):
    assert [target for target in reachable(name, set()) if target.startswith(DRIVER_LIBRARIES)] == []


def vendor_calls(name, source):
    """Yield what a file knows of NVIDIA's libraries: their imports, our wrappers of them, and their calls by name."""
    for target in imports(name, source):
        if target.startswith(("pynvml", "cupy", "cupti", "cuda.", *VENDOR_FOLDERS)):
            yield target
    yield from re.findall(r"\.(?:nvml[A-Z]|cuda[A-Z]|cublasLt)\w+|\.(?:cupy|runtime)\.\w+\(", source)


def test_only_the_drivers_folders_name_nvml_and_cuda():
    allowed = (*VENDOR_FOLDERS, "module_utils._hardware.drivers", "module_utils._hardware.nccl.library")
    others = {name: source for name, source in SOURCES.items() if not name.startswith(allowed)}
    assert {name: found for name, source in others.items() if (found := list(vendor_calls(name, source)))} == {}


@pytest.mark.parametrize(
    "line",
    ["from ..._hardware.cuda.device import Cuda", "import pynvml", "compute.runtime.malloc(8)", "library.nvmlInit()"],
)
def test_a_vendors_call_in_a_probe_is_found(line):
    assert len(list(vendor_calls("module_utils._probes.uvm.worker", line))) == 1


ANSIBLE_ADAPTER = PLUGINS / "plugin_utils/_play/ansible_adapter.py"
# Python's own names that only look private: a NamedTuple's methods, and os._exit.
NOT_PRIVATE = {"_replace", "_asdict", "_fields", "_make", "_exit"}


def is_private(name):
    return name.startswith("_") and not name.startswith("__") and name not in NOT_PRIVATE


def private_uses(source):
    """Yield the private modules of Ansible that a file imports, and the private attributes that are not its own."""
    tree = ast.parse(source)
    for target in imports("file", source):
        if target.startswith("ansible.") and any(map(is_private, target.split("."))):
            yield target
    members = set()
    for body in (node.body for node in ast.walk(tree) if isinstance(node, ast.ClassDef)):
        members |= {statement.name for statement in body if isinstance(statement, ast.FunctionDef)}
        for statement in body:
            if isinstance(statement, (ast.Assign, ast.AnnAssign)):
                members |= {node.id for node in ast.walk(statement) if isinstance(node, ast.Name)}
    yield from filter(is_private, members & {*dir(ActionBase), *dir(CallbackBase)})  # overrides, such as _VALID_ARGS
    attributes = [node for node in ast.walk(tree) if isinstance(node, ast.Attribute) and is_private(node.attr)]
    members |= {
        node.attr for node in attributes if isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self"
    }
    yield from (node.attr for node in attributes if node.attr not in members)
    yield from re.findall(r"""\b[gs]etattr\([^,]+, f?["'](_[^_"'][^"']*)""", source)


def test_only_the_adapter_uses_ansibles_private_names():
    folders = [
        PLUGINS / "plugin_utils/_play",
        PLUGINS / "action",
        PLUGINS.parent / "playbooks",
        PLUGINS.parent / "scripts",
    ]
    files = {path for folder in folders for path in folder.rglob("*.py")}
    files |= {path for path in PLUGINS.rglob("*.py") if re.search(r"(from|import) ansible\b", path.read_text())}
    assert {path for path in files if any(private_uses(path.read_text()))} == {ANSIBLE_ADAPTER}


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("from ansible._internal import templating", "ansible._internal.templating"),
        ("class A(Action):\n    def host(self):\n        return self._task", "_task"),
        ("class A(Action):\n    _VALID_ARGS = frozenset()", "_VALID_ARGS"),
        ("manager._extra_vars = {}", "_extra_vars"),
        ('getattr(task, "_role_name", None)', "_role_name"),
    ],
)
def test_a_private_name_of_ansible_is_found(source, name):
    assert list(private_uses(source)) == [name]


IMPORTS_THE_PLUGINS = """
import sys
from {0}.action import gpu_controller_step, gpu_health, gpu_node_step
from {0}.callback import report
print([hook for hook in (*sys.meta_path, *sys.path_hooks) if "fleetcheck" in hook.__module__])
"""


def test_the_plugins_put_no_import_hook_into_ansibles_process():
    script = IMPORTS_THE_PLUGINS.format("ansible_collections.fleetcheck.gpu.plugins")
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"


STARTS_PROCESSES = {
    "module_utils._core.commands",  # the helper that all other code uses to run a program
    "module_utils._worker.worker",  # our own workers, which take tasks and answer over pipes
    "module_utils._runner.job.launch",  # the detached job, which must outlive its parent
    "plugin_utils._command.checking",  # forks the process that probes
    "plugin_utils._alerts.addresses",  # senders that get a secret on stdin, and are heard as each one ends
    "plugin_utils._fanout.dispatcher",  # ClusterShell's waves, whose output is read as it comes
    "plugin_utils._play.stopping",  # the playbooks that wind a stopped run up, with their own handling of Ctrl-C
}


def test_programs_are_run_through_one_helper():
    starts = re.compile(
        r"^\s*(import|from) subprocess\b|\bos\.(fork|system|popen|exec|spawn|posix_spawn)", re.MULTILINE
    )
    assert {name for name, source in SOURCES.items() if starts.search(source)} == STARTS_PROCESSES


def test_the_probe_modules_document_their_common_results_alike():
    """The oldest ansible-core has no documentation fragments for RETURN, so each module has a copy."""
    copies = []
    for probe in PROBES.values():
        if probe.module:
            returned = yaml.safe_load(SOURCES[f"modules.{probe.module}"].partition('RETURN = r"""')[2].split('"""')[0])
            del returned["ansible_facts"]["contains"]
            copies.append(returned)
    assert copies[1:] == copies[:-1]


def test_the_folders_are_the_known_ones_and_the_only_loose_file_is_public():
    def names(folder):
        return {path.stem for path in (PLUGINS / folder).iterdir()} - {"__pycache__"}

    assert names("module_utils") == {*ON_THE_NODE, "memtest"}
    assert names("plugin_utils") == set(ON_THE_CONTROLLER)


def test_no_file_has_the_name_of_a_folder_that_a_release_had():
    """`git pull` leaves a deleted folder behind if it holds bytecode, and Ansible then imports that empty folder."""
    released = (CHECKOUT / "tests/released/folders.txt").read_text().split()
    assert [folder for folder in released if (CHECKOUT / f"{folder}.py").exists()] == []


def test_only_a_probes_folder_holds_its_name():
    # Every row has a key called host, nccl is also a library that the runtime installs, and compute a kind of process.
    names = [*(f"gpu_{name}" for name in PROBES), *(set(PROBES) - {"host", "nccl", "compute"})]
    quoted = re.compile(rf"""["']({"|".join(names)})["']""")
    shared = {name: source for name, source in SOURCES.items() if rank(name) < len(ORDER) and not probe_of(name)}
    del shared["module_utils._core.approved"]  # There, pcie is a word in a GPU's name.
    del shared["module_utils._hardware.routes"]  # There it is a medium.
    del shared["module_utils._rules.pcie_errors"]  # There, a replay is a packet that was sent again.
    del shared[MIGRATES_RECORDS]
    assert {name: found for name, source in shared.items() if (found := quoted.findall(source))} == {}


def lines_that_name_a_release(text):
    """In words, or in a name such as _SinceRelease12. A dotted number with more parts is an address."""
    release = re.compile(r"(?<![\w.])1\.\d\.\d(?!\.?\d)|release_?\d|release 1\.\d", re.IGNORECASE)
    return [line.strip() for line in text.splitlines() if release.search(line) and "version_added" not in line]


def test_only_migrations_know_a_releases_number():
    files = [path for path in PLUGINS.rglob("*") if path.is_file() and "__pycache__" not in path.parts]
    others = [path for path in files if not path.stem.startswith("migrat")]
    others.remove(PLUGINS / "module_utils/_core/release.py")
    assert {str(path): found for path in others if (found := lines_that_name_a_release(path.read_text()))} == {}


@pytest.mark.parametrize("line", ["# Since 1.2.0.", "class _SinceRelease12:", "_OF_RELEASE_110 = 1", "release 1.1's"])
def test_a_releases_number_is_found(line):
    assert lines_that_name_a_release(f'version_added: 1.1.0\naddress = "10.1.2.3"\n{line}') == [line]


def test_two_modules_are_internal_and_the_others_form_the_action_group():
    modules = {name.partition(".")[2]: source for name, source in SOURCES.items() if name.startswith("modules.")}
    internal = {name for name, source in modules.items() if "short_description: Internal." in source}
    assert internal == {"gpu_controller_step", "gpu_node_step"}
    assert (
        set(yaml.safe_load((CHECKOUT / "meta/runtime.yml").read_text())["action_groups"]["all"])
        == set(modules) - internal
    )
    assert {probe.module for probe in PROBES.values() if not (probe.spans_nodes or probe.for_a_job)} <= set(modules)


MISSPELT = """
from {0}.module_utils._core.record import Record
from {0}.module_utils._probes.pcie.record import PcieGpu, PcieMeasurements
from {0}.module_utils._worker.child import Channel


def use(record: Record, gpu: PcieGpu, channel: Channel[PcieMeasurements]) -> None:
    print(record["findings"][0]["subject"]["kind"], gpu["h2d_gbs"])
    channel.report({{"h2d_gbs": 1.0}})
    print(record["fidnings"])
    print(record["findings"][0]["subjcet"])
    print(gpu["h2d_gps"])
    channel.report({{"d2h_gps": 1.0}})
"""


def test_mypy_refuses_a_misspelt_key_of_a_record(tmp_path):
    (tmp_path / "rule.py").write_text(MISSPELT.format("ansible_collections.fleetcheck.gpu.plugins"))
    command = [
        sys.executable,
        "-m",
        "mypy",
        f"--cache-dir={tmp_path}/cache",
        "--follow-imports=silent",
        str(tmp_path / "rule.py"),
    ]
    ended = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True)
    assert re.findall(r'error: .*?key "(\w+)"', ended.stdout) == ["fidnings", "subjcet", "h2d_gps", "d2h_gps"], ended
    assert ended.returncode == 1
