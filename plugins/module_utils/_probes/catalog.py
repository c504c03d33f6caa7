"""The list of all probes, in the order in which reports show them. `in_running_order` moves a few when they run.

The list is made of import statements, because Ansible ships only imported files to a node.
"""

from __future__ import annotations

from typing import Any

from .._core.probe import Probe
from .health.probe import HEALTH
from .host.probe import HOST
from .network.probe import NETWORK
from .pcie.probe import PCIE
from .uvm.probe import UVM
from .memtest.probe import MEMTEST
from .compute.probe import COMPUTE
from .replay.probe import REPLAY
from .p2p.probe import P2P
from .nccl.probe import NCCL
from .stress.probe import STRESS
from .mixed.probe import MIXED
from .host_memory.probe import HOST_MEMORY
from .internode.probe import INTERNODE
from .watch.probe import WATCH
from .job_log.probe import JOB_LOG

PROBES: dict[str, Probe[Any]] = {each.name: each for each in list(globals().values()) if isinstance(each, Probe)}
# The probes that a user can choose for a validation. The others only look at a job.
CHOOSABLE_PROBES = {name: probe for name, probe in PROBES.items() if not probe.for_a_job}
