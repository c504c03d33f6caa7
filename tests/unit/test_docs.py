import re
from pathlib import Path

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.info import GpuInfo, Info
from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.release import RELEASE
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.catalog import PROBES
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.memtest.suites import TESTS
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.vocabulary import THRESHOLDS, all_checks
from scripts import reference

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_reference_of_checks_is_current():
    assert reference.PAGE.read_text() == reference.render(), "run make docs"
    assert reference.ROLE_SPEC.read_text() == reference.render_role_spec(), "run make docs"


def test_every_threshold_belongs_to_a_check():
    assert {each for check in all_checks().values() for each in check.thresholds} == set(THRESHOLDS.values())


def test_every_memory_test_is_described_as_declared():
    page = (ROOT / "docs/memtest.md").read_text()
    assert [name for name, test in TESTS.items() if f"| `{name}` | {test.about} |" not in page] == []


def test_every_measurement_is_documented():
    named = set(re.findall(r"`(\w+)", (ROOT / "docs/records.md").read_text()))
    named |= {name.replace("h2d", "d2h") for name in named}
    keys = {key for probe in PROBES.values() for scope in probe.scopes for key in scope.entry.__annotations__}
    assert {*keys, *Info.__annotations__, *GpuInfo.__annotations__} - named == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_release_is_the_collections_version():
    assert f"\nversion: {RELEASE}\n" in (ROOT / "galaxy.yml").read_text()


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in PAGES[0].read_text()] == []
