"""The page's section Changes, and how much room earlier values take in the page's data."""

import html
import random
import re

import pytest

from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._report.page.render import render_page
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._report.report import Report
from tests.support.reports import HOSTILE, SPELLED_OUT
from tests.support.simulated import as_run, simulated_hosts

NO_CHANGE = {"runs": [], "history": True, "compared": 12, "not_compared": {}, "hosts_not_compared": []}
NO_CHANGE |= {"slower": [], "worse": [], "swapped": [], "versions": []}
ALL_CLEAR = "Nothing that was compared is slower."
SWAP = {"host": "a", "gpu": "0000:3b:00.0", "before": "GPU-1", "now": "GPU-2", "came_from": "b"}


def page_of(report):
    return "".join(render_page(report))


@pytest.fixture
def changes_text(sound):
    report = Report(as_run({"a": sound}))

    def text(**changes):
        report.document["fleet"]["changes"] = NO_CHANGE | changes
        section = re.search(r'<section id="changes">.*?</section>', page_of(report), re.DOTALL)[0]
        return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", section)).split())

    return text


@pytest.mark.parametrize(
    ("runs", "history", "heading"),
    [
        (["A", "B"], False, "the baseline A, B"),
        ([], True, "the earlier runs in the history"),
        (["A"], True, "the baseline A and the earlier runs in the history"),
    ],
)
def test_the_heading_says_what_the_run_is_held_against(changes_text, runs, history, heading):
    assert changes_text(runs=runs, history=history).startswith(f"Changes against {heading} No GPU")


def test_the_all_clear_says_how_much_was_compared(changes_text):
    assert changes_text().endswith(f"{ALL_CLEAR} Compared: 12 values. Not compared: none.")


@pytest.mark.parametrize("not_compared", [{}, {"there is no earlier value": 3}])
def test_there_is_no_all_clear_about_speed_if_nothing_was_compared(changes_text, not_compared):
    text = changes_text(compared=0, not_compared=not_compared)
    assert "slower" not in text
    assert "Speed was not compared. Compared: 0 values." in text


def test_every_reason_is_given_beside_the_changes(changes_text):
    text = changes_text(swapped=[SWAP | {"before_serial": None, "now_serial": None}], not_compared={"x": 1, "y": 2000})
    assert text.endswith(
        "GPU-1 GPU-2 from b Compared: 12 values. Not compared: 1 value, as x. Not compared: 2,000 values, as y."
    )


def test_a_swap_has_its_serials_as_text(changes_text):
    text = changes_text(swapped=[SWAP | {"before_serial": "111", "now_serial": HOSTILE}])
    assert f"S/N 111 GPU-1 S/N {SPELLED_OUT} GPU-2" in text


@pytest.mark.parametrize(("changed", "note"), [(None, ""), (HOSTILE, f"What changed: {SPELLED_OUT} ")])
def test_a_slower_value_says_what_changed(changes_text, changed, note):
    slower = {"host": "a", "subject": {"kind": "port", "id": "p/1"}, "label": "Rate", "unit": "GB/s"}
    text = changes_text(slower=[slower | {"before": 50.0, "now": 40.0, "changed": changed, "after_upgrade": None}])
    assert f"port p/1 Rate {note}50.0 GB/s 40.0 GB/s" in text
    assert ALL_CLEAR not in text


def test_the_past_takes_under_300_bytes_a_gpu(sound):
    report, chance = Report(as_run(simulated_hosts(sound, 50))), random.Random(1)
    without = len(page_of(report))
    for name, subjects in report.subjects.items():
        gpus = subjects["gpu"]
        recent = {
            address: {
                metric.key: [own[row] * chance.gauss(1, 0.01) for _ in range(5)] if metric.unit else [own[row]]
                for metric, own in gpus.figures.items()
            }
            for row, address in enumerate(gpus.ids)
        }
        report.document["hosts"][name]["history"] = {"runs": 9, "last_run": "20260201T093000Z", "recent": recent}
    assert 50 < (len(page_of(report)) - without) / 100 < 300
