"""tests/slow/command/test_slurmd_job_gpus.py compares the orders that Debian's Slurm can give with a real slurmd's."""

import pytest

from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._command import job_gpus
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._command.job_gpus import JobGpusUnknown, job_gpu_addresses
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._settings.hostlists import expand_hostlist
from tests.support.amd import AmdNode

FIRST, SECOND, THIRD = "0000:3b:00.0", "0000:4b:00.0", "0000:5b:00.0"
MINORS = {FIRST: 2, SECOND: 0, THIRD: 1}  # not in the bus's order, as on many HGX boards
ALL = "Name=gpu File=/dev/nvidia[0-2]"
TWO_TYPES = "Name=gpu Type=a File=/dev/nvidia0\nName=gpu Type=b File=/dev/nvidia1\nName=gpu Type=a File=/dev/nvidia2"


class Prolog:
    def __init__(self, node):
        self.node, self.scontrol = node, node.root / "scontrol"
        for address in MINORS:
            self.describe(address, "NVIDIA H100")

    def describe(self, address, model):
        text = f"Model: \t\t {model}\nGPU UUID: \t GPU-{MINORS[address]}\nDevice Minor: \t {MINORS[address]}\n"
        self.node.files[f"proc/driver/nvidia/gpus/{address}/information"] = text

    def configure(self, gres_conf, gres=None, folder="etc/slurm"):
        if gres_conf is not None:
            self.node.files[f"{folder}/gres.conf"] = gres_conf
        if gres is not None:
            self.node.files[f"{folder}/slurm.conf"] = f"NodeName=cpu[01-09]\nNodeName=gpu[01-09] Gres={gres}"
        self.node.write()
        return self

    def scontrol_says(self, text, code=0):
        answer = f"[ \"$*\" = '--details show job 7' ] || exit 9\ncat <<'END'\n{text}\nEND\nexit {code}\n"
        self.scontrol.write_text(f"#!/bin/sh\ntouch {self.scontrol}.asked\n{answer}")
        self.scontrol.chmod(0o755)

    def gpus(self, numbers="0", **environment):
        given = {"SLURM_JOB_ID": "7", "SLURMD_NODENAME": "gpu07", "SLURM_JOB_GPUS": numbers, **environment}
        return job_gpu_addresses(str(self.node.root), given, [str(self.scontrol)])

    def minors(self, count):
        """Return the address of the GPU that each of Slurm's numbers stands for."""
        return [MINORS[address] for number in range(count) for address in self.gpus(str(number))]


@pytest.fixture
def prolog(make_node, monkeypatch):
    monkeypatch.setattr(job_gpus, "slurmd_has_nvml", lambda _folders: None)  # These tests may run in a Slurm job.
    return Prolog(make_node(3))


@pytest.mark.parametrize(
    ("gres_conf", "gres", "minors"),
    [
        (ALL, None, [0, 1, 2]),
        (f"# AutoDetect=nvml\n{ALL}", "gpu:3", [0, 1, 2]),
        (f"{ALL} AutoDetect=nvml", "gpu:3", [0, 1, 2]),
        (f"{ALL} Links=-1,0,0", "gpu:3", [0, 1, 2]),
        ("Name=gpu File=/dev/nvidia2\nName=nic File=/dev/nvidia1\nName=gpu File=/dev/nvidia0", None, [2, 0]),
        ('name = GPU \\ # why\n  files="/dev/nvidia[2,0-1]"', None, [2, 0, 1]),
        (f"NodeName=gpu[7,70] {ALL}\nNodeName=x,gpu[01,06-08] Name=gpu File=/dev/nvidia[1-2]", None, [1, 2]),
        ("NodeName=gpu07 Name=gpu File=/dev/nvidia0\nName=gpu File=/dev/nvidia1", "gpu:2", [1, 0]),
        ("Name=gpu MultipleFiles=/dev/dri/card0,/dev/nvidia1\nName=gpu File=/dev/nvidia0", "gpu:2", [1, 0]),
        (TWO_TYPES, "gpu:3", [0, 1, 2]),
        (TWO_TYPES, "gpu:B:1,nic:no_consume:4K,gpu:a:2", [1, 0, 2]),
        (TWO_TYPES, "gpu:a,gpu:b", [0, 1]),
        ("AutoDetect=nvml", None, [2, 0, 1]),
        ("AutoDetect=nvml", "gpu:h100:3", [2, 0, 1]),
        ("AutoDetect=nvml", "gpu:2", [0, 1]),
        ("AutoDetect=NVML\nName=gpu File=/dev/nvidia[1-2]", "gpu:2", [2, 1]),
        ("AutoDetect=nvml\nName=gpu File=/dev/nvidia2", "gpu:2", [2, 0]),
        ("AutoDetect=nvidia\nName=gpu File=/dev/nvidia[2,0-1]", "gpu:3", [0, 1, 2]),
        (f"NodeName=gpu07 AutoDetect=off {ALL}\nAutoDetect=nvml", "gpu:3", [0, 1, 2]),
        (f"NodeName=gpu08 AutoDetect=nvml\n{ALL}", "gpu:3", [0, 1, 2]),
        ("AutoDetect=off\nNodeName=gpu[01-07] AutoDetect=nvml", "gpu:3", [2, 0, 1]),
    ],
)
def test_numbers_follow_slurms_order(prolog, gres_conf, gres, minors):
    assert prolog.configure(gres_conf, gres).minors(len(minors)) == minors
    with pytest.raises(JobGpusUnknown, match="none of this node's"):
        prolog.gpus(str(len(minors)))


