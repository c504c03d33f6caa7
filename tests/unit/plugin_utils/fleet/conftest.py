import pytest

from tests.support.node import Node
from tests.support.simulated import measure


@pytest.fixture(scope="session")
def eight(tmp_path_factory):
    """What the real modules find on a sound node with eight GPUs. Tests take twins of it."""
    return measure(Node(tmp_path_factory.mktemp("eight"), 8, "switches"))
