"""What the page shows of the history after three real runs, in Chromium."""

import json
import shutil

import jsonschema
import pytest
from playwright.sync_api import expect

from tests.support.fleet import Fleet
from tests.support.history import Diary, take_out
from tests.support.paths import CHECKOUT
from tests.support.rdma import fit_nics
from tests.support.repair_runs import RepairedNode, sound_and_awaiting_a_reset

expect.set_options(timeout=30_000)
SERIAL, VBIOS = "<b>NEW</b>", "<i>97.00</i>"


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """ "aging" slows with a new VBIOS. In "worn", one GPU fails and vanishes, one fails twice, and one is swapped."""
    fleet = Fleet(tmp_path_factory.mktemp("fleet"))
    aging = fleet.add("aging", 2, "switches", gpu_validate_probes=["health", "network", "pcie", "nccl"])
    worn = fleet.add("worn", 3, gpu_validate_probes=["health", "memtest"])
    fit_nics(aging)
    flaky, swapped, lost = worn.gpus
    flaky.stuck_at_zero = lost.stuck_at_zero = [(1 << 20, 3)]
    fleet.play("validate")
    shutil.copy(fleet.latest / "report.html", fleet.root / "first.html")

    aging.gpu.rates["h2d_gbs"] = 54.2
    flaky.stuck_at_zero = []
    fleet.play("validate")

    aging.gpu.rates["h2d_gbs"] = 47.0
    aging.gpu.answer("GetVbiosVersion", VBIOS)
    aging.gpu.answer("GetRemappedRows", [2, 0, 0, 0])
    flaky.stuck_at_zero = [(1 << 20, 3)]
    swapped.uuid = "GPU-00000000-0000-0000-0000-000000000001"
    swapped.answer("GetSerial", SERIAL)
    take_out(worn, lost)
    fleet.play("validate")
    return fleet


@pytest.fixture
def open_page(browser, fleet):
    """Fails the test if the page logs or raises anything, or shows "undefined", "null" or "NaN"."""
    page, trouble = browser.new_page(), []
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", trouble.append)

    def opened(fragment="", file=fleet.latest / "report.html"):
        page.goto(file.as_uri() + fragment)
        drawn = page.locator("#node").inner_html()
        assert not [word for word in ("undefined", "null", "NaN", "[object") if word in drawn]
        return page

    yield opened
    page.close()
    assert trouble == []


def test_a_first_run_shows_no_past(open_page, fleet):
    page = open_page("#node=aging", fleet.root / "first.html")
    expect(page.locator(".rate").first).to_be_visible()
    expect(page.locator(".past, .trends, #changes")).to_have_count(0)
    expect(page.locator("#node")).not_to_contain_text("Earlier runs")


def test_gpus_ports_and_groups_have_their_past_beside_their_values(open_page):
    page = open_page("#node=aging")
    expect(page.locator("#node .meta")).to_contain_text("Earlier runs 2")
    copy_in = page.locator(".rate", has_text="Host-to-device").first
    expect(copy_in.locator("b")).to_have_text("47.0 GB/s")
    expect(copy_in.locator(".past")).to_have_text("earlier 55.0 → 54.2")
    expect(page.locator(".rate", has_text="Device-to-host").first.locator(".past")).to_have_text("earlier 54.0")
    expect(page.locator(".ports .past").first).to_have_text("earlier 400")
    expect(page.locator(".rate", has_text="All-reduce bus").first.locator(".past")).to_contain_text("earlier")


def test_only_a_count_that_moved_gets_a_row(open_page):
    page = open_page("#node=aging")
    grown, sound = page.locator(".gpu").nth(0), page.locator(".gpu").nth(1)
    expect(grown.locator("dt:text-is('Rows remapped, corrected') + dd")).to_have_text("0 → 2")
    expect(grown.locator("dt", has_text="ECC errors")).to_have_count(1)
    expect(sound.locator(".trends")).to_contain_text("Unchanged: PCIe generation")
    for words in ("ECC", "lifetime", "remapped", "Retired"):
        expect(sound.locator(".trends")).not_to_contain_text(words)


def test_the_past_fits_a_phone_and_is_printed(open_page):
    page = open_page("#node=aging")
    page.set_viewport_size({"width": 360, "height": 740})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    for media in ("screen", "print"):
        page.emulate_media(media=media)
        for shown in (".rate .past", ".trends dd", ".ports .past"):
            expect(page.locator(shown).first).to_be_visible()


