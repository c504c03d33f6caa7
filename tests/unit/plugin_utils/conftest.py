import pytest

from tests.support.reports import sound_and_faulty


@pytest.fixture(scope="session")
def report_facts(tmp_path_factory):
    return sound_and_faulty(tmp_path_factory.mktemp("nodes"))
