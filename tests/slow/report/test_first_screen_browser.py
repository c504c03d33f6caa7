"""What the page says of faulty parts, of the gate and of a patrol, in a window of any width and on paper."""

import copy
import functools
import re

import pytest
from playwright.sync_api import expect

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.info import gpu_identity
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._gate.turns import initial_turn
from tests.support.alerts import gate_event
from tests.support.history import Diary
from tests.support.node import Node
from tests.support.reports import altered, mixed_run, write_report
from tests.support.simulated import as_run, host_events, measure, twin

expect.set_options(timeout=30_000)
LAPTOP, PAPER = {"width": 1280, "height": 800}, {"width": 703, "height": 1030}
PROBES = ("health", "pcie", "memtest", "replay", "nccl", "stress")
LINES_OF_TEXT = """all => all.map(each => {
    const range = document.createRange();
    range.selectNodeContents(each);
    return range.getClientRects().length;
})"""


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    """A sound node, and one whose GPU 0 has a narrow link and whose GPU 1 has a stuck bit."""
    sound, faulty = (Node(tmp_path_factory.mktemp(name), 2, "switches") for name in ("sound", "faulty"))
    faulty.gpus[0].trained_at(5, 8)
    faulty.gpus[1].stuck_at_zero = [(20 << 30, 3)]
    return measure(sound, PROBES), measure(faulty, ("health", "pcie", "memtest", "stress"))


@pytest.fixture(scope="module")
def folder(tmp_path_factory, measured):
    """An onboarding with no scheduler. Two nodes have the same two faults, and gpu14 replays a step wrongly."""
    sound, faulty = measured
    hosts = {f"gpu{number}": twin(faulty if number < 13 else sound, str(number)) for number in range(11, 17)}
    replayed = hosts["gpu14"]["gpu_replay"]["gpus"][1]
    replayed["step_digests"] = replayed["step_digests"][::-1]
    hosts["gpu15"]["gpu_nccl"]["groups"][0]["nccl_version"] = "2.21.5"
    run = as_run(hosts)
    run.apply(gate_event(name, "held", scheduler=None, reason="fail") for name in ("gpu11", "gpu12", "gpu14"))
    write_report(folder := tmp_path_factory.mktemp("report"), run)
    return folder


@pytest.fixture(scope="module")
def patrol(tmp_path_factory, measured):
    sound, run = measured[0], as_run({})
    passive = {key: sound[key] for key in ("gpu_info", "gpu_health")}
    run.apply([*host_events("loaded", twin(sound, "a"), turn=initial_turn("patrol")), gate_event("loaded", "admitted")])
    for name, last_load, is_due in (("busy", "2026-02-27T08:00:00Z", False), ("overdue", None, True)):
        turn = initial_turn("patrol", "it has a job", last_load, is_due)
        run.apply(host_events(name, twin(passive, name), level="passive", turn=turn))
        run.apply([gate_event(name, "deferred", last_load=last_load, overdue=is_due, reason="not loaded")])
    write_report(folder := tmp_path_factory.mktemp("patrol"), run)
    return folder


@pytest.fixture(scope="module")
def mixed(tmp_path_factory, measured):
    """A run with changes, a gate, and a cause that has more messages than the page lists."""
    run = mixed_run(*copy.deepcopy(measured))
    lost = ({"check": "gpu.lost", "message": f"Message {number}."} for number in range(30))
    run.apply({"event": "problem", "host": f"lost{number}", "problem": each} for number, each in enumerate(lost))
    run.apply([gate_event("node3", "held", reason="fail: pcie.width on 0000:1d:00.0 " * 5, changes=["drain"])])
    del run.hosts[next(name for name in run.hosts if "<" in name)]
    write_report(folder := tmp_path_factory.mktemp("mixed"), run)
    return folder


@pytest.fixture
def open_page(open_page):
    return functools.partial(open_page, viewport=LAPTOP)


def test_each_part_has_its_fault_in_words_and_one_step_which_applies_to_both_nodes(open_page, folder):
    row = open_page().locator(".to-do").first
    expect(row.locator(".who")).to_contain_text(re.compile(r"Both nodes:\s+gpu11 ticket\s+gpu12 ticket"))
    memory, link = row.locator(".fault").all()
    expect(memory.locator(".symptom")).to_contain_text(re.compile(r"GPU 1:\s+\d+ wrong bits"))
    expect(memory.locator("code")).to_have_text("memtest.errors, stress.hot_memory")
    expect(memory.locator(".step")).to_contain_text("Take the GPU out of service")
    expect(link.locator(".symptom")).to_contain_text(re.compile(r"GPU 0:\s+Link .* runs at x8"))
    expect(link.locator(".step")).to_contain_text("reseat the GPU and its riser")
    names = row.locator(".who").bounding_box()
    assert names["y"] + names["height"] <= memory.bounding_box()["y"]
    for name in ("report.html", "report.txt", "tickets/gpu11.txt"):
        assert "Check cooling" not in (folder / name).read_text()


