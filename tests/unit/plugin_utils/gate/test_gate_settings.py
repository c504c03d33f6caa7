"""Reading the gate's variables, and refusing bad values."""

import pytest
import yaml

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.input import BadInput
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._gate.settings import DEFAULTS, PREFIX, hosts_by_cluster
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._gate.turns import Candidate, initial_turn
from tests.support.gate import settings
from tests.support.paths import CHECKOUT

ROLE = CHECKOUT / "roles/gpu_gate"
SLURM = {"gpu_gate_scheduler": "slurm"}


def test_the_role_declares_the_settings_and_defaults_that_are_read():
    defaults = yaml.safe_load((ROLE / "defaults/main.yml").read_text())
    options = yaml.safe_load((ROLE / "meta/argument_specs.yml").read_text())["argument_specs"]["main"]["options"]
    assert defaults == {name: option["default"] for name, option in options.items()}
    assert defaults == {PREFIX + key: "" if value is None else value for key, value in DEFAULTS.items()}


def test_settings_are_read_as_people_type_them():
    read = settings(
        gpu_gate_scheduler=" Kubernetes",
        gpu_gate_require_probes="PCIe, gpu_stress",
        gpu_gate_admit_warn="No",
        gpu_gate_kubectl="k3s kubectl --context 'my site'",
        gpu_gate_environment="KUBECONFIG=/etc/kube.yml",
        gpu_gate_timeout="5m",
        gpu_gate_node_name=17,
    )
    assert (read.require_probes, read.admit_warn, read.node) == (["pcie", "stress"], False, "17")
    assert (read.cluster.scheduler, read.cluster.host) == ("kubernetes", "localhost")
    assert read.cluster.invocation([]) == {
        "command": ["k3s", "kubectl", "--context", "my site"],
        "environment": {"KUBECONFIG": "/etc/kube.yml"},
        "timeout_s": 300,
    }


@pytest.mark.parametrize("nothing", [[], "[]", "none"])
def test_no_probe_need_be_required(nothing):
    assert settings(gpu_gate_require_probes=nothing).require_probes == []


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"gpu_gate_scheduler": "pbs"}, "The choices are: none, slurm, kubernetes"),
        ({"gpu_gate_schedular": "slurm"}, "Did you mean gpu_gate_scheduler"),
        ({"GPU_GATE_SCHEDULER": "slurm"}, "Did you mean gpu_gate_scheduler"),
        ({"gpu_gate_require_probes": "memtset"}, "gpu_gate_require_probes.*Did you mean memtest"),
        ({"gpu_gate_admit_warn": "maybe"}, "true or false"),
        ({"gpu_gate_new_node_reason": "*new*"}, "not a regular expression"),
        ({"gpu_gate_new_node_reason": ["new", "spare"]}, "not a regular expression"),
        ({"gpu_gate_taint": "held=true:NoSchedule"}, "the key alone"),
        (SLURM | {"gpu_gate_host": ["a", "b"]}, "one name"),
        (SLURM | {"gpu_gate_node_name": "n1 n2"}, "one name"),
        (SLURM | {"gpu_gate_scontrol": "sudo 'scontrol"}, "must be a command"),
        (SLURM | {"gpu_gate_timeout": "soon"}, "write a duration"),
    ],
)
def test_bad_settings_are_refused_with_the_cause(variables, cause):
    with pytest.raises(BadInput, match=cause):
        settings(**variables)


def test_a_required_probe_that_will_not_run_draws_a_warning():
    warnings = []
    settings(warn=warnings.append, gpu_validate_level="quick", gpu_gate_require_probes="pcie,stress")
    assert warnings == ["gpu_gate_require_probes has stress, which this validation leaves out. Nodes will be held."]


def batches_of(*hosts):
    clusters = hosts_by_cluster(Candidate(host, initial_turn("onboard")) for host in hosts)
    return [[each.settings.host for each in batch] for batch in clusters.values()]


def test_each_cluster_gets_a_batch_and_may_reuse_the_others_names():
    other = settings("c", **SLURM, gpu_gate_host="head2", gpu_gate_node_name="a")
    batches = batches_of(settings("a", **SLURM), other, settings("b", **SLURM), settings("d"))
    assert batches == [["a", "b"], ["c"]]


def test_two_hosts_cannot_be_one_node():
    with pytest.raises(BadInput, match="a and b have the same gpu_gate_node_name"):
        batches_of(settings("a", **SLURM), settings("b", **SLURM, gpu_gate_node_name="a", gpu_gate_timeout=5))
