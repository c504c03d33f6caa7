"""A worker loads a target that is only a part of a GPU, and has no PCI address."""

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.probe_context import ProbeContext
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.declarations import parse_settings
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.memtest.probe import MEMTEST
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.memtest.worker import through_cuda
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runner.runner import Runner

GIB = 1 << 30


@pytest.fixture
def instances(node):
    return [node.gpus[0].add_instance(size * GIB) for size in (10, 20)]


def memtest_on(node, instances):
    """Run the memory test's worker on each instance at once, and return the outcomes."""
    settings = parse_settings(node.write().options)
    with Runner() as runner:
        survey = runner.survey(settings)
        parameters = MEMTEST.parameters({"size": "4MiB"})
        run = runner.pools.pool_for(settings).run
        context = ProbeContext(settings, parameters, survey, survey.gpus, 5, run, None, check_mode=False)
        targets = [{"uuid": instance.uuid, "pci_address": None} for instance in instances]
        return context.run([context.task(through_cuda, survey.gpus[0], target) for target in targets])


def test_each_worker_loads_its_own_instance(node, instances):
    instances[1].stuck_at_zero = [(4096, 3)]
    sound, faulty = memtest_on(node, instances)
    assert (sound.problem, sound.data["total_bytes"], sound.data["bit_errors"]) == (None, 10 * GIB, 0)
    assert (faulty.problem, faulty.data["total_bytes"]) == (None, 20 * GIB)
    assert faulty.data["bit_errors"] > 0


def test_a_job_keeps_the_load_off_its_own_instance_only(node, instances):
    job = [{"pid": 4242, "usedGpuMemory": GIB}]
    node.gpus[0].answer("GetComputeRunningProcesses", job)
    instances[0].answer("GetComputeRunningProcesses", job)
    busy, idle = memtest_on(node, instances)
    assert (busy.problem["check"], busy.data) == ("gpu.busy", {})
    assert (idle.problem, idle.data["shared"]) == (None, False)


def test_the_error_counters_are_the_parents(node, instances):
    node.gpus[0].answer("GetTotalEccErrors(0,0)", 7)
    (outcome,) = memtest_on(node, instances[:1])
    assert outcome.data["ecc"]["corrected"] == 7


def test_an_operators_mask_never_leads_to_another_instance(node, instances, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", instances[0].uuid)
    shown, hidden = memtest_on(node, instances)
    assert (shown.problem, shown.data["total_bytes"]) == (None, 10 * GIB)
    assert "CUDA does not see the GPU" in hidden.problem["message"]
    assert "total_bytes" not in hidden.data
