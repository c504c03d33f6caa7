"""An operator's jobs with the page, in Chromium: triage, search, links, racks, a phone and paper."""

import copy
import functools
import json
import re
from urllib.parse import unquote, urlsplit

import pytest
from playwright.sync_api import expect

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.finding import CHECKS
from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.problem import CRASHED, problem
from tests.support.alerts import gate_event
from tests.support.host import make_a_server
from tests.support.node import Node
from tests.support.racks import racked_run
from tests.support.rdma import fit_nics
from tests.support.reports import altered, unreachable, write_report
from tests.support.simulated import as_run, host_events, measure, twin

expect.set_options(timeout=30_000)
LAPTOP, PHONE = {"width": 1280, "height": 800}, {"width": 360, "height": 740}
PAPER = {"width": 703, "height": 1030}  # A4 within the page's margins
LONG = "gpu-worker-production-training-0042.hall-7.dc-east.example.io"
ODD = "a&b é%"
FAULTS = [
    *("gpu.lost", "gpu.missing", "gpu.hung", "gpu.fault", "ecc.fault", "driver.not_loaded", "driver.mismatch"),
    *("driver.too_old", "fabric.not_ready", "gpu.none", "gpu.busy", "gpu.hidden", "gpu.no_memory", "runtime.library"),
    *("runtime.setup", "worker.crashed", "node.locked", "run.incomplete", "input.invalid", "host.unreachable"),
]


def fault(host, check, message="It went wrong."):
    return {"event": "problem", "host": host, "problem": {"check": check, "message": message}}


def with_xid(facts, code, template):
    """`template` is a health record whose log holds one Xid."""
    facts["gpu_health"]["node"]["kernel_log"] = log = copy.deepcopy(template["node"]["kernel_log"])
    log["events"][0]["code"] = code
    return altered(facts, "health")


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    """A sound server's facts, and its health after an Xid on GPU 5."""
    node = make_a_server(Node(tmp_path_factory.mktemp("nodes") / "server", 8, "switches"))
    fit_nics(node)
    sound = measure(node, ("health", "host", "network"))
    node.log += f"[ 4000.0] NVRM: Xid (PCI:{node.gpus[5].address[:-2]}): 79, GPU has fallen off the bus.\n"
    return sound, measure(node, ("health",))["gpu_health"]


@pytest.fixture(scope="module")
def hosts(measured):
    sound, logged = measured
    hosts = {name: twin(sound, name) for name in (*(f"n{number}" for number in range(1, 61)), LONG, ODD)}
    for name, facts in hosts.items():
        facts["gpu_host"]["node"]["chassis_serial"] = f"CH-{name}"
        for gpu in facts["gpu_info"]["gpus"]:
            gpu["serial"] = f"SN-{name}-{gpu['index']}"
    for name, code in (("n2", 79), ("n3", 790), ("n4", 179), ("n5", 48), (LONG, 119)):
        hosts[name] = with_xid(hosts[name], code, logged)
    hosts["n5"]["gpu_info"]["gpus"][0]["serial"] = "SN-79"
    hosts["n6"] = json.loads(
        json.dumps(hosts["n6"]).replace(sound["gpu_info"]["gpus"][5]["pci_address"], "0000:3b:00.0")
    )
    hosts["n7"]["gpu_info"]["gpus"][3] |= {"vbios_version": "96.00.E1.00.01", "part_number": "2330-885-A9"}
    hosts["n13"]["gpu_host"]["node"]["bios_version"] = "2.7"
    hosts["n14"]["gpu_network"]["ports"][2]["guid"] = "b83f:d203:004a:5e6c"
    hosts["n8"]["gpu_info"]["driver_version"] = "575.57.08"
    hosts["n9"] = altered(hosts["n9"], "health", tested=False, problem=problem(CRASHED, "The worker was killed."))
    hosts["n10"]["gpu_health"]["node"]["problem"] = problem(CRASHED, "The node's worker was killed.")
    hosts["n10"] = altered(hosts["n10"], "health", tested=False)
    return hosts


