import re

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.catalog import PROBES
from ansible_collections.fleetcheck.gpu.plugins.module_utils._rules.judge import judge_record
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._report.causes import causes_of
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._report.page.comparison import PeerGroups, rated_columns
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._report.report import Report
from tests.support.reports import cpu_only, write_report
from tests.support.simulated import as_run, host_events, twin


@pytest.fixture
def static_text(read):
    """Return the text that the page shows when scripts are off."""
    return " ".join(re.sub(r"<(script|style).*?</\1>|<[^>]*>", " ", read("report.html"), flags=re.DOTALL).split())


@pytest.mark.parametrize(
    "words",
    [
        "6 of 17 nodes need attention",
        "Simulated",
        "reseat the GPU and its riser.",
        "Waived until 2999-01-31: Return is booked",
        "The waiver expired on 2020-01-31: Riser on order",
        "The pcie probe did not run: the node has no NVIDIA GPU.",
        "against the baseline 20260201T093000Z",
        "575.57.08 node7 node8",
        "fail 31.5",
        "node4 500",
    ],
)
def test_the_summary_needs_no_script(static_text, words):
    assert words in static_text


def test_a_nodes_text_makes_no_markup(read):
    page = read("report.html")
    assert "<img" not in page
    assert page.count("</script>") == 2


def test_causes_are_grouped_and_what_does_not_count_comes_last(document):
    causes = [(cause.check, cause.waived, cause.hosts) for cause in causes_of(document)]
    assert causes[0] == ("pcie.width", False, ["node3", "node5", "node6"])
    assert [cause[:2] for cause in causes[-3:]] == [
        ("memtest.errors", True),
        ("stress.no_clock", False),
        ("probe.skipped", False),
    ]
    assert (causes[-3][2], causes[-1][2]) == (["node5"], ["laptop"])


def test_the_floors_shown_are_those_that_the_rules_used(run):
    report = Report(run)
    limits = {found["limit"] for found in report.hosts["node3"]["findings"] if found["check"] == "pcie.bandwidth"}
    pcie = next(table for table, _rows in report.subjects["node3"]["gpu"].tables if table.key == "pcie")
    rates = list(rated_columns("node3", pcie, PeerGroups(report.document["fleet"]["groups"])))
    assert {(round(each.limits[0][1], 2), each.marks[0]) for each in rates} == {(limit, "fail") for limit in limits}


def test_the_page_works_out_no_floor_of_its_own(tmp_path, sound):
    facts = twin(sound, "a")
    for gpu in facts["gpu_pcie"]["gpus"]:
        gpu["bounds"]["h2d_gbs"]["fail"] = 12.3
    write_report(tmp_path, as_run({"a": facts}))
    assert "fail 12.3" in (tmp_path / "report.html").read_text()


def test_a_models_own_floor_is_drawn(tmp_path, sound):
    stress = judge_record(PROBES["stress"], sound["gpu_stress"], {}, {"h100": {"min_fp16_tflops": 555}})
    write_report(tmp_path, as_run({}).apply(host_events("a", sound | {"gpu_stress": stress})))
    assert "fail 555" in (tmp_path / "report.html").read_text()


def test_a_run_without_gpus_has_no_charts(tmp_path, sound):
    write_report(tmp_path, as_run({"localhost": cpu_only(sound)}))
    page = (tmp_path / "report.html").read_text()
    assert "No GPU was found" in page
    assert 'id="performance"' not in page
