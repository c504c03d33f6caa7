import pytest

from tests.support.reports import mixed_run, write_report


@pytest.fixture(scope="session")
def sound(report_facts):
    return report_facts[0]


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("report")


@pytest.fixture(scope="session")
def run(report_facts):
    return mixed_run(*report_facts)


@pytest.fixture(scope="session")
def document(folder, run):
    return write_report(folder, run)


@pytest.fixture(scope="session")
def read(folder, document):
    """Return a function that reads one report file of the mixed run."""
    return lambda name: (folder / name).read_text(encoding="utf-8")
