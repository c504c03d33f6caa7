"""The report's files in the programs that read them: Chromium and promtool."""

import json
import shutil
import subprocess

import jsonschema
import pytest
from playwright.sync_api import expect

from tests.support.paths import CHECKOUT
from tests.support.reports import SPELLED_OUT, altered, cut_short, mixed_run, sound_and_faulty, write_report
from tests.support.simulated import host_events, twin

expect.set_options(timeout=30_000)
HOSTS = 65


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    sound, faulty = sound_and_faulty(folder)
    run = mixed_run(sound, faulty, nodes=60)
    run.apply(host_events("node20", cut_short(twin(sound, "node20"))))
    run.apply(host_events("node21", altered(twin(sound, "node21"), "stress", fp64_tflops=None)))
    write_report(folder, run)
    return folder


def listed(page):
    return page.locator("#table tbody .host")


def test_filter_and_search(open_page):
    page = open_page()
    expect(listed(page)).to_have_count(50)
    page.click("#show-all")
    expect(listed(page)).to_have_count(HOSTS)
    page.click(".count.fail")
    expect(listed(page)).to_have_text(["node3", "node5", "node6"])
    expect(page.locator("#map .cell:not(.dimmed)")).to_have_count(3)
    page.select_option("#status", "")
    page.select_option("#cause", label="fleet.regression, warned")
    expect(listed(page)).to_have_text(["node3", "node5", "node6", "node4"])
    page.select_option("#cause", "")
    page.fill("#search", "serial-nine")
    expect(listed(page)).to_have_text(["node9"])
    expect(page.locator("#matches")).to_have_text(f"1 of {HOSTS} nodes")


def test_sort(open_page):
    page = open_page()
    page.click("#show-all")
    page.click("#table th:has-text('FP16')")
    expect(listed(page).first).to_have_text("node4")
    page.click("#table th:has-text('FP16')")
    assert listed(page).all_text_contents()[-4] == "node4"  # Only the three nodes without a rate sort after node4.
    page.fill("#search", "node1")
    page.click("#table th:has-text('Node')")
    assert listed(page).all_text_contents()[:2] == ["node1", "node10"]


def test_open_a_node_and_come_back(open_page):
    page = open_page()
    page.click("#map [href='#node=node3']")
    expect(page.locator("#node h1")).to_have_text("node3")
    expect(page.locator(".hop.fail")).to_have_text("Gen5 x8can do Gen5 x16")
    expect(page.locator(".rate.fail").first).to_contain_text("27.5 GB/slowfail < 31.5")
    expect(page.locator(".errors")).to_contain_text("0x500000000")
    expect(page.locator(".course").first).to_be_visible()
    expect(page.locator("#node .cause", has_text="pcie.width")).to_contain_text("measured 8, limit 16")
    page.go_back()
    expect(page.locator("#map")).to_be_visible()


def test_a_memory_test_that_was_cut_short_shows_no_coverage(open_page):
    gpu = open_page("#node=node20").locator(".gpu").first
    expect(gpu).to_contain_text("No result: the test did not finish")
    expect(gpu).not_to_contain_text("No wrong bits")
    expect(gpu.locator(".coverage")).to_have_count(0)


def test_a_ticket_is_copied_whole(open_page):
    page = open_page("#node=node3", permissions=["clipboard-read", "clipboard-write"])
    page.click(".ticket button")
    expect(page.locator(".ticket button")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == page.locator("#ticket").text_content() != ""


def test_a_nodes_own_link(open_page):
    page = open_page("#node=laptop")
    expect(page.locator("#node")).to_contain_text("Did not run: the node has no NVIDIA GPU")
    expect(page.locator(".gpu summary")).to_contain_text("CPU device")
    page.click(".bar >> text=Versions")
    expect(page.locator("#versions")).to_be_in_viewport()


def test_every_node_is_drawn_with_no_gap_showing(open_page):
    page = open_page()
    names = []
    for link in page.locator("#map a").evaluate_all("cells => cells.map(cell => cell.hash)"):
        page.evaluate(
            "link => new Promise(done => { addEventListener('hashchange', () => done()); location.hash = link; })", link
        )
        text = page.locator("#node").text_content()
        assert not [word for word in ("undefined", "null", "NaN", "[object") if word in text], link
        names.append(page.locator("#node h1").text_content())
    assert len(set(names)) == HOSTS
    assert SPELLED_OUT in names


def test_without_javascript(open_page):
    page = open_page(java_script_enabled=False)
    expect(page.locator("#findings")).to_contain_text("reseat the GPU and its riser")
    expect(page.locator("#table tbody tr:visible")).to_have_count(HOSTS)
    expect(page.locator("#search")).to_be_hidden()
    page.click("#map [href='#node=node60']")
    expect(page.locator("tr:target .host")).to_have_text("node60")


@pytest.mark.parametrize("fragment", ["", "#node=node3"])
def test_a_phone_does_not_scroll_sideways(open_page, fragment):
    page = open_page(fragment, viewport={"width": 360, "height": 740})
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_the_dark_theme_survives_a_reload_and_is_light_on_paper(open_page):
    page = open_page(color_scheme="light")
    card = page.locator(".card").first
    page.click("#theme")
    expect(card).not_to_have_css("background-color", "rgb(255, 255, 255)")
    page.reload()
    expect(card).not_to_have_css("background-color", "rgb(255, 255, 255)")
    page.emulate_media(media="print")
    expect(card).to_have_css("background-color", "rgb(255, 255, 255)")


def test_promtool_accepts_the_metrics(need, folder):
    need(shutil.which("promtool"), "promtool (Debian: prometheus)")
    metrics = (folder / "metrics.prom").read_bytes()
    checked = subprocess.run(["promtool", "check", "metrics"], input=metrics, capture_output=True)
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, b"")


def test_a_real_playbooks_report_fits_the_schema(fleet):
    fleet.add("sound")
    fleet.add("no-cupy").missing = ["cupy"]
    played = fleet.play()
    assert fleet.verdicts() == {"sound": "pass", "no-cupy": "error"}, played.stdout
    jsonschema.validate(fleet.report(), json.loads((CHECKOUT / "docs/report.schema.json").read_text()))