@pytest.mark.parametrize(
    ("host", "check", "words"),
    [
        ("worn", "history.standing", "has not been cleared"),
        ("worn", "history.gone", "The node has 2 GPUs, and had 3."),
        ("worn", "history.swapped", f"The slot holds serial {SERIAL}"),
        ("worn", "history.repeat", "has failed 2 times"),
        ("aging", "history.growth", "2 newly remapped rows"),
    ],
)
def test_a_finding_of_the_history_is_in_the_causes_and_the_node(open_page, host, check, words):
    page = open_page()
    cause = page.locator("#findings .cause", has_text=check)
    expect(cause).to_contain_text(words)
    cause.get_by_role("link", name=host).click()
    expect(page.locator("#node .cause", has_text=check)).to_contain_text(words)


def test_the_changes(open_page):
    changes = open_page().locator("#changes")
    expect(changes.locator("h2")).to_have_text("Changes against the earlier runs in the history")
    expect(changes.locator("tr", has_text="Another GPU")).to_contain_text(f"S/N {SERIAL}")
    expect(changes).to_contain_text("Not compared: 1 value, as there is no earlier value.")


def test_repairs_are_listed_for_the_fleet_and_each_step_is_shown_on_the_node(open_page, tmp_path):
    expect(open_page("#node=worn").locator("#repairs, .repair")).to_have_count(0)
    diary, facts = Diary(tmp_path / "reports"), sound_and_awaiting_a_reset(tmp_path)
    cured, spent, waiting = (RepairedNode(diary, facts, name) for name in ("cured", "spent", "waiting"))
    recording = cured.begin()
    cured.try_steps(recording, "reset", cured=True)
    spent.step(spent.begin(recording), "reset", "failed", detail=f"nvidia-smi said: {SERIAL}")
    spent.try_steps(recording, "reboot", cured=False)
    spent.hand_over(recording)
    waiting.step(waiting.begin(recording), "reset", "not_taken", detail="Process 4242 (python) uses a GPU.")
    recording.finish(partial=False)

    page = open_page(file=diary.folder / "latest/report.html")
    expect(page.locator("#repairs .host")).to_have_text(["spent", "waiting", "cured"])
    expect(page.locator("#repairs tr").last).to_contain_text("back in service 5 min after the fault")
    expect(page.locator("#to-do .repair-state")).to_have_text(["needs a person", "under repair"])
    page.locator("#repairs .host").first.click()
    expect(page.locator(".repair h3")).to_contain_text("needs hardware service, after a GPU reset and a reboot")
    failed, rebooted = page.locator(".repair tbody tr").all()
    expect(failed.locator("td")).to_contain_text(["a GPU reset", "5 min", "the step failed", SERIAL])
    expect(rebooted).to_contain_text("the fault remained")
    expect(page.locator("#node .ladder")).to_have_text("It needs hardware service.")
    page = open_page("#node=waiting", diary.folder / "latest/report.html")
    expect(page.locator("#node .ladder")).to_contain_text("To try, in this order: a GPU reset, a reboot")


def test_a_change_of_versions_has_its_rates_and_is_named_as_the_cause(open_page):
    page = open_page()
    upgrade = page.locator("#changes .upgrade")
    expect(upgrade.locator("h3")).to_contain_text(f"→ {VBIOS}")
    copy_in = upgrade.locator("tr", has_text="Host-to-device rate").first.locator("td")
    expect(copy_in).to_have_text(["Host-to-device rate", "54.6 GB/s", "51.0 GB/s", "\N{MINUS SIGN}6.6% slower", "1"])
    expect(page.locator("#changes tr", has_text="Likely cause: VBIOS")).to_contain_text("47.0 GB/s")
    page.set_viewport_size({"width": 360, "height": 740})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    upgrade.get_by_role("link", name="aging").click()
    expect(page.locator("#node .cause", has_text="fleet.regression")).to_contain_text(f"-> {VBIOS}.")


def test_the_report_fits_its_schema(fleet):
    jsonschema.validate(fleet.report(), json.loads((CHECKOUT / "docs/report.schema.json").read_text()))
