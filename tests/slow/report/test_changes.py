"""The report's section Changes names the nodes that it could not compare."""

import pytest

from tests.support import gate


def not_compared(fleet):
    """Return the hosts that report.json lists as not compared, and check that the text and the page agree."""
    hosts = fleet.report()["fleet"]["changes"]["hosts_not_compared"]
    page = (fleet.latest / "report.html").read_text().partition('id="changes"')[2].partition("</section>")[0]
    for text in (page, (fleet.latest / "report.txt").read_text()):
        assert (f"Not compared: {', '.join(hosts)}, which measured nothing" in text) == bool(hosts)
        assert not (hosts and "Not compared: none" in text)
    return hosts


@pytest.mark.parametrize("history", [True, False], ids=["history", "named baseline"])
def test_a_node_that_measured_nothing_in_the_second_run_is_named(fleet, history):
    fleet.vars |= {"gpu_validate_probes": ["health", "pcie"], "gpu_history": history}
    _away, broken, _good, _light = map(fleet.add, ("away", "broken", "good", "light"))
    fleet.play()
    if not history:
        fleet.vars["gpu_validate_baseline"] = str(fleet.latest.resolve())
    fleet.play()
    assert not_compared(fleet) == []

    fleet.host_vars |= {"away": gate.unreachable(), "light": {"gpu_validate_probes": ["health"]}}
    broken.missing.append("cupy")
    fleet.play()
    assert not_compared(fleet) == ["away", "broken", "light"]
    fleet.play("report")
    assert not_compared(fleet) == ["away", "broken", "light"]

    fleet.play(gpu_validate_probes=["health"])
    assert not_compared(fleet) == ["away"]
