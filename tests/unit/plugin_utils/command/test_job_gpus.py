import pytest

from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._command.job_gpus import Unsure, gpus_of_the_job

FIRST, SECOND, THIRD = "0000:3b:00.0", "0000:4b:00.0", "0000:5b:00.0"


@pytest.fixture
def of_job(make_node):
    """The device files are not in the bus's order, as on many HGX boards."""
    node = make_node(3)
    for gpu, minor in zip(node.gpus, (2, 0, 1)):
        text = f"GPU UUID: \t GPU-{minor}\nDevice Minor: \t {minor}\n"
        node.files[f"proc/driver/nvidia/gpus/{gpu.address}/information"] = text

    def ask(gres_conf, **environment):
        node.files |= {"etc/slurm/gres.conf": gres_conf} if gres_conf else {}
        return gpus_of_the_job(str(node.write().root), environment)

    return ask


@pytest.mark.parametrize(
    ("gres_conf", "numbers", "addresses"),
    [
        ("Name=gpu File=/dev/nvidia[0-2]", "0", [SECOND]),
        ("# AutoDetect=nvml\nName=gpu File=/dev/nvidia[0-2]", "2,1", [FIRST, THIRD]),
        ("AutoDetect=nvml", "0", [FIRST]),
        ("Name=gpu File=/dev/nvidia1\nName=gpu File=/dev/nvidia2", "0", [THIRD]),
        ("AutoDetect=nvml", "", []),
    ],
)
def test_numbers_follow_slurms_order(of_job, gres_conf, numbers, addresses):
    assert of_job(gres_conf, SLURM_JOB_ID="1", SLURM_JOB_GPUS=numbers) == addresses


def test_uuids_need_no_order(of_job):
    assert of_job(None, SLURM_JOB_ID="1", SLURM_JOB_GPUS="0", CUDA_VISIBLE_DEVICES="GPU-1") == [THIRD]


def test_outside_a_job_there_is_no_answer(of_job):
    assert of_job(None, CUDA_VISIBLE_DEVICES="0") is None


@pytest.mark.parametrize(
    ("gres_conf", "environment", "why"),
    [
        (None, {}, "no gres.conf says"),
        ("AutoDetect=nvml", {"SLURM_JOB_GPUS": "3"}, "none of this node's"),
        ("AutoDetect=nvml", {"CUDA_VISIBLE_DEVICES": "MIG-1"}, "a part of a GPU"),
        ("AutoDetect=nvml", {"CUDA_MPS_ACTIVE_THREAD_PERCENTAGE": "50"}, "a part of a GPU"),
    ],
)
def test_a_doubt_loads_nothing(of_job, gres_conf, environment, why):
    with pytest.raises(Unsure, match=why):
        of_job(gres_conf, **{"SLURM_JOB_ID": "1", "SLURM_JOB_GPUS": "0", **environment})
