"""NVLS on a stand-in board: what NCCL logs of it, in the forms of its source, and whether it then stops."""

import os

from ._transports import PLANTED

_BIND = "Failed to bind NVLink SHARP (NVLS) Multicast memory of size 2097152 : CUDA error 1 'invalid argument'."
_FAILURES = {
    "goes on": f"NCCL INFO {_BIND} Proceeding without NVLS support.",  # 2.27 and 2.28
    "stops": f"transport/nvls.cc:287 NCCL WARN {_BIND}\nThis is usually caused by the Fabric Manager.",  # from 2.29
    "stops without a word": "transport/nvls.cc:254 NCCL WARN Cuda failure 1 'invalid argument'",  # up to 2.26
}


def set_up(device, members):
    """Return the lines that NCCL logs, and whether NCCL then goes on."""
    is_on_switches = "switch" in device.spec["nvlink_gbs"] and all(member["nvlink_gbs"] for member in members)
    is_tried = is_on_switches and device.architecture >= 90 and os.environ.get("NCCL_NVLS_ENABLE") != "0"
    state = PLANTED.get("nvls", "sound") if is_tried else "absent"
    lines = [] if state in ("sound", "absent") else [_FAILURES[state]]
    if state.startswith("stops"):
        return lines, False
    channels = 16 if state == "sound" else 0
    return [*lines, f"NCCL INFO 24 coll channels, 24 collnet channels, {channels} nvls channels, 32 p2p channels"], True
