"""MIG instances, AMD cards, NVLink domains and a job's diagnosis on the page, in Chromium."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.amd import AmdNode
from tests.support.node import Node
from tests.support.nvl72 import domain_of, facts_of, placed, rack, tray
from tests.support.nvl72_rounds import racks
from tests.support.reports import write_report
from tests.support.simulated import as_run, measure
from tests.support.simulated_job import SimulatedJob, watched_node

expect.set_options(timeout=30_000)
PHONE = {"width": 360, "height": 740}


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    root = tmp_path_factory.mktemp("nodes")
    split = Node(root / "split", 2)
    instances = [split.gpu.add_instance(profile) for profile in ("3g.40gb", "1g.10gb", "1g.10gb")]
    instances[1].rates["memory_gbs"] *= 0.1
    instances[2].stuck_at_zero = [(4096, 3)]
    sound_tray = facts_of(tray(root / "tray"))
    trays = rack(sound_tray, "a", 6) | rack(sound_tray, "b", 6)
    trays |= {f"b{index}": placed(sound_tray, "b", index, running=False) for index in range(3)}
    for name, record in racks("a", 6, trays={"a4": 0.3}).play().items():
        trays[name]["gpu_internode"] = record
    amd = AmdNode(root / "amd", 2)
    amd.cards[1].errors("umc", ue=1)
    probes = ("health", "pcie", "memtest")
    return {"split": measure(split, probes), "amd": measure(amd, (*probes, "stress")), **trays}


@pytest.fixture(scope="module")
def folder(tmp_path_factory, hosts):
    write_report(folder := tmp_path_factory.mktemp("report"), as_run(hosts))
    return folder


def assert_is_whole(page):
    assert not re.search(r"undefined|null|NaN|\[object", page.locator("#node").inner_html())
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]


def test_a_gpu_under_mig_shows_each_instance_and_what_lies_in_none(open_page, hosts):
    page, faulty = open_page(viewport=PHONE), hosts["split"]["gpu_info"]["gpus"][0]["instances"][2]
    expect(page.locator(".to-do", has_text="split").locator(".symptom")).to_contain_text(
        re.compile(r"GPU 0:\s+MIG instance 3/0 \(1g.10gb\): \d+ wrong bits")
    )
    page.fill("#search", faulty["uuid"])
    page.click("#table .host")
    rows = page.locator(".sought .instances tbody tr")
    expect(rows.locator("td:first-child")).to_have_text(["passed", "failed", "failed"])
    expect(rows.nth(1).locator(".figure.fail")).to_contain_text("GB/s")
    expect(rows.last).to_contain_text(f"3/0 1g.10gb{faulty['uuid']}")
    expect(page.locator(".sought")).to_contain_text(re.compile(r"3 tests, .* wrong bits in .* 3 tests failed"))
    expect(page.locator(".sought")).to_contain_text(re.compile(r"[1-9]\d% of the SMs and 2\d% of the memory"))
    assert_is_whole(page)


def test_an_amd_node_has_its_own_readings_and_says_which_probes_do_not_apply(open_page):
    page = open_page(viewport=PHONE)
    page.locator(".to-do", has_text="amd").get_by_role("link", name="GPU 1").click()
    expect(page.locator(".sought")).to_contain_text(re.compile("AMD Instinct MI300X.*xGMI links1.*SPX/NPS1"))
    expect(page.locator(".probe", has_text="stress")).to_contain_text("Nothing to test")
    expect(page.locator("#node .meta")).not_to_contain_text("CUDA")
    assert_is_whole(page)


def test_a_domain_lists_its_trays_and_its_fault_is_one_thing_to_do(open_page):
    page = open_page(viewport=PHONE)
    slow, faulty = page.locator("#domains tbody tr").all()
    expect(faulty.locator(".host")).to_have_text(["b0", "b1", "b2"])
    expect(slow).to_contain_text(re.compile(r"6 trays, 24 GPUs\s+a\[0-5\]\s+a4"))
    expect(page.locator(".to-do", has_text="b0").locator(".symptom")).to_have_text(
        "NVLink domain: IMEX is down on 3 trays: b[0-2]."
    )
    expect(page.locator(".cause", has_text="imex.down").locator(".extent")).to_have_text("3 nodes, 1 domain")
    slow.get_by_role("link").first.click()
    expect(page.locator("#table .host")).to_have_text([f"a{index}" for index in (4, 0, 1, 2, 3, 5)])
    page.locator("#findings .part", has_text="NVLink domain").first.click()
    expect(page.locator(".sought")).to_contain_text("IMEX is down on 3 trays")
    expect(page.locator("#node .meta")).to_contain_text(f"NVLink domain {domain_of('b')}")
    expect(page.get_by_role("alert")).to_have_count(0)
    assert_is_whole(page)


def test_a_tray_shows_its_rate_over_nvlink(open_page):
    page = open_page("#node=a4", viewport=PHONE)
    card = page.locator("section", has=page.get_by_role("heading", name="1 NVLink domain"))
    expect(card.locator(".rate").first).to_contain_text("GB/s")
    assert_is_whole(page)


def test_a_suspects_node_repeats_the_diagnosis(open_page, tmp_path):
    job = SimulatedJob(watched_node(tmp_path), nodes=2)
    write_report(tmp_path, job.ask_nccl(job.late(11)).run())
    page = open_page(within=tmp_path, viewport=PHONE)
    expect(page.locator(".answer")).to_be_in_viewport()
    expect(page.locator("#findings")).not_to_contain_text("Nothing needs attention")
    page.click("#ranks >> text=node02")
    expect(page.locator("#node .notice")).to_contain_text("rank 11")
    assert_is_whole(page)
    page.click("#node >> text=Previous")
    expect(page.locator("#node h1")).to_have_text("node01")
    expect(page.locator("#node .notice")).to_have_count(0)
