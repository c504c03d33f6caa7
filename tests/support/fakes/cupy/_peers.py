"""Peer access, and data on its way between two GPUs.

A GPU's `peer_faults` has an entry for what it sends ("to"), what it receives ("from"), or one target's address:

    access=False        there is no peer access
    share=0.5           a share of the healthy rate
    first_share=        the share until peer access is enabled a second time
    both_ways_share=    a further share while both GPUs send
    latency_us=9
    fault=              "hang", "drop", "flip", a CUDA error's code, or a way to misbehave ("stuck": hang in the call)
    sender=ADDRESS      that GPU's data arrives instead
    only=               "engine", "stores" or "loads": the fault spares the others
    once=True           it happens one time on the node, whichever worker meets it
"""

import math

import _world
from _world import Misuse

from . import _memory, _stretches
from ._devices import CUDARuntimeError

_UNSUPPORTED, _ALREADY_ENABLED, _NOT_ENABLED, _TOO_MANY_PEERS = 217, 704, 705, 711
_MOST_PEERS = 8
_PCIE_GBS, _NVLINK_SHARE, _LATENCY_US = 48.0, 0.83, 0.9
_SPOILT_BYTE = 17


def _planted(source, target):
    faults = source.spec["peer_faults"]
    return target.spec["peer_faults"].get("from", {}) | faults.get("to", {}) | faults.get(target.spec["address"], {})


def _nvlink_gbs(source, target):
    own, other = source.spec["nvlink_gbs"], target.spec["nvlink_gbs"]
    return own.get(target.spec["address"]) or min(own.get("switch", 0), other.get("switch", 0))


def can_access(device, peer):
    return device is not peer and all(_planted(*ends).get("access", True) for ends in ((device, peer), (peer, device)))


def enable(device, peer):
    if not can_access(device, peer):
        raise CUDARuntimeError(_UNSUPPORTED)
    if peer in device.peers:
        raise CUDARuntimeError(_ALREADY_ENABLED)
    if len(device.peers) == _MOST_PEERS and "switch" not in device.spec["nvlink_gbs"]:
        raise CUDARuntimeError(_TOO_MANY_PEERS)
    device.peers.add(peer)
    device.times_enabled[peer] += 1


def disable(device, peer):
    if peer not in device.peers:
        raise CUDARuntimeError(_NOT_ENABLED)
    device.wait_for_all()
    device.peers.remove(peer)


def _fault(planted, means):
    """Act out a planted fault. "hang", "drop" and "flip" are only returned, for the caller to act out."""
    fault, happened = planted.get("fault"), _world.ROOT / "peer_fault_happened"
    if not fault or planted.get("only", means) != means or (planted.get("once") and happened.exists()):
        return None
    happened.touch()
    if isinstance(fault, int):
        raise CUDARuntimeError(fault)
    if fault not in ("hang", "drop", "flip"):
        _world.misbehave("hang" if fault == "stuck" else fault)
    return fault


class Transfer:
    """The source GPU writes to the target. The data moves when the source is next waited for."""

    def __init__(self, device, target, source, size, means):
        self._pointers, self._size, self._device = (target, source), size, device
        self.peer = _memory.reachable(device, target, size).device
        if _memory.reachable(device, source, size).device is not device:
            raise Misuse("The stand-in's peer copies run on the GPU that sends")
        self._planted = _planted(device, self.peer)
        self._fault = _fault(self._planted, means)

    def _seconds(self):
        device, planted = self._device, self._planted
        share = planted.get("share", 1)
        if device.times_enabled[self.peer] == 1:
            share = planted.get("first_share", share)
        if getattr(self.peer.pending.copy, "peer", None) is device:
            share *= (_planted(self.peer, device) | planted).get("both_ways_share", 1)
        return self._size / (share * (_NVLINK_SHARE * _nvlink_gbs(device, self.peer) or _PCIE_GBS)) / 1e9

    def queue(self, stream=None):
        self._device.finish_copy()
        self._device.spend(math.inf if self._fault == "hang" else self._seconds(), stream)
        self._device.pending.copy = self

    def run(self):
        if self._fault in ("hang", "drop"):
            return
        target, source = self._pointers
        if sender := self._planted.get("sender"):
            source = _memory.first_of(sender).pointer
        for start, end, content in _stretches.read(source, source + self._size):
            if content is None:
                raise Misuse("The data that was sent to a peer was never written")
            _stretches.write(start + target - source, end + target - source, _stretches.moved(content, target - source))
        if self._fault == "flip":
            _stretches.write(target + _SPOILT_BYTE, target + _SPOILT_BYTE + 1, _stretches.WRONG)


def wrong_bytes_loaded(device, source, loads):
    """`device` loads from `source`'s memory, one word after another."""
    planted = _planted(source, device)
    fault = _fault(planted, "loads")
    device.spend(math.inf if fault == "hang" else loads * planted.get("latency_us", _LATENCY_US) / 1e6)
    return {"drop": 8 * loads, "flip": 1}.get(fault, 0)
