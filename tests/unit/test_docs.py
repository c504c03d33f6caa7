import json
import re
import shlex
import subprocess
import sys

import pytest
from ansible.inventory.manager import InventoryManager
from ansible.parsing.dataloader import DataLoader

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.info import GpuInfo, Info
from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.release import RELEASE
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.catalog import CHOOSABLE_PROBES, PROBES
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.declarations import THRESHOLDS, all_checks
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._play.command_line import refuse_cut_values
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._settings.names import KNOWN_NAMES
from scripts import reference
from tests.support.paths import CHECKOUT

PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").glob("*.md"))]
SOURCES = [
    path
    for folder in ("examples", "playbooks", "plugins", "roles")
    for path in sorted((CHECKOUT / folder).rglob("*"))
    if path.suffix in (".cfg", ".py", ".sh", ".yml")
]


def anchors(page):
    """As GitHub makes them from the headings."""
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.+)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(link, page):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    return target.exists() and (not anchor or anchor in anchors(target))


def playbook_commands(path):
    """The words of each example of ansible-playbook that has a line to itself, or is in a comment or a crontab."""
    lines = re.findall(r"^(?:# +|.*&& .*)?(ansible-playbook .*)", path.read_text().replace("\\\n", ""), re.MULTILINE)
    return [shlex.split(re.sub(r" >.*| {2,}\(.*", "", line), comments=True) for line in lines]


def extra_vars(words):
    return [value for option, value in zip(words, words[1:]) if option == "-e"]


def test_the_generated_files_are_current():
    stale = [path.name for path, text in reference.generated_files().items() if path.read_text() != text]
    assert stale == [], "run make docs"


def test_every_variable_is_described_once():
    described = [name for options in reference.variables.options_by_section().values() for name in options]
    described += [f"gpu_validate_{name}" for name in THRESHOLDS]
    assert sorted(described) == sorted(KNOWN_NAMES), "see the roles' argument specs and meta/variables.yml"


def test_the_variable_that_chooses_probes_names_them_all():
    row = re.search(r"\| `gpu_validate_probes` \|.*", (CHECKOUT / "docs/variables.md").read_text())[0]
    assert set(re.findall(r"`(\w+)`", row)) - {"gpu_validate_probes"} == set(CHOOSABLE_PROBES) - {"internode"}


def test_a_records_key_is_described_by_its_comment():
    page = reference.records.render()
    assert "| `pci_count` | integer | How many GPUs are on the PCI bus. |" in page  # on its line, in a base class
    assert "| `before_reload` | boolean | After these lines, the driver, " in page  # on the line above
    assert "| `nvswitch_count` | integer |" in page  # of a node that the probe has no rules for


def test_the_architectures_first_page_names_code_that_exists():
    page = CHECKOUT / "docs/architecture.md"
    steps = re.findall(r"\[`(\w+)`\]\((\.\./plugins/\S+\.py)\)", page.read_text())
    assert steps
    assert [
        name for name, file in steps if not re.search(rf"(def|class) {name}\b", (page.parent / file).read_text())
    ] == []


def test_every_threshold_belongs_to_a_check():
    assert {each for check in all_checks().values() for each in check.thresholds} == set(THRESHOLDS.values())


def test_every_measurement_is_documented():
    named = set(re.findall(r"`(\w+)", (CHECKOUT / "docs/records.md").read_text()))
    keys = {key for probe in PROBES.values() for scope in probe.judging.scopes for key in scope.entry.__annotations__}
    assert {*keys, *Info.__annotations__, *GpuInfo.__annotations__} - named == set()


@pytest.mark.parametrize("page", [*PAGES, CHECKOUT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)]+)", page.read_text())
    assert [link for link in links if not leads_somewhere(link, page)] == []


def test_the_pages_that_the_code_names_exist():
    links = {link for path in SOURCES for link in re.findall(r"docs/[\w-]+\.md(?:#[\w-]+)?", path.read_text())}
    assert [link for link in links if not leads_somewhere(link, PAGES[0])] == []


def test_no_example_has_a_value_that_a_space_cuts():
    for words in (words for path in (*PAGES, *SOURCES) for words in playbook_commands(path)):
        refuse_cut_values(extra_vars(words))
        # Where the shell cuts a value, its rest is taken for a second playbook.
        playbooks = [word for before, word in zip(words, words[1:]) if "-" not in (word[0], before[0])]
        assert len(playbooks) <= 1, words


@pytest.mark.parametrize("page", ["accept-a-cluster.md", "test-the-network.md"])
def test_ansible_reads_the_guides_inventory(page, tmp_path):
    (tmp_path / "hosts").write_text(
        re.search(r"```ini\n(.*?)```", (CHECKOUT / "docs" / page).read_text(), re.DOTALL)[1]
    )
    hosts = InventoryManager(DataLoader(), [str(tmp_path / "hosts")]).get_hosts("gpu")
    assert (len(hosts), hosts[-1].name, hosts[-1].vars["gpu_validate_rack"]) == (64, "node64", "a2")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("page", "place", "label"),
    [
        ("accept-a-cluster.md", 0, "Delivery 12, first run"),
        ("settings.md", 0, "Rack 12, after the riser swap"),
        ("settings.md", 1, "Rack 12, after the riser swap"),
    ],
)
def test_the_examples_of_a_label_keep_its_spaces(page, place, label, tmp_path, monkeypatch):
    given = [value for words in playbook_commands(CHECKOUT / "docs" / page) for value in extra_vars(words)]
    example = [value for value in given if "gpu_report_label" in value][place]
    saved = json.dumps({"gpu_report_from": str(CHECKOUT / "tests/saved_runs/1.1.0/h100")})
    monkeypatch.setenv("ANSIBLE_HOME", str(tmp_path / "ansible"))
    command = [sys.executable, "-m", "ansible", "playbook", "fleetcheck.gpu.report", "-e", saved, "-e", example]
    ran = subprocess.run(command, cwd=tmp_path, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert json.loads((tmp_path / "gpu-reports/latest/report.json").read_text())["run"]["label"] == label


def test_the_release_is_the_collections_version():
    assert f"\nversion: {RELEASE}\n" in (CHECKOUT / "galaxy.yml").read_text()


def test_the_written_manual_stays_short():
    generated = reference.generated_files()
    words = {page.name: len(page.read_text().split()) for page in PAGES if page not in generated}
    assert sum(words.values()) < 30_000, words


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in PAGES[0].read_text()] == []
