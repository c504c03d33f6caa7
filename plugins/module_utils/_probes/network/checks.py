"""What can be wrong with a port, and the limits that a user can set."""

from __future__ import annotations

from ..._core.approved import Approved, approved_versions
from ..._core.finding import Check
from ..._core.input import parse_integer
from ..._core.problem import declare_problem
from ..._core.repair import CONFIGURE, NO_REPAIR, REBOOT, SERVICE
from ..._core.threshold import Threshold
from ..._rules.ports import EXPECTED_RATE, IGNORE_PORTS, MAX_DROPS

EXPECTED_PORTS: Threshold[int | None] = Threshold(
    "expected_ports", parse_integer, None, "Active RDMA ports that the node must have, without those in ignore_ports."
)
EXPECTED_FIRMWARE: Threshold[Approved | None] = Threshold(
    "expected_port_firmware", approved_versions, None, "The network cards' firmware, or its first parts; or a list."
)
THRESHOLDS = (EXPECTED_PORTS, EXPECTED_RATE, EXPECTED_FIRMWARE)

UNRESPONSIVE = declare_problem(
    "port.unresponsive", "fail", "a port's state cannot be read, or takes more than 5 s",
    "The card's firmware has stopped, and a job that opens the card will hang too.",
    "Read the kernel log for the card's driver, and reboot or power-cycle the node. If it repeats, replace the card.",
    repair=NO_REPAIR,
)  # fmt: skip
DOWN = Check(
    "port.down",
    "fail: a port is down that like nodes have up, or that expected_ports needs; warn: one node cannot tell",
    "Jobs across nodes run at the pace of the node with the fewest ports, or do not start.",
    "Check the cable and the switch's port, or reboot to restart the card. "
    "If the port is unused, state expected_ports or name it in ignore_ports.",
    repair=REBOOT,
    thresholds=(EXPECTED_PORTS, IGNORE_PORTS),
    is_transient=True,
)
NOT_CONFIGURED = Check(
    "port.no_subnet_manager",
    "fail: a port has a link but stays in INIT or ARMED; warn: nothing shows that the port is needed",
    "An InfiniBand port carries nothing until a subnet manager has set it up.",
    "Check that a subnet manager runs, and that the cable leads to its fabric. Its log says why it left the port out.",
    repair=CONFIGURE,
    is_transient=True,
)
NO_GID = Check(
    "port.no_gid",
    "fail: an Ethernet port has no RoCE GID, and expected_ports or like nodes need it; warn: one node cannot tell",
    "The link is up, but no job can send RDMA through it.",
    "Turn RoCE on with devlink's enable_roce, or in switchdev mode create the virtual functions. If unused, ignore it.",
    repair=CONFIGURE,
    thresholds=(EXPECTED_PORTS, IGNORE_PORTS),
)
NO_VERBS = Check(
    "port.no_verbs_device",
    "fail: a port has no entry in /sys/class/infiniband_verbs, and other ports have",
    "No program can open the port, so jobs run without it.",
    "Read the kernel log for ib_uverbs and the card's driver. Reload that driver, or reboot.",
    repair=REBOOT,
)
LENT = Check(
    "port.lent",
    "skip: a card that the count needs is in another network namespace, such as a pod's",
    "The card is present, but its ports cannot be read from here.",
    "To test it, validate the node again when no pod has the card.",
    repair=NO_REPAIR,
    thresholds=(EXPECTED_PORTS,),
)
COUNT = Check(
    "port.count",
    "fail: fewer active ports than stated, or than like nodes have; warn: more than stated, or a card without a driver",
    "A card that is off the bus, or whose driver did not start, leaves no port to find fault with.",
    "Look for the card with lspci, and for its driver in the kernel log. "
    "Reboot or power-cycle the node, then reseat the card.",
    repair=REBOOT,
    thresholds=(EXPECTED_PORTS, IGNORE_PORTS),
    is_transient=True,
)
UNUSED = Check(
    "port.unused",
    "skip: a port is ignored, manages NVSwitches, or is rightly down or without RoCE",
    "No job depends on it.",
    "None.",
    repair=NO_REPAIR,
    thresholds=(IGNORE_PORTS,),
    leaves_nothing_to_judge=True,
)
RATE = Check(
    "port.rate",
    "fail: a port is slower than stated, or than on like nodes; warn: slower than the node's other cards of its type",
    "A link that has trained down has a poor cable, and the slowest port sets a job's pace.",
    "Clean and reseat the cable, and check its type and the speed that the switch's port is set to.",
    repair=SERVICE,
    thresholds=(EXPECTED_RATE,),
)
BOND = Check(
    "port.bond",
    "fail: a member of a bond is down, unlike on like nodes; warn: one node cannot tell",
    "The bond still reads as active, with less bandwidth and no spare.",
    "Check that member's cable and the switch's port, or reboot to restart the card.",
    repair=REBOOT,
    is_transient=True,
)
PCIE = Check(
    "port.pcie",
    "fail: a card's PCIe link trained down below its port's rate, or is slower than on like nodes; else warn",
    "The card can move no more than its PCIe link carries.",
    "Reboot the node. If it stays, reseat the card and its riser, and check the slot's speed and width in the BIOS.",
    repair=REBOOT,
)
FIRMWARE = Check(
    "port.firmware",
    "fail: a card's firmware is not the one stated; warn: it tells none",
    "Mixed firmware makes a fabric behave unevenly.",
    "Update the card's firmware and reboot, or add this version to expected_port_firmware.",
    repair=CONFIGURE,
    thresholds=(EXPECTED_FIRMWARE,),
)
FLAPS = Check(
    "port.flaps",
    "warn: a link has gone down more often than the node's uptime allows",
    "A link that keeps dropping ends jobs, and is up whenever one looks.",
    "Clean and reseat the cable. Retest with this run as the baseline, which shows whether it still drops.",
    repair=SERVICE,
    thresholds=(MAX_DROPS,),
)
SATURATED = Check(
    "port.saturated",
    "warn: an error counter stands at its highest value",
    "It counts no further, so new errors cannot be seen.",
    "Reset the port's counters with perfquery -R. Run a validation, and later another with that one as the baseline.",
    repair=NO_REPAIR,
)