@pytest.mark.parametrize(
    ("autodetect", "has_nvml", "minors"),
    [("full", True, [2, 0, 1]), ("full", False, [0, 1, 2]), ("nvml", True, [2, 0, 1]), ("nvml", False, [1, 0, 2])],
)
def test_autodetect_depends_on_how_slurm_was_built(prolog, monkeypatch, autodetect, has_nvml, minors):
    monkeypatch.setattr(job_gpus, "slurmd_has_nvml", lambda _folders: has_nvml)
    assert prolog.configure(f"AutoDetect={autodetect}\nName=gpu File=/dev/nvidia[1,0,2]", "gpu:3").minors(3) == minors


@pytest.mark.parametrize("gres_conf", [None, "AutoDetect=full"])
def test_a_job_with_all_gpus_needs_no_order(prolog, gres_conf):
    assert prolog.configure(gres_conf).gpus("0,1,2") == [FIRST, SECOND, THIRD]


def test_included_files_and_defaults_count(prolog):
    prolog.node.files |= {
        "etc/slurm/slurm.conf": "NodeName=DEFAULT Gres=gpu:b:1,gpu:a:2\ninclude nodes-%c.conf\nInclude more/*.conf",
        "etc/slurm/nodes-big.conf": "NodeName=DEFAULT CPUs=8\nNodeName=gpu07",
        "etc/site/gpus.conf": "".join(f"NodeName=other{n} {ALL}\n" for n in range(2000)) + "Include types.conf",
        "etc/site/types.conf": TWO_TYPES,
    }
    assert prolog.configure("Include /etc/site/gpus.conf").gpus(SLURM_CLUSTER_NAME="Big") == [THIRD]


def test_a_configless_node_ignores_the_files_that_it_once_had(prolog):
    prolog.configure(ALL).configure("Name=gpu File=/dev/nvidia1", folder="run/slurm/conf")
    assert prolog.gpus() == [THIRD]
    prolog.configure("Name=gpu File=/dev/nvidia2", folder="spool/conf-cache")
    assert prolog.gpus(SLURM_CONF=f"{prolog.node.root}/spool/conf-cache/slurm.conf") == [FIRST]


def test_host_ranges_keep_their_zeros_and_may_have_several_parts():
    assert list(expand_hostlist("a[09-10],r[1-2]n[1,3]-ib,b")) == [
        "a09",
        "a10",
        "r1n1-ib",
        "r1n3-ib",
        "r2n1-ib",
        "r2n3-ib",
        "b",
    ]


@pytest.mark.parametrize(
    ("hostlist", "names"),
    [
        ("n[3,1],n0", ["n3", "n1", "n0"]),
        ("n[01-100]", [f"n{number:02}" for number in range(1, 101)]),
        ("n1[8-11]", ["n18", "n19", "n110", "n111"]),
    ],
)
def test_host_ranges_keep_slurms_order_and_digits(hostlist, names):
    assert list(expand_hostlist(hostlist)) == names


def test_uuids_need_no_order(prolog):
    assert prolog.configure(None).gpus(CUDA_VISIBLE_DEVICES="GPU-1") == [THIRD]


def test_a_job_may_have_no_gpu_and_outside_a_job_there_is_no_answer(prolog):
    assert prolog.configure(ALL).gpus("") == []
    assert prolog.gpus(SLURM_JOB_ID="") is None