def test_a_later_passive_run_still_gives_the_remedy_and_every_test_that_must_pass(open_page, measured, tmp_path):
    diary = Diary(tmp_path)
    hosts = {name: twin(measured[1], name) for name in ("kept", "swapped")}
    diary.run(hosts)
    found_on = diary.now[:10]
    for fact in hosts["swapped"].values():
        fact["gpus"][1]["uuid"] = "GPU-00000009-0000-4000-8000-000000000000"
    diary.run({name: {key: hosts[name][key] for key in ("gpu_info", "gpu_health")} for name in hosts}, level="passive")
    page = open_page(within=tmp_path / "latest")
    kept, swapped = (page.locator(".to-do", has_text=name).locator(".fault", has_text="GPU 1") for name in hosts)
    expect(kept.locator(".symptom")).to_contain_text(re.compile(rf"Not cleared since {found_on}: \d+ wrong bits"))
    expect(kept.locator(".step")).to_contain_text("Take the GPU out of service")
    kept.get_by_text("What must pass").click()
    expect(kept.locator(".retests p:visible")).to_contain_text(["must pass here: memtest", "must pass here: stress"])
    expect(swapped).to_contain_text("the new one has not passed")
    expect(swapped).not_to_contain_text("out of service")


def test_a_gpu_with_two_unrelated_faults_has_both_in_words(open_page, measured, tmp_path):
    facts = copy.deepcopy(measured[1])
    sound, stuck = facts["gpu_memtest"]["gpus"]
    facts["gpu_memtest"]["gpus"][0] = stuck | gpu_identity(sound)
    write_report(tmp_path, as_run({"both": altered(facts, "memtest")}))
    symptoms = open_page(within=tmp_path).locator(".symptom", has_text="GPU 0")
    expect(symptoms).to_contain_text(["wrong bits", "runs at x8"])


def test_the_first_screen_says_that_nothing_was_drained(open_page, folder):
    page = open_page()
    expect(page.get_by_role("note").filter(has_text="Nothing was drained.")).to_be_in_viewport(ratio=1)
    expect(page.locator(".decision")).to_have_text(["would be held"] * 2)
    assert "Gate: 3 would be held." in (folder / "report.txt").read_text()


def test_a_replays_digests_are_called_digests(open_page, folder):
    page = open_page()
    page.locator(".to-do", has_text="gpu14").locator(".part").click()
    expect(page.locator(".sought")).to_contain_text(re.compile(r"GPU 1.*Replayed\d+ steps"))
    digests = re.compile(r"digest [0-9a-f]{16}, the majority's digest [0-9a-f]{16}")
    expect(page.locator("#node .cause", has_text="replay.unlike_twins").locator(".extent")).to_have_text(digests)
    assert digests.search((folder / "tickets/gpu14.txt").read_text())


def test_a_search_finds_a_pcie_switch_and_nccls_version(open_page, measured):
    page, switch = open_page(), measured[0]["gpu_pcie"]["gpus"][1]["hops"][0]["upstream"]
    page.fill("#search", switch)
    expect(page.locator(".hit")).to_have_text([f"GPU 1 · PCIe switch: {switch}"] * 6)
    for query in ("2.21.5", "NCCL version 2.21.5"):
        page.fill("#search", query)
        expect(page.locator("#table .host")).to_have_text(["gpu15"])


def test_a_patrol_shows_which_nodes_it_did_not_load_and_their_last_load(open_page, patrol):
    page = open_page(within=patrol)
    expect(page.get_by_role("note").filter(has_text="Not all loaded")).to_contain_text("put 1 node under load")
    expect(page.get_by_text("Passive only")).to_have_count(0)
    expect(page.locator(".count .of-which")).to_have_text(["1 not loaded"] * 2)
    busy, loaded, overdue = page.locator("#map .cell").all()
    expect(busy).to_contain_text("not loaded since 2026-02-27")
    expect(overdue).to_contain_text("never loaded")
    assert len({cell.evaluate("cell => getComputedStyle(cell).backgroundColor") for cell in (busy, loaded)}) == 2
    page.select_option("#status", "not-loaded")
    expect(page.locator("#table .host")).to_have_text(["overdue", "busy"])
    busy.click()
    expect(page.locator("#node .missed-load")).to_have_text("Not loaded since 2026-02-27.")


def test_paper_has_every_finding_whole_names_and_the_filter(open_page, mixed):
    page = open_page("#nodes&q=node1&status=pass", within=mixed, viewport=PAPER)
    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    printed = page.locator("#findings").inner_text()
    assert [printed.count(f"Message {number}.") for number in range(30)] == [1] * 30
    assert "Device-to-host copies run at" in printed
    expect(page.locator("#filter-in-words")).to_contain_text('the search "node1" and the status passed: 4 of 46 nodes')
    names = page.locator(".host:visible, #map .cell > span:first-child")
    assert set(names.evaluate_all(LINES_OF_TEXT)) == {1}
    assert page.evaluate("document.documentElement.scrollWidth") == PAPER["width"]
    page.evaluate("dispatchEvent(new Event('afterprint'))")
    expect(page.locator(".all-instances, #fleet details[open], #filter-in-words:visible")).to_have_count(0)


def test_in_a_narrow_window_nothing_is_cut_off_without_a_sign(open_page, mixed):
    page = open_page(within=mixed)
    for width in (360, 660, 780, 920):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") == width
        shown = page.locator(".bar a, #changes td:visible, #gate td:visible")
        assert max(shown.evaluate_all("all => all.map(each => each.getBoundingClientRect().right)")) <= width
        expect(page.locator("#nodes .scrolls")).to_have_class(re.compile("is-cut"))
        page.click("#to-search")
        expect(page.locator("#search")).to_be_focused()
        expect(page.locator("#search")).to_be_in_viewport(ratio=1)
