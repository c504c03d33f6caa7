"""A later release may only add to what an earlier one released. See README.md before you change anything here."""

import re
from pathlib import Path

import pytest
import yaml

from tests.released.compare import changed_report, lost_names
from tests.released.names import READERS
from tests.released.reports import pinned_report, report_of

HERE = Path(__file__).parent
RELEASES = sorted(HERE.glob("[0-9]*"))
NAMES = {release.name: yaml.safe_load((release / "names.yml").read_text()) for release in RELEASES}
CORRECTIONS = yaml.safe_load((HERE / "corrections.yml").read_text())
REPORTS = [
    pytest.param(release, name, case, id=f"{release.name}-{name}", marks=[pytest.mark.slow] if case.get("slow") else [])
    for release in RELEASES
    for name, case in yaml.safe_load((release / "reports.yml").read_text()).items()
]


def assert_corrected(lines, corrected):
    """Every difference is one that corrections.yml explains."""
    changes = dict(line.split(" ", 1) for line in lines)
    for tree in (place.removesuffix("*") for place in corrected if place.endswith("/*")):
        within = [place for place in changes if place.startswith(tree) and place not in corrected]
        assert within, f"Nothing differs below {tree} any more."
        changes[f"{tree}*"] = " and is " + " ".join(changes.pop(place).rpartition(" and is ")[2] for place in within)
    assert changes.keys() == corrected.keys(), changes
    assert all(text in changes[place].rpartition(" and is ")[2] for place, text in corrected.items()), changes


@pytest.mark.parametrize("section", list(dict.fromkeys(section for names in NAMES.values() for section in names)))
@pytest.mark.slow
def test_every_released_name_still_exists(fleet, section):
    now = READERS[section](fleet)
    pinned = {version: names[section] for version, names in NAMES.items() if section in names}
    for version, names in pinned.items():
        start, corrected = f"{version}/{section}", CORRECTIONS.get(version, {}).get("names", {})
        assert_corrected(
            lost_names(names, now, start), {at: text for at, text in corrected.items() if at.startswith(start)}
        )


@pytest.mark.parametrize(("release", "name", "case"), REPORTS)
def test_saved_runs_still_give_the_released_report(fleet, release, name, case):
    changes = changed_report(pinned_report(release, name), report_of(fleet, case))
    reworded = [f"/action was {action!r} and is " for action in CORRECTIONS["reworded_actions"]]
    changes = [change for change in changes if not any(action in change for action in reworded)]
    assert_corrected(changes, CORRECTIONS.get(release.name, {}).get(name, {}))


def test_the_pins_import_nothing_private():
    imports = [
        line for path in HERE.glob("*.py") for line in re.findall(r"(?m)^ *(?:from|import) .*", path.read_text())
    ]
    assert [line for line in imports if re.search(r"[. ]_[a-z]|plugin_utils", line)] == []