@pytest.fixture(scope="module")
def folder(tmp_path_factory, hosts):
    run = as_run(hosts).apply([fault("n11", "gpu.lost"), fault("n11", "driver.mismatch"), fault("n12", "gpu.hung")])
    run.apply([unreachable("away/1"), gate_event("n11", "held")])
    for number in range(1, 61):
        run.hosts[f"n{number}"].plan["rack"] = ("r1", "r2", "r10")[(number - 1) // 20]
    write_report(folder := tmp_path_factory.mktemp("report"), run)
    return folder


@pytest.fixture
def open_page(open_page):
    return functools.partial(open_page, viewport=LAPTOP)


def listed(page):
    return page.locator("#table tbody .host")


def to_do(page, host):
    return page.locator(".to-do", has=page.get_by_role("link", name=host, exact=True))


def test_the_first_screen_says_what_to_do_with_each_unfit_node(open_page, folder):
    page, report = open_page(), json.loads((folder / "report.json").read_text())
    unfit = {name: host for name, host in report["hosts"].items() if host["status"] in ("fail", "error")}
    assert sorted(page.locator("#to-do .host").all_text_contents()) == sorted(unfit)
    for name, host in unfit.items():
        expect(to_do(page, name)).to_be_in_viewport(ratio=1)
        actions = {found["action"] for found in host["findings"] if found["status"] in ("fail", "error")}
        assert set(to_do(page, name).locator(".step").all_text_contents()) == actions
    expect(to_do(page, "n11").locator(".step")).to_have_count(2)
    expect(to_do(page, "n11").locator(".decision")).to_have_text("held")
    expect(to_do(page, "n2")).to_contain_text(re.compile(r"GPU 5:\s+Xid 79: .*\s+xid.fatal"))


def test_a_dozen_kinds_of_fault_fit_the_first_screen(open_page, tmp_path):
    write_report(tmp_path, as_run({}).apply(fault(f"gpu{place}", check) for place, check in enumerate(FAULTS)))
    page = open_page(within=tmp_path)
    for place, check in enumerate(FAULTS):
        expect(to_do(page, f"gpu{place}")).to_contain_text(CHECKS[check].action)
    expect(page.locator(".to-do").nth(11)).to_be_in_viewport(ratio=1)


@pytest.mark.parametrize("scripts", [True, False])
def test_whatever_says_more_can_be_opened(open_page, tmp_path, scripts):
    alike = [fault(f"gpu{place}", "gpu.lost", f"Message {place % 30}.") for place in range(500)]
    pairs = [(first, second) for first in FAULTS[1:6] for second in FAULTS[6:12]]
    distinct = [fault(f"odd{place}", check) for place, pair in enumerate(pairs) for check in pair]
    write_report(tmp_path, as_run({}).apply([*alike, *distinct]))
    page = open_page(within=tmp_path, java_script_enabled=scripts)
    expect(page.locator(".to-do").nth(3)).to_be_in_viewport()
    said = page.locator("#fleet").get_by_text(re.compile(r"\d more"))
    assert set(said.evaluate_all("all => all.map(each => each.tagName)")) == {"SUMMARY"}
    page.click("#to-do >> text=and 492 more")
    page.click("#to-do >> text=and 7 more nodes")
    expect(page.locator("#to-do .host:visible")).to_have_count(530)
    page.click("#findings >> text=and 27 more messages")
    expect(page.locator("#findings").get_by_text("Message 22.")).to_be_visible()


def test_the_tickets_and_the_acceptance_record_are_linked(open_page, folder):
    page = open_page()
    links = page.locator(".ticket-file").evaluate_all("all => all.map(each => each.href)")
    assert {unquote(urlsplit(link).path) for link in links} == set(map(str, (folder / "tickets").iterdir()))
    page.click("text=Acceptance record")
    expect(page).to_have_url((folder / "acceptance.html").as_uri())


@pytest.mark.parametrize(("key", "what"), [("serial", "Serial"), ("uuid", "UUID"), ("pci_address", "PCI address")])
def test_a_hit_opens_the_gpu_that_matched(open_page, hosts, key, what):
    page, text = open_page(), hosts["n6"]["gpu_info"]["gpus"][5][key]
    page.fill("#search", text)
    expect(page.locator(".hit")).to_have_text([f"GPU 5 · {what}: {text}"])
    listed(page).click()
    for _ in ("opened", "reloaded"):
        expect(page.locator(".gpu[open] summary b", has_text="GPU")).to_have_text(["GPU 5"])
        expect(page.locator(".sought summary")).to_be_in_viewport(ratio=1)
        page.reload()


@pytest.mark.parametrize(
    ("queries", "found"),
    [
        (["Xid 79", "xid79", "XID: 79", "r1 Xid 79"], ["n2"]),
        (["Xid 7", "SXid 79", "r10 Xid 79", "[", "00000001:3B:00.0"], []),
        (["00000000:3B:00.0", "0000:3b:00.0", "3b:00.0", "(PCI:0000:3b:00):"], ["n6"]),
        (["96.00.E1.00.01", "vbios 96.00.e1.00.01", "2330-885-A9"], ["n7"]),
        (["575.57.08", "driver 575.57.08"], ["n8"]),
        (["CH-n1", "chassis serial CH-n1", " SN-n1-0 "], ["n1"]),
        (["    Serial Number                         : SN-n1-0", "Serial Number: CH-n1"], ["n1"]),
        (["Bus Id   : 00000000:3B:00.0"], ["n6"]),
        (["BIOS 2.7", "Version: 2.7"], ["n13"]),
        (["b83f:d203:004a:5e6c", "b83fd203004a5e6c", "Port GUID: 0xb83fd203004a5e6c"], ["n14"]),
        (["n[1,9-11]", "n1,n[9-11]", "n1, n9, n[10-11]", "r1 n[1,9-11,30]"], ["n1", "n9", "n10", "n11"]),
        (["n1 n9", "N9  n1"], ["n1", "n9"]),
        (["gpu-worker-production-training-[0040-0049]"], [LONG]),
        (["n[01-09]", "n[9-1]", "x[1-999999999]", "," * 3], []),
        (["r1", "rack r1"], [f"n{number}" for number in range(1, 21)]),
    ],
)
def test_a_search_finds_exactly_the_nodes_that_have_it(open_page, queries, found):
    page = open_page()
    for query in queries:
        page.fill("#search", query)
        assert sorted(listed(page).all_text_contents()) == sorted(found), query


def test_a_search_that_names_a_gpu_leads_to_that_gpu(open_page):
    page = open_page()
    for query in ("n6 GPU 5", "GPU 00000000:3B:00.0"):
        page.fill("#search", query)
        expect(listed(page).first).to_have_attribute("href", "#node=n6&at=0000%3A3b%3A00.0")


def test_a_version_does_not_find_the_node_that_lacks_it(open_page, hosts):
    page, usual = open_page("#nodes&all=1"), hosts["n1"]["gpu_info"]["driver_version"]
    expect(page.locator("#findings .occurrence", has_text="575.57.08")).to_contain_text(usual)
    page.fill("#search", usual)
    assert set(listed(page).all_text_contents()) == set(hosts) - {"n8"}


def test_the_node_of_that_very_name_comes_first_and_a_filter_says_what_it_hides(open_page):
    page = open_page()
    page.click("#to-search")
    page.keyboard.type("n1")
    assert listed(page).all_text_contents()[:3] == ["n1", "n11", "n12"]
    expect(page.locator("#filtered-out")).to_be_hidden()
    page.select_option("#status", "fail")
    page.fill("#search", "CH-n1")
    expect(page.locator("#filtered-out")).to_contain_text("The filter hides 1 node that the search found.")
    page.click("text=Clear the filter")
    expect(listed(page)).to_have_text(["n1"])


def test_a_link_may_name_its_gpu_in_any_way_and_says_so_if_it_names_none(open_page, hosts):
    page, gpu = open_page(), hosts["n6"]["gpu_info"]["gpus"][5]
    opened = page.locator(".gpu[open] summary b", has_text="GPU")
    for at in (
        "00000000:3B:00.0",
        "3b:00.0",
        "PCI:0000:3b:00",
        "5",
        "GPU 5",
        "GPU5",
        "GPU 3b:00.0",
        gpu["uuid"],
        gpu["serial"],
    ):
        page.evaluate("at => { location.hash = `node=n6&at=${at}`; }", at)
        expect(opened).to_have_text(["GPU 5"])
        page.evaluate("location.hash = 'node=n6&at=0000:ff:00.0'")
        expect(page.get_by_role("alert")).to_contain_text('"0000:ff:00.0", but this report has no such part of n6')
        expect(page.get_by_role("alert")).to_be_in_viewport()
        expect(opened).to_have_count(0)


@pytest.mark.parametrize("viewport", [LAPTOP, PHONE])
def test_a_gpu_that_is_opened_by_hand_is_in_the_address_under_its_nodes_name(open_page, viewport):
    page = open_page("#node=n6", viewport=viewport)
    page.click(".gpu summary:has-text('GPU 5')")
    assert unquote(page.url).endswith("#node=n6&at=0000:3b:00.0")
    page.reload()
    name, card = page.locator("#node h1"), page.locator(".sought summary")
    expect(name).to_be_in_viewport(ratio=1)
    expect(card).to_be_in_viewport(ratio=1)
    head = page.locator(".node-head").bounding_box()
    assert card.bounding_box()["y"] >= head["y"] + head["height"]
    card.click()
    assert page.url.endswith("#node=n6")


@pytest.mark.parametrize("way_back", ["Back", "← Fleet"])
def test_the_list_is_as_it_was_after_a_node_and_a_reload(open_page, way_back):
    page = open_page()
    page.click("#show-all")
    page.fill("#search", "xid")
    page.select_option("#status", "fail")
    page.select_option("#cause", label="xid.fatal, failed")
    page.click("#table th:has-text('Node')")
    page.click("#table th:has-text('Node')")
    expect(listed(page)).to_have_text(["n5", "n2", LONG])
    listed(page).first.click()
    expect(page.locator("#node h1")).to_have_text("n5")
    page.reload()
    expect(page.get_by_role("link", name="Next")).to_have_attribute("href", "#node=n2")
    if way_back == "Back":
        page.go_back()
    else:
        page.click("text=← Fleet")
    expect(listed(page)).to_have_text(["n5", "n2", LONG])
    expect(listed(page).first).to_be_in_viewport()
    page.reload()
    expect(listed(page)).to_have_text(["n5", "n2", LONG])
    expect(listed(page).first).to_be_in_viewport()
    page.fill("#search", "")
    page.select_option("#status", "")
    page.select_option("#cause", "")
    expect(listed(page)).to_have_count(63)


def test_back_undoes_a_counts_filter_and_the_address_can_be_shared(open_page):
    page = open_page()
    page.click(".count.error")
    expect(listed(page)).to_have_text(["away/1", "n9", "n10"])
    expect(listed(open_page("#" + urlsplit(page.url).fragment)).first).to_be_in_viewport()
    page.go_back()
    expect(listed(page)).to_have_count(50)


@pytest.mark.parametrize(
    ("fragment", "words"),
    [
        ("#node=gone", 'no node named "gone"'),
        ("#node=n1&x", 'no node named "n1&x"'),
        ("#node=", 'no node named ""'),
        ("#node=%zz%", 'no node named "%zz%"'),
        ("#node=%3Cb%3E%ff", 'no node named "<b>'),
        ("#nod=n1", '"nod=n1", which is not in this report'),
    ],
)
def test_a_link_to_nothing_says_so(open_page, fragment, words):
    page = open_page(fragment)
    expect(page.get_by_role("alert")).to_contain_text(words)
    expect(page.get_by_role("alert")).to_be_in_viewport()
    page.click("#to-do >> text=n11")
    expect(page.get_by_role("alert")).to_be_hidden()


@pytest.mark.parametrize("fragment", ["#node=a%26b%20%C3%A9%25", "#node=a&b é%", "#node%3d%61%26b%20%c3%a9%25"])
def test_a_link_is_understood_however_it_is_encoded(open_page, fragment):
    expect(open_page(fragment).locator("#node h1")).to_have_text(ODD)


@pytest.mark.parametrize(
    ("host", "words"), [("n9", "The worker was killed."), ("n10", "On the node: The node's worker was killed.")]
)
def test_a_crashed_gpu_has_the_finding_beside_its_mark(open_page, host, words):
    card = open_page(f"#node={host}").locator(".gpu", has_text="GPU 0").first
    expect(card.locator("summary")).to_contain_text(re.compile("untested.*worker.crashed"))
    expect(card.locator(".beside")).to_contain_text([words])


@pytest.mark.parametrize("fragment", ["", f"#node={LONG}"])
@pytest.mark.parametrize(("viewport", "media"), [(LAPTOP, "screen"), (PHONE, "screen"), (PAPER, "print")])
def test_a_long_name_is_whole_and_widens_nothing(open_page, fragment, viewport, media):
    page = open_page(fragment, viewport=viewport)
    page.emulate_media(media=media)
    assert page.evaluate("document.documentElement.scrollWidth") == viewport["width"]
    names = page.locator(".host:visible, h1:visible", has_text=LONG)
    assert set(names.evaluate_all("all => all.map(each => each.getBoundingClientRect().right <= innerWidth)")) == {True}


def test_every_column_can_be_reached_on_a_phone(open_page):
    page = open_page(viewport=PHONE)
    expect(page.locator(".bar nav a").last).to_be_in_viewport(ratio=1)
    row = page.locator("#table tbody tr", has_text=LONG)
    assert row.locator("td").count() == page.locator("#table th:visible").count() > 7
    for cell in row.locator("td").all():
        cell.evaluate("cell => cell.scrollIntoView({block: 'center', inline: 'end'})")
        expect(cell).to_be_in_viewport(ratio=0.9)
        expect(row.locator(".host")).to_be_in_viewport(ratio=1)
    assert page.evaluate("scrollX") == 0


def test_racks_group_the_map_and_are_named_in_the_table_and_the_node(open_page):
    page = open_page()
    expect(page.locator("#map h3")).to_have_text(["r1", "r2", "r10", "No rack"])
    page.fill("#search", "rack r2")
    expect(page.locator(".rack").nth(1).locator(".cell:not(.dimmed)")).to_have_count(20)
    expect(page.locator("#table tbody tr").first.locator("td").nth(2)).to_have_text("r2")
    page.locator(".rack").nth(1).locator(".cell").first.click()
    expect(page.locator("#node h1")).to_have_text("n21")
    expect(page.locator("#node .meta")).to_contain_text("Rack r2")


def test_a_rack_that_is_down_is_one_cause_and_the_first_thing_to_look_at(open_page, tmp_path, measured):
    down = ["a2", *(f"c{number}" for number in range(1, 8))]
    write_report(tmp_path, racked_run(measured[0], size=8).apply(map(unreachable, down)))
    page = open_page(within=tmp_path)
    rack, alone = page.locator(".to-do").all()
    expect(rack).to_contain_text(re.compile(r"gathers in rack c: .*\s+Look first at what the rack's nodes share"))
    expect(alone.locator(".host")).to_have_text("a2")
    expect(alone).not_to_contain_text("Rack")
    cause = page.locator("#findings .cause", has_text="host.unreachable in rack c")
    expect(cause).to_contain_text("7 of its 8 nodes in this run have it, and 1 of the 16 in other racks.")
    cause.locator(".extent").click()
    page.reload()
    expect(page.locator("#table tbody .host")).to_have_text(down[1:])


def test_three_hundred_racks_fit_one_screen(open_page, tmp_path):
    events = (host_events(f"gpu{place}", {}, rack=f"r{place // 3}") for place in range(900))
    write_report(tmp_path, as_run({}).apply(event for own in events for event in own))
    page = open_page(within=tmp_path)
    expect(page.locator("#map h3")).to_have_count(300)
    assert page.locator("#map").bounding_box()["height"] < LAPTOP["height"]


def test_each_probe_says_how_far_it_got(open_page):
    probes = ["health 60 of 63 2 incomplete", "host 62 of 63", "network 62 of 63"]
    expect(open_page().locator("#probes li")).to_have_text(probes)
