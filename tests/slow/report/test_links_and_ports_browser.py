"""The page's heat map of links and its table of ports, in Chromium."""

import re

import pytest
from playwright.sync_api import expect

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.problem import CRASHED, problem
from tests.support.joined import register, with_links, with_ports
from tests.support.node import Node
from tests.support.reports import HOSTILE, SPELLED_OUT, write_report
from tests.support.simulated import as_run, measure, twin

expect.set_options(timeout=30_000)
NO_RESULT = dict.fromkeys(("push_gbs", "swap_gbs", "lag_us")) | {"tested": False, "problem": problem(CRASHED, "Died.")}
ONE_OF_EACH = {
    (0, 1): {"push_gbs": 150.0},
    (0, 2): {"push_gbs": 250.0},
    (0, 3): {"push_gbs": 350.0},
    (0, 4): NO_RESULT,
    (0, 5): None,
    (0, 6): {"push_gbs": None},
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    two, eight, sixteen = (measure(Node(folder / str(count), count), ("health",)) for count in (2, 8, 16))
    with pytest.MonkeyPatch.context() as patch:
        register(patch.setitem)
        mixed = with_links(twin(eight, "mixed"), lambda *ends: ONE_OF_EACH.get(ends, {}))
        hosts = {
            "two": with_ports(with_links(two), firmware=HOSTILE),
            "sixteen": with_links(sixteen),
            "mixed": with_ports(mixed, (45.0, 12.0, None, 45.0), "28.39.2048"),
            "lagging": with_links(twin(eight, "lagging"), lambda *ends: {"lag_us": 4.0} if 3 in ends else {}),
            "dead": with_links(twin(two, "dead"), lambda *_: NO_RESULT),
        }
        write_report(folder, as_run(hosts))
    return folder


@pytest.fixture
def open_node(browser, folder):
    """Fails the test if the page logs or raises anything."""
    page, trouble = browser.new_page(), []
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", trouble.append)

    def opened(name):
        page.goto(f"{(folder / 'report.html').as_uri()}#node={name}")
        return page

    yield opened
    page.close()
    assert trouble == []


def test_each_kind_of_cell_has_a_sign_and_the_legend_has_the_floors(open_node):
    page = open_node("mixed")
    shown = page.locator(".heat:visible")
    expect(shown.locator("thead th")).to_have_text(["GPU", *"01234567"])
    cells = ["", "✕150", "!250", "◆350", "?", "\N{EN DASH}", "·", "400"]
    expect(shown.locator("tbody tr").first.locator("td")).to_have_text(cells)
    for words in ("Wire: fail < 200, warn < 300", "No result", "No link", "An outlier"):
        expect(shown.locator(".heat-legend")).to_contain_text(words)
    expect(page.locator("details.card")).to_have_count(8)


def test_the_switch_changes_the_metric_and_a_cell_opens_its_link(open_node):
    page = open_node("mixed")
    page.click(".switch >> text=Swap")
    cell = page.locator(".heat:visible button").first
    expect(cell).to_have_text("780")
    expect(cell).to_have_class(re.compile("ring-fail"))
    cell.click()
    expect(page.locator(".chosen-link .rate.fail")).to_contain_text("150 GB/s")


def test_a_link_whose_cell_is_low_in_the_window_comes_into_view_and_into_the_address(open_node):
    page = open_node("mixed")
    cell = page.locator(".heat:visible button").first
    cell.evaluate("cell => cell.scrollIntoView({block: 'end'})")
    cell.click()
    for _ in ("chosen", "reloaded"):
        expect(page.locator(".chosen-link summary")).to_be_in_viewport(ratio=1)
        expect(page.locator(".chosen-link .rate.fail")).to_contain_text("150 GB/s")
        page.reload()


def test_the_map_opens_on_the_metric_that_is_marked(open_node):
    page = open_node("lagging")
    expect(page.locator(".heat:visible figcaption")).to_contain_text("Lag")
    expect(page.locator(".heat:visible td .is-outlier")).to_have_count(14)


def test_a_ports_row_joins_two_probes(open_node):
    page = open_node("mixed")
    headings = ["Status", "Port", "Card", "Plug rateGbit/s", "EchoGB/s", "State", "Firmware"]
    expect(page.locator(".ports th")).to_have_text(headings)
    slow, down = (page.locator(".port").nth(place).locator("td") for place in (1, 2))
    expect(slow).to_contain_text(["failed", "nic1/1", "Toy NIC", "400", "12.0fail < 20.0", "ACTIVE", "28.39.2048"])
    expect(down).to_contain_text(["nic2/1", "\N{EN DASH}", "\N{EN DASH}", "DOWN"])
    expect(open_node("two").locator(".ports td").last).to_have_text(SPELLED_OUT)


def test_a_search_opens_a_port(open_node):
    page = open_node("mixed")
    page.click("text=← Fleet")
    page.fill("#search", "nic1/1 28.39")
    expect(page.locator("#table tbody .host")).to_have_text(["mixed"])
    page.click("#table tbody .host")
    expect(page.locator(".ports .sought")).to_contain_text("nic1/1")
    expect(page.locator(".ports .sought")).to_be_in_viewport()


def test_a_marked_link_or_port_has_its_finding_beside_it(open_node):
    page = open_node("mixed")
    expect(page.locator(".port:has-text('nic1/1') + .port-findings")).to_contain_text("12.0")
    page.click(".heat:visible .is-error:is(button)")
    expect(page.locator(".chosen-link summary")).to_contain_text("worker.crashed")
    expect(page.locator(".chosen-link .beside")).to_contain_text("Died.")


@pytest.mark.parametrize(("name", "links"), [("two", 2), ("dead", 2), ("mixed", 55), ("sixteen", 240)])
def test_any_node_fits_a_phone_and_shows_no_gap(open_node, name, links):
    page = open_node(name)
    page.set_viewport_size({"width": 360, "height": 740})
    expect(page.locator(".heat:visible button")).to_have_count(links)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    text = page.locator("#node").inner_html()
    assert not [word for word in ("undefined", "null", "NaN", "Infinity", "[object") if word in text]


def test_paper_has_every_metric(open_node):
    page = open_node("mixed")
    page.emulate_media(media="print")
    expect(page.locator(".heat:visible")).to_have_count(3)
    expect(page.locator(".switch")).to_be_hidden()
