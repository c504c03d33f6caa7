"""The page's heat map of nodes by rails, and a node's pairs, in Chromium."""

import json

import jsonschema
import pytest
from playwright.sync_api import expect

from benchmarks.network_model import Network
from tests.support.node import Node
from tests.support.paths import CHECKOUT
from tests.support.reports import altered, write_report
from tests.support.simulated import as_run, measure, twin

expect.set_options(timeout=30_000)
NODES, DOMAIN = 40, ".hall-1.example.com"


def host(number):
    return f"accelerator-{number}{DOMAIN}"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    sound = measure(Node(folder / "node", 2), ("health",))
    records = Network(
        {host(number): f"r{number // 8}" for number in range(NODES)},
        ports={(host(5), 1): 0.4, (host(10), 0): "corrupts", (host(39), 2): 0.75},
        nodes={host(19): "corrupts", host(28): "dies"},
    ).play()
    hosts = {name: twin(sound, name) | {"gpu_internode": record} for name, record in records.items()}
    hosts[host(NODES)] = altered(twin(sound, "unfit"), "health", tested=False)
    write_report(folder, as_run(hosts))
    return folder


@pytest.fixture
def page(open_page):
    return open_page(viewport={"width": 360, "height": 740})


def row(page, number):
    return page.locator(f"#network tr:has(th[title^='{host(number)}:'])")


def test_no_bad_or_untested_node_looks_passed(page):
    names = page.locator("#network tbody th")
    assert names.all_text_contents()[:6] == [f"accelerator-{number}" for number in (5, 10, 19, 28, 39, 0)]
    page.click("#network >> text=Show all 41")
    for number, status, cells in (
        (5, "failed", ["46.0", "✕18.4", *["46.0"] * 6]),
        (10, "failed", ["?", *["46.0"] * 7]),
        (19, "failed", ["?"] * 8),
        (28, "untested", ["\N{EN DASH}"] * 8),
        (39, "warned", ["46.0", "46.0", "!34.5", *["46.0"] * 5]),
        (0, "passed", ["46.0"] * 8),
        (NODES, "skipped", ["\N{EN DASH}"] * 8),
    ):
        expect(row(page, number).get_by_role("img")).to_have_attribute("aria-label", status)
        expect(row(page, number).locator("td")).to_have_text(cells)
    assert page.locator("#network .scrolls").evaluate("map => map.scrollWidth === map.clientWidth")


def test_a_cell_opens_its_node_and_the_pairs_say_what_was_wrong(page):
    for number, words in (
        (5, "✕ slow: 18.4 GB/s"),
        (10, "✕ wrong data"),
        (19, "did badly in every pair"),
        (28, "left the rounds"),
    ):
        row(page, number).locator("button").first.click()
        expect(page.locator("#node h1")).to_have_text(host(number))
        expect(page.locator("#node :is(dd, td)", has_text=words).first).to_be_visible()
        expect(page.locator("summary", has_text="Pair").first).to_contain_text("set aside")
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        assert not [word for word in ("undefined", "null", "NaN") if word in page.locator("#node").inner_html()]
        page.go_back()


def test_a_red_cell_opens_its_port(page):
    row(page, 5).locator(".is-fail").click()
    expect(page.locator(".sought")).to_contain_text("mlx5_1/1")
    expect(page.locator(".sought code").first).to_be_in_viewport()
    expect(page.locator(".sought td", has_text="18.4").first).to_be_in_viewport(ratio=1)


def test_a_pair_that_was_set_aside_names_the_port_to_blame(page):
    row(page, 5).locator("button").first.click()
    pair = page.locator(".gpu", has=page.locator("summary", has_text="set aside")).first
    expect(pair.locator(".beside", has_text="internode.bandwidth")).to_contain_text("On port mlx5_1/1")


def test_the_report_fits_its_schema(folder):
    schema = json.loads((CHECKOUT / "docs/report.schema.json").read_text())
    jsonschema.validate(json.loads((folder / "report.json").read_text()), schema)
