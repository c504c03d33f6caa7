"""A delivery through the real playbooks to its two pages in Chromium: a baseline, a retest and the merges."""

import re
import subprocess

import pytest
from playwright.sync_api import expect

from tests.support.acceptance import Acceptance, judged
from tests.support.fleet import Fleet
from tests.support.history import replace_gpu
from tests.support.host import make_a_server
from tests.support.node import Node
from tests.support.rdma import fit_nics
from tests.support.reports import altered, unreachable, write_report
from tests.support.simulated import as_run, measure, twin

expect.set_options(timeout=30_000)
NEW_SERIAL = "7770000000001"


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Return each step's run folder. One node's bad GPU is replaced, and another's narrow PCIe link is repaired."""
    fleet, folders = Fleet(tmp_path_factory.mktemp("fleet")), {}
    fleet.vars |= {"gpu_validate_probes": ["health", "host", "pcie", "memtest"], "gpu_validate_expected_gpu_count": 1}
    _, bad, narrow = (
        make_a_server(fleet.add(name, 1, "direct", gpu_validate_rack="r1")) for name in ("a1", "a2", "a3")
    )

    def step(name, code, *arguments, **variables):
        ended = fleet.play(*arguments, **variables)
        assert ended.returncode == code, ended.stdout
        folders[name] = fleet.latest.resolve()

    bad.gpu.stuck_at_zero = [(1 << 20, 3)]
    narrow.gpu.trained_at(5, 8)
    step("first", 2, "validate")
    bad.gpu.stuck_at_zero = []
    replace_gpu(bad.gpu, 1)
    narrow.gpu.trained_at(5, 16)
    step(
        "retest",
        0,
        "validate",
        "--limit",
        f"@{folders['first']}/retest.txt",
        gpu_validate_baseline=str(folders["first"]),
    )
    step("listed", 0, "report", gpu_report_from=[str(folders["first"]), str(folders["retest"])])
    step("history", 0, "report", gpu_report_from="history")
    step("judged again", 0, "report", gpu_report_from=str(folders["history"]), gpu_history=False)
    step("all again", 0, "validate")
    return folders


@pytest.fixture
def page(browser):
    """Fails the test if a page logs or raises anything, or asks for anything but its own file."""
    page, trouble = browser.new_page(), []
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", trouble.append)
    page.on("request", lambda request: request.is_navigation_request() or trouble.append(request.url))
    yield page
    page.close()
    assert trouble == []


def test_the_first_run_is_no_acceptance(page, runs):
    page.goto((runs["first"] / "acceptance.html").as_uri())
    expect(page.locator("h1")).to_have_text("Not accepted: 2 of 3 nodes are unfit or untested")
    expect(page.locator("#obstacles tr", has_text="memtest.errors")).to_contain_text("a2")
    expect(page.locator("#signatures")).to_contain_text("This is not an acceptance")


def test_the_retest_covers_only_its_nodes(page, runs):
    page.goto((runs["retest"] / "acceptance.html").as_uri())
    expect(page.locator("h1")).to_contain_text("Part of the fleet: these 2 nodes")
    expect(page.locator("#scope")).to_contain_text("a[2-3]")
    expect(page.locator("#scope")).to_contain_text("gpu_report_from=history")


@pytest.mark.parametrize("step", ["listed", "history", "judged again", "all again"])
def test_every_route_ends_in_an_acceptance_that_tells_of_the_repairs(page, runs, step):
    page.goto((runs[step] / "acceptance.html").as_uri())
    expect(page.locator("h1")).to_contain_text("These 3 nodes are fit for acceptance")
    found, cleared = (f"run {runs[name].name}" for name in ("first", "retest"))
    for check, host, words in (("memtest.errors", "a2", f"now {NEW_SERIAL}"), ("pcie.width", "a3", "unchanged")):
        cells = page.locator("#repairs tr", has_text=check).locator("td")
        expect(cells).to_contain_text([host, found, words, cleared])
    expect(page.locator("#serials div", has_text=NEW_SERIAL)).to_contain_text("rack r1 · chassis CH-a2")


