"""What an all-reduce over many nodes means. Its pairs were sound, so a low rate fails no node."""

from __future__ import annotations

from collections.abc import Iterator

from ..._core.finding import Finding
from ..._core.metric import Metric, floors
from ..._core.record import Bounds
from ..._core.threshold import Limits
from ..._core.units import plural
from . import checks
from .record import GroupView, InternodeGroup, InternodeParameters
from .thresholds import GROUP_PERCENT

_MANY_NODES = 128  # Past this, even 8 GiB leaves each rank too little to reach the plateau.


def _bounds(group: InternodeGroup, _view: GroupView, limits: Limits) -> Bounds | None:
    if not group["typical_gbs"]:
        return None
    share = limits[GROUP_PERCENT] / 100 / (2 if group["nodes"] > _MANY_NODES else 1)
    return floors(warn=round(group["typical_gbs"] * share, 2), nominal=group["typical_gbs"])


RATE: Metric[InternodeParameters, InternodeGroup] = Metric(
    "internode_gbs", "All-reduce between nodes", "GB/s", comparable_when=None, bounds=_bounds
)
LATENCY: Metric[InternodeParameters, InternodeGroup] = Metric(
    "internode_us", "All-reduce latency between nodes", "µs", better="lower", comparable_when=None
)


def judge_group(group: InternodeGroup, view: GroupView, _limits: Limits) -> Iterator[Finding]:
    what = f"The all-reduce over {group['nodes']:,} nodes"
    if wrong := group["wrong_elements"]:
        action = "Retest, and halve the group with --limit until the nodes or the switch behind it are found."
        yield checks.WRONG.fail(
            f"{what} gave {plural(wrong, 'wrong element')} here.", measured=wrong, limit=0, action=action
        )
    if not group["self_check"]:
        yield checks.SELF_CHECK.error("An element that was spoiled on purpose was not noticed.")
    if group["void"]:
        yield checks.GROUP.warn(f"{what} did not finish. {group['void']}", action="Mend that node, and run again.")
    elif group["trouble"]:
        yield checks.GROUP.warn(f"{what} did not finish, though their pairs did. {group['trouble']['message']}")
    elif (reading := RATE.read(group, view)) and reading.crossed:
        message = f"{what} reaches {reading.value:,.1f} GB/s, though their pairs reach {reading.nominal:,.1f}."
        yield checks.GROUP.warn(message, measured=reading.value, limit=reading.warn)