@pytest.mark.parametrize(
    ("gres_conf", "gres", "environment", "why"),
    [
        (None, None, {}, "no gres.conf says"),
        ("AutoDetect=full", "gpu:3", {}, "AutoDetect=full does not say"),
        (f"NodeName=gpu08 {ALL}", None, {}, "none of this node's"),
        ("Name=gpu File=/dev/nvidia[3,0-2]", "gpu:4", {}, "none of this node's"),
        ("Name=gpu MultipleFiles=/dev/nvidia0,/dev/nvidia-caps/nvidia-cap[21-22]", None, {}, "none of this node's"),
        ("AutoDetect=nvml", "gpu:4", {}, "more GPUs than the node has"),
        ("AutoDetect=nvml\nName=gpu MultipleFiles=/dev/nvidia0,/dev/dri/card0", None, {}, "MultipleFiles"),
        (TWO_TYPES, None, {}, "several types"),
        ("Include absent.conf", None, {}, "absent.conf cannot be read"),
        ("Include gres.conf", None, {}, "includes itself"),
        (ALL, None, {"CUDA_VISIBLE_DEVICES": "MIG-1,2"}, "none of this node's"),
        (ALL, None, {"CUDA_MPS_ACTIVE_THREAD_PERCENTAGE": "50"}, "a part of a GPU"),
    ],
)
def test_a_doubt_loads_nothing(prolog, gres_conf, gres, environment, why):
    with pytest.raises(JobGpusUnknown, match=why):
        prolog.configure(gres_conf, gres).gpus(**environment)


def test_a_jobs_mig_instances_are_found_by_uuid_or_by_device_file(prolog):
    prolog.node.files["proc/driver/nvidia/capabilities/gpu0/mig/gi2/ci0/access"] = ""
    prolog.node.files["proc/driver/nvidia-caps/mig-minors"] = (
        "config 1\ngpu0/gi1/access 12\ngpu0/gi1/ci0/access 13\ngpu0/gi2/access 21\ngpu0/gi2/ci0/access 22\n"
    )
    assert prolog.configure("AutoDetect=nvml").gpus("0,1", CUDA_VISIBLE_DEVICES="MIG-a,MIG-b") == ["MIG-a", "MIG-b"]
    with pytest.raises(JobGpusUnknown, match="count MIG instances too"):
        prolog.gpus()
    instance = "Name=gpu MultipleFiles=/dev/nvidia0,/dev/nvidia-caps/nvidia-cap[21-22]"
    prolog.configure(f"Name=gpu File=/dev/nvidia1\n{instance}")
    assert (prolog.gpus("0"), prolog.gpus("1")) == ([THIRD], [f"{SECOND}/2/0"])


def test_a_display_card_that_slurm_leaves_out_is_not_guessed(prolog):
    prolog.describe(SECOND, "NVIDIA T400")
    assert prolog.configure("AutoDetect=nvml", "gpu:h100:2,gpu:t400:1").gpus() == [FIRST]
    with pytest.raises(JobGpusUnknown, match="only some of the node's GPUs"):
        prolog.configure("AutoDetect=nvml", "gpu:h100:2").gpus()


@pytest.mark.parametrize(("gres_conf", "gres"), [(ALL, "gpu:3,shard:24"), (f"{ALL}\nName=mps Count=300", None)])
def test_slurm_is_asked_whether_a_job_has_whole_gpus_on_a_node_that_shares_them(prolog, gres_conf, gres):
    prolog.configure(gres_conf, gres)
    prolog.scontrol_says("JobId=7 JobName=shard\n     Nodes=gpu07 CPU_IDs=0 Mem=0 GRES=nic:1,gpu:mps:1(IDX:0)")
    assert prolog.gpus() == [SECOND]
    for said, code, why in [
        ("     Nodes=gpu07 CPU_IDs=0 Mem=0 GRES=shard:h100:2(2/8,0/8,0/8)", 0, "has only a part"),
        ("JobId=7", 0, "shows no whole one"),
        ("Unable to contact slurm controller", 1, "Unable to contact"),
    ]:
        prolog.scontrol_says(said, code)
        with pytest.raises(JobGpusUnknown, match=why):
            prolog.gpus(CUDA_VISIBLE_DEVICES="GPU-0")


def test_slurm_is_not_asked_on_a_node_that_shares_no_gpu(prolog):
    prolog.configure(f"{ALL}\nNodeName=gpu08 Name=shard Count=8", "gpu:3\nGresTypes=gpu,shard").scontrol_says("")
    assert prolog.gpus() == [SECOND]
    assert not (prolog.node.root / "scontrol.asked").exists()


@pytest.mark.parametrize("gres_conf", ["Name=gpu File=/dev/dri/renderD[128,136,144]", "AutoDetect=rsmi"])
def test_a_job_on_amd_cards_has_its_cards_loaded_unless_they_are_partitioned(tmp_path, gres_conf):
    whole, partitioned = (
        Prolog(AmdNode(tmp_path / mode, 3, mode)).configure(gres_conf, "gpu:3") for mode in ("SPX", "CPX")
    )
    assert whole.gpus("0,2") == [whole.node.cards[0].address, whole.node.cards[2].address]
    with pytest.raises(JobGpusUnknown, match="only a part of a GPU"):
        partitioned.gpus("0")
