"""The peer probe's real kernels and copy engine, between buffers of one card, with faults planted in the calls."""

import contextlib
import sys

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.task import LoadRequest, Task, whole_gpu
from ansible_collections.fleetcheck.gpu.plugins.module_utils._hardware.cuda.device import Cuda
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.p2p.copier import PeerCopier
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.p2p.endpoint import Endpoint
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.p2p.probe import P2P
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.p2p.worker import copy_between_gpus
from ansible_collections.fleetcheck.gpu.plugins.module_utils._worker.pool import WorkerPool
from benchmarks.common import isolated

COPIES = 2
PEER_COPIES = 4 * COPIES  # each way, and both at once


class OneCard:
    """A card needs no peer access to itself. Peer copy number `at` is left out, changed, or sent from `stranger`."""

    def __init__(self, cuda):
        self._cuda, self._runtime = cuda, cuda.runtime
        self.copies, self.at, self.fault, self.stranger = 0, None, None, None

    def __getattr__(self, name):
        return getattr(self._runtime, name)

    def deviceEnablePeerAccess(self, _peer):
        pass

    deviceDisablePeerAccess = deviceEnablePeerAccess

    def memcpyPeerAsync(self, target, target_gpu, source, source_gpu, size, stream):
        self.copies += 1
        fault = self.copies == self.at and self.fault
        if fault != "drop":
            source = self.stranger if fault == "stranger" else source
            self._runtime.memcpyPeerAsync(target, target_gpu, source, source_gpu, size, stream)
        if fault == "flip":
            self.flip(target + size - 1)

    def flip(self, pointer):
        self._runtime.deviceSynchronize()
        self._cuda.write(pointer, bytes([self._cuda.read(pointer, 1)[0] ^ 4]))
        self._runtime.deviceSynchronize()


def outcomes(pci_address, size):
    """The measurements of a sound pair, and the faults that were found in each case."""
    cuda = Cuda(pci_address, "nvrtc")
    runtime = cuda.runtime = OneCard(cuda)
    ends = {name: Endpoint(cuda, size) for name in "abc"}
    for end in ends.values():
        end.self_check()
    runtime.stranger = ends["c"]._outgoing

    def run(fault=None, at=None):
        runtime.copies, runtime.fault, runtime.at, told = 0, fault, at, []
        sizes = dict.fromkeys([("a", "b"), ("b", "a")], size)
        copier = PeerCopier(ends, sizes, lambda *_: contextlib.nullcontext(), lambda _link, found: told.append(found))
        return copier.measure([("a", "b")], COPIES), told

    measured, sound = run()
    faults = {fault: [run(fault, at + 1)[1] for at in range(PEER_COPIES)] for fault in ("flip", "drop", "stranger")}
    runtime.flip(ends["a"]._outgoing)  # The first word is the first that the loads read.
    faults["stores"] = run()[1]
    ends["b"].load_from(ends["a"])
    return measured, sound, faults, ends["b"].arrival().wrong_bytes


@pytest.mark.parametrize("size", [512 << 20, (128 << 10) + 128])
def test_a_sound_pair_is_measured_and_a_fault_in_any_one_copy_is_named(card, size):
    measured, sound, faults, wrong_in_loads = isolated(outcomes, card["pci_address"], size)
    print(measured)
    assert (sound, set(measured)) == ([], {("a", "b"), ("b", "a")})
    for link in measured.values():
        assert 0 < link["p2p_gbs"] < card["nominal_bandwidth_gbs"]
        assert link["p2p_both_ways_gbs"] > 0
        assert 0.05 < link["p2p_latency_us"] < 2
    by_engine = {"means": "copy_engine"}
    assert faults["flip"] == [[{"kind": "corrupt", "wrong_bytes": 1, **by_engine}]] * PEER_COPIES
    assert faults["drop"] == [[{"kind": "nothing_arrived", "wrong_bytes": size, **by_engine}]] * PEER_COPIES
    assert [(found["kind"], found["sender"]) for (found,) in faults["stranger"]] == [
        ("wrong_sender", "c")
    ] * PEER_COPIES
    assert faults["stores"] == [{"kind": "corrupt", "wrong_bytes": 1, "means": "kernel_stores"}]
    assert wrong_in_loads >= 2


def test_the_whole_worker_starts_claims_and_checks_one_card(card):
    request = vars(LoadRequest(whole_gpu(card), card, P2P.parameters({}), "/", False, False, 1, {}))
    assignment = {"requests": [request], "links": [], "rounds": [], "step_timeout_s": 60}
    (outcome,) = WorkerPool(sys.executable).run([Task(copy_between_gpus, assignment, target_uuids=[card["uuid"]])], 120)
    assert outcome.problem is None
    assert outcome.data[card["pci_address"]].keys() >= {"ecc", "nvlink_errors", "watched_s"}
