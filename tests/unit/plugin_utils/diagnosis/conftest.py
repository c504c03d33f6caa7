import pytest

from tests.support.simulated_job import watched_node


@pytest.fixture(scope="session")
def watched(tmp_path_factory):
    return watched_node(tmp_path_factory.mktemp("watched"))
