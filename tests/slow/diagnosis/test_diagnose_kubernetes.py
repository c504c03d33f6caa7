"""The playbook diagnose on the pods of a real kube-apiserver, and on a rank that has its own namespaces."""

import json
import os
import subprocess

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.input import BadInput
from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.units import unix_time
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._gate.job_lookup import find_pods
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._settings.job import Pods
from tests.support import kubernetes, nccl_job
from tests.support.running_job import RANK_COMMAND

START, END = "2026-03-01T09:30:00Z", "2026-03-01T11:00:00Z"
IN_A_POD = [
    "unshare",
    "--net",
    "--pid",
    "--mount-proc",
    "--kill-child",
    "sh",
    "-c",
    'ip link set lo up; exec "$@"',
    "sh",
]


@pytest.fixture(scope="module")
def cluster(need, tmp_path_factory):
    need(all(kubernetes.TOOLS.values()), "etcd, kube-apiserver, kubectl and openssl")
    with kubernetes.Kubernetes(tmp_path_factory.mktemp("kubernetes")) as running:
        yield running


def add_pod(cluster, job, node, phase, gpus=1, ended=None):
    """Create a pod as its kubelet would have reported it, and return its UID."""
    container = {"name": "job", "image": "job", "resources": {"limits": {"nvidia.com/gpu": gpus}}}
    metadata = {"name": f"{job}-{node}", "labels": {"job-name": job}}
    pod = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata,
        "spec": {"nodeName": node, "containers": [container]},
    }
    uid = cluster.kubectl(
        "create", "--validate=false", "-f", "-", "-o", "jsonpath={.metadata.uid}", given=json.dumps(pod)
    )
    status = {"phase": phase, "startTime": START}
    if ended:
        state = {"terminated": {"exitCode": 1, "finishedAt": ended}}
        status["containerStatuses"] = [
            {"name": "job", "image": "job", "imageID": "", "ready": False, "restartCount": 0, "state": state}
        ]
    cluster.kubectl("patch", "pod", metadata["name"], "--subresource=status", "-p", json.dumps({"status": status}))
    return uid


def test_a_rank_is_asked_inside_its_pod(cluster, fleet, need):
    need(os.geteuid() == 0, "root")
    uid = add_pod(cluster, "llama", "k8s-n1", "Running")
    add_pod(cluster, "llama", "launcher", "Running", gpus=0)
    node = fleet.add("n1", gpu_gate_node_name="k8s-n1")
    fleet.add("launcher", gpus=0)
    fleet.options["watch"] = {"duration": "2s"}
    job_file = fleet.root / "job.json"
    environment = os.environ | {"NCCL_RAS_ADDR": "localhost:28028"}
    ranks = [nccl_job.Rank("127.0.0.1", 1, 0), nccl_job.Rank("10.9.9.9", 1, 0)]
    reply = nccl_job.status_text(ranks, [[0, 1]], lambda _communicator, rank: 5 + rank)
    job_file.write_text(json.dumps({"version": nccl_job.WITH_JSON, "reply": reply}))
    with subprocess.Popen([*IN_A_POD, *RANK_COMMAND, job_file], env=environment, stdout=subprocess.PIPE) as pod:
        try:
            assert pod.stdout.readline() == b"1\n"
            pid = int(subprocess.check_output(["pgrep", "--parent", str(pod.pid)]))
            # Only the cgroup is made up: the test cannot put a process into a pod's.
            node.files[f"proc/{pid}/cgroup"] = (
                f"0::/kubepods.slice/kubepods-pod{uid.replace('-', '_')}.slice/cri.scope\n"
            )
            node.gpu.answer("GetComputeRunningProcesses", [{"pid": pid, "usedGpuMemory": 1 << 30}])
            node.write()
            for name in ("stat", "status", "environ", "net", "ns", "fd", "task"):
                (node.root / f"proc/{pid}/{name}").symlink_to(f"/proc/{pid}/{name}")
            ended = fleet.play("diagnose", gpu_job="default/job-name=llama", gpu_gate_kubectl=cluster.command)
        finally:
            pod.kill()
    assert "\nJob default/job-name=llama waits for rank 0, on n1 GPU 0, which is stuck" in ended.stdout, ended.stdout
    assert fleet.report()["job"]["suspects"][0]["pid"] == pid
    assert fleet.verdicts() == {"n1": "pass"}


def test_the_pods_of_a_job_that_has_ended(cluster):
    def run(commands):
        return [{"output": cluster.kubectl(*command), "error": None} for command in commands]

    add_pod(cluster, "old", "n1", "Succeeded", ended="2026-03-01T10:00:00Z")
    add_pod(cluster, "old", "n2", "Failed", ended=END)
    found = find_pods(run, Pods("default", "job-name in (old, older)"))
    assert found.nodes == ["n1", "n2"]
    assert found.period == {"start": unix_time(START), "end": unix_time(END), "state": "Failed"}
    with pytest.raises(BadInput, match="has no pod that matches"):
        find_pods(run, Pods("default", "job-name=none"))
