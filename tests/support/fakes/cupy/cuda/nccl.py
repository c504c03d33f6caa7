"""cupy.cuda.nccl, as of CuPy 14. Ranks are real processes that meet over loopback, and must make the same calls."""

import ctypes
import math
import os
import time

import _world
from _world import Misuse

from .. import _collective_data, _devices, _hub, _memory, _nvls, _transports

available = "nccl" not in _world.SPEC["missing"]
NCCL_FLOAT32, NCCL_SUM, NCCL_MAX = 7, 0, 2
_ID_BYTES, _LATENCY_S = 128, 15e-6
_STATUS_NAMES = {1: "UNHANDLED_CUDA_ERROR", 2: "SYSTEM_ERROR", 5: "INVALID_USAGE", 6: "REMOTE_ERROR"}
_grouped = None


class NcclError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"NCCL_ERROR_{_STATUS_NAMES[status]}: stand-in (run with NCCL_DEBUG=INFO for details)")
        self.status = status


def _log(*lines, prefix="NCCL "):
    if os.environ.get("NCCL_DEBUG") == "INFO":
        with open(os.environ["NCCL_DEBUG_FILE"].replace("%%", "%"), "a") as log:
            log.writelines(f"node:1:1 [0] {prefix}{line}\n" for line in lines)


def get_version():
    return 22809


def get_unique_id():
    return _hub.open_hub().to_bytes(_ID_BYTES, "little")


def groupStart():
    global _grouped
    _grouped = []


def groupEnd():
    """The stand-in knows one use of a group: a part to and from every rank, side by side in two buffers."""
    global _grouped
    calls, _grouped = _grouped, None
    communicator, count = calls[0][0], calls[0][3]
    starts = []
    for way in ("send", "recv"):
        made = sorted((peer, pointer, size) for _, name, pointer, size, peer in calls if name == way)
        starts.append(made[0][1])
        if made != [(peer, starts[-1] + 4 * count * peer, count) for peer in range(communicator.size())]:
            raise Misuse(f"The group's {way} calls are not an all-to-all")
    communicator._run("allToAll", *starts, count)


class NcclCommunicator:
    def __init__(self, ndev, commId, rank):
        if not (isinstance(commId, bytes) and len(commId) == _ID_BYTES and 0 <= rank < ndev):
            raise TypeError(f"NcclCommunicator({ndev}, {commId!r}, {rank})")
        self._device, self._rank, self._ranks = _devices.enter("ncclCommInitRank"), rank, ndev
        self._error, self._calls, self._stream = None, 0, None
        try:
            self._line = _hub.Line(int.from_bytes(commId, "little"))
            self._members = _transports.settle_domains(self._exchange(_transports.describe(self._device.spec)))
        except _hub.PeerIsGone:
            raise NcclError(6) from None
        if [member["rank"] for member in self._members] != list(range(ndev)):
            raise Misuse("The ranks disagree on their numbers")
        if len({(member["host"], member["address"]) for member in self._members}) < ndev:
            _log("WARN Duplicate GPU detected")
            raise NcclError(5)
        if _transports.planted(self._members, "refuses"):
            _log(f"INFO Using network {_transports.network_of(self._members[rank])}")
            _log("WARN Call to ibv_reg_mr_iova2 failed with error Cannot allocate memory")
            raise NcclError(2)
        lines, goes_on = _nvls.set_up(self._device, self._members)
        _log(*lines, prefix="")
        if not goes_on:
            raise NcclError(1)
        _log(*_transports.log_lines(self._members, rank))
        self._gbs, self._on_the_network = (
            _transports.bus_gbs(self._members),
            _transports.uses_the_network(self._members),
        )
        self._hangs, self._corrupts = (_transports.planted(self._members, name) for name in ("hangs", "corrupts"))

    def __del__(self):
        if hasattr(self, "_gbs"):  # The real destructor can wait for ever for a rank that has gone.
            time.sleep(600)

    def size(self):
        return self._ranks

    def _exchange(self, message):
        return self._line.exchange({"rank": self._rank, "ranks": self._ranks, **message})

    def _meet(self, call, message):
        """Exchange a message with all ranks, and return all the messages. Return None if this call never ends."""
        if _devices.enter(call) is not self._device:
            raise Misuse("The communicator belongs to another GPU")
        self._device.finish_copy()
        try:
            messages = None if self._hangs or self._error else self._exchange({"call": call, **message})
        except _hub.PeerIsGone:
            messages, self._error = None, NcclError(6)
        if messages is None:
            self._device.spend(math.inf, self._stream)
        elif len({(each["call"], each["count"]) for each in messages}) > 1:
            raise Misuse(f"The ranks made different calls: {messages}")
        return messages

    def _run(self, call, source, target, count):
        ranks = self._ranks
        _memory.reachable(self._device, source, 4 * count * (ranks if call in ("reduceScatter", "allToAll") else 1))
        _memory.reachable(self._device, target, 4 * count * (ranks if call in ("allGather", "allToAll") else 1))
        if not (messages := self._meet(call, {"count": count, "given": _collective_data.held.get(source)})):
            return
        sent_bytes = 4 * count * (ranks - 1) * 2 // ranks if call == "allReduce" else 4 * count * (ranks - 1)
        result = _collective_data.result_of(call, count, self._rank, [each["given"] for each in messages])
        _collective_data.held[target] = result._replace(wrong=int(self._corrupts and count > 1 << 16))
        self._device.spend(_LATENCY_S + sent_bytes / self._gbs / 1e9, self._stream)
        if self._on_the_network and count > 1 << 10:
            _transports.count_traffic(self._members[self._rank], sent_bytes, first_call=not self._calls)
            self._calls += 1

    def _highest(self, source, target):
        value, result = (_memory.address_of(_memory.reachable(self._device, at, 4), at) for at in (source, target))
        self._device.finish_copy()
        if messages := self._meet("allReduce", {"count": 1, "value": ctypes.c_float.from_address(value).value}):
            ctypes.c_float.from_address(result).value = max(each["value"] for each in messages)

    def allReduce(self, sendbuf, recvbuf, count, datatype, op, stream):
        if (count, datatype, op, stream) == (1, NCCL_FLOAT32, NCCL_MAX, 0):
            return self._highest(sendbuf, recvbuf)
        self._require(datatype, stream, op)
        return self._run("allReduce", sendbuf, recvbuf, count)

    def reduceScatter(self, sendbuf, recvbuf, recvcount, datatype, op, stream):
        self._require(datatype, stream, op)
        self._run("reduceScatter", sendbuf, recvbuf, recvcount)

    def allGather(self, sendbuf, recvbuf, count, datatype, stream):
        self._require(datatype, stream)
        self._run("allGather", sendbuf, recvbuf, count)

    def send(self, sendbuf, count, datatype, peer, stream):
        self._add_to_group("send", sendbuf, count, datatype, peer, stream)

    def recv(self, recvbuf, count, datatype, peer, stream):
        self._add_to_group("recv", recvbuf, count, datatype, peer, stream)

    def _add_to_group(self, way, pointer, count, datatype, peer, stream):
        self._require(datatype, stream)
        if _grouped is None:
            raise Misuse(f"A {way} outside a group would wait for ever")
        _grouped.append((self, way, pointer, count, peer))

    def check_async_error(self):
        if self._error:
            raise self._error

    def _require(self, datatype, stream, op=NCCL_SUM):
        self._stream = next((each for each in self._device.streams if each.handle == stream), None)
        if (datatype, op) != (NCCL_FLOAT32, NCCL_SUM) or not self._stream:
            raise Misuse("The stand-in moves and sums only floats, in a stream of the communicator's GPU")