@pytest.mark.parametrize("step", ["retest", "listed", "history"])
def test_the_report_shows_the_change_and_the_new_gpu(page, runs, step):
    address = (runs[step] / "report.html").as_uri()
    page.goto(address)
    expect(page.locator("h1").first).to_contain_text("No node failed")
    expect(page.locator("#changes")).to_contain_text("a2")
    page.goto(f"{address}#node=a2")
    expect(page.locator("#node")).to_contain_text(NEW_SERIAL)


@pytest.mark.parametrize(
    ("step", "behind_it"),
    [
        ("first", []),
        ("listed", ["first", "retest"]),
        ("judged again", ["first", "retest", "history"]),
        ("all again", ["first", "retest"]),
    ],
)
def test_sha256sum_gives_every_digest(runs, step, behind_it):
    def digest(folder):
        return subprocess.check_output(["sha256sum", folder / "results.jsonl"], text=True).split()[0]

    printed = [(row[0].split()[0], row[2]) for row in Acceptance.in_folder(runs[step]).rows("runs")]
    assert printed == [(runs[name].name, digest(runs[name])) for name in (*behind_it, step)]


@pytest.fixture(scope="module")
def delivery(tmp_path_factory):
    """24 nodes of eight GPUs and eight cards, with names of 60 characters."""
    folder = tmp_path_factory.mktemp("delivery")
    node = make_a_server(Node(folder / "node", 8, "switches"))
    fit_nics(node)
    facts = measure(node, ("health", "host", "network", "pcie", "memtest", "stress"))
    names = [f"gpu{number:02d}".ljust(60, "x") for number in range(24)]
    write_report(folder, as_run({name: twin(facts, name) for name in names}))
    return folder / "acceptance.html"


@pytest.mark.parametrize("paper", ["A4", "Letter"])
def test_a_delivery_prints_on_a_few_sheets_and_nothing_is_cut_off(page, delivery, paper):
    page.goto(delivery.as_uri())
    assert len(re.findall(rb"/Type /Page\b", page.pdf(format=paper))) in (3, 4)
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 680, "height": 1000})
    assert page.evaluate("document.documentElement.scrollWidth") <= 680


@pytest.fixture(scope="module")
def faulty_delivery(tmp_path_factory):
    """Six nodes: two copy slowly at different rates, one has a narrow link, one is waived and one is unreachable."""
    folder = tmp_path_factory.mktemp("faulty")
    facts = measure(make_a_server(Node(folder / "node", 2, "direct")), ("health", "host", "pcie", "memtest"))
    hosts = {f"gpu{number}": twin(facts, f"gpu{number}") for number in range(1, 6)}
    for name, rate in (("gpu1", 11.0), ("gpu2", 22.0), ("gpu4", 25.0)):
        hosts[name] = altered(hosts[name], "pcie", h2d_gbs=rate)
    hosts["gpu3"]["gpu_pcie"]["gpus"][1]["hops"][-1]["width"] = 8
    run = judged(as_run(hosts | {"gpu6": {}}).apply([unreachable("gpu6")]), expected_pcie_width=16)
    waivers = [{"check": "pcie.bandwidth", "reason": "Riser on order"}]
    write_report(folder, judged(run, ["gpu4"], waivers=waivers, expected_pcie_width=16))
    return folder / "acceptance.html"


@pytest.mark.parametrize(("media", "width"), [("screen", 1200), ("screen", 660), ("screen", 360), ("print", 680)])
def test_each_figure_is_in_view_with_its_own_nodes(page, faulty_delivery, media, width):
    page.emulate_media(media=media)
    page.set_viewport_size({"width": width, "height": 800})
    page.goto(faulty_delivery.as_uri())
    for rate, name in (("11.0 GB/s", "gpu1"), ("22.0 GB/s", "gpu2")):
        expect(page.locator("#obstacles tr", has_text=rate).locator("td").last).to_have_text(name)
    cells = page.locator("#order tr", has_text="Differs").locator("td")
    expect(cells).to_have_text(["16", re.compile("^8 under load"), "Differs", "gpu3"])
    rightmost = "Math.max(...[...document.querySelectorAll('td, th, i')].map(e => e.getBoundingClientRect().right))"
    assert page.evaluate(rightmost) <= width
    assert page.evaluate("document.documentElement.scrollWidth") <= width
