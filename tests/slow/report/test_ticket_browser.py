"""The page shows the ticket that the run's folder holds, in Chromium."""

import re

import pytest

from tests.support.history import Diary, replace_gpu
from tests.support.node import Node
from tests.support.probes import run_module
from tests.support.simulated import measure

GPU_IS_LOST = 15


@pytest.fixture(scope="module")
def shown(browser, tmp_path_factory):
    root = tmp_path_factory.mktemp("tickets")
    lost, short, diary = Node(root / "lost", 2), Node(root / "short"), Diary(root / "reports")
    replace_gpu(lost.gpus[1], 2)
    diary.run({"lost": measure(lost, ["health"])})
    lost.gpus[1].answer("handle", code=GPU_IS_LOST)
    too_few = run_module("health", short, thresholds={"expected_gpu_count": 2})["ansible_facts"]
    hosts = {"lost": measure(lost, ["health"]), "short": too_few | measure(short, ["pcie", "memtest"])}
    folder = diary.folder / diary.run(hosts)["run"]["id"]

    def ticket(host):
        with browser.new_page() as page:
            page.goto(f"{(folder / 'report.html').as_uri()}#node={host}")
            text = page.locator("#ticket").text_content()
        assert text.rstrip("\n") == (folder / f"tickets/{host}.txt").read_text().rstrip("\n")
        return text

    return ticket


def test_a_lost_gpu_has_its_last_known_serial_and_slot(shown):
    gpu = shown("lost").partition("GPU 1: failed\n")[2]
    for words in ("- FAIL gpu.lost", "Serial:        7770000000002 (last known)", "PCI address:   0000:00:07.0"):
        assert words in gpu


def test_a_finding_about_the_node_lists_only_what_failed(shown):
    ticket = shown("short")
    assert "The node:\n- FAIL gpu.count" in ticket
    assert re.findall(r"Found by: +(\w+)", ticket) == ["health"]
    assert "memtest" not in ticket
