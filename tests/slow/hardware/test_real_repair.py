"""What a repair reads of a real Linux kernel, in a QEMU guest."""

import json
import shlex
import sys

from tests.support.guest.machine import PCI

RESET_BETWEEN_TWO_XIDS = """
import json, os
from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.node_state import make_state_folder, repair_folder
from ansible_collections.fleetcheck.gpu.plugins.module_utils._hardware.kernel_log import reader, resets
from ansible_collections.fleetcheck.gpu.plugins.module_utils._runner.repair.gpu_users import gpu_user

def log(code):
    with open("/dev/kmsg", "w") as kmsg:
        print("NVRM: Xid (PCI:{slot}): %d, pid=7" % code, file=kmsg)

os.environ["FLEETCHECK_GPU_JOURNAL"] = "/run/reset"
make_state_folder(repair_folder("/"))
log(106)
resets.save_reset("/", ["{gpu}"], resets.moment_in_the_log("/"))
log(107)
users = [gpu_user("/")]
with open("/dev/nvidia0", "w"):
    users.append(gpu_user("/"))
os.remove("/dev/nvidia0")
events = reader.read_log(None, "/", 86400)["events"]
print(json.dumps([users, os.getpid(), {{event["code"]: "before_reset" in event for event in events}}]))
"""


def test_a_reset_divides_the_ring_buffer_and_a_gpus_user_is_found(guest):
    # Xids 106 and 107 are no faults, so they do not disturb the guest's other tests.
    script = RESET_BETWEEN_TWO_XIDS.format(gpu=PCI["gpu"], slot=PCI["gpu"][:-2])
    (before, during), pid, is_before_reset = json.loads(guest.run(shlex.join([sys.executable, "-c", script])).stdout)
    assert before is None
    assert during.startswith(f"process {pid} (python")
    assert (is_before_reset["106"], is_before_reset["107"]) == (True, False)
