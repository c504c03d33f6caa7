import pytest

from tests.support.simulated_cluster import measure
from tests.support.simulated_repairs import PROBES, RepairedCluster


@pytest.fixture(scope="session")
def three_probes(tmp_path_factory):
    info, records = measure(tmp_path_factory.mktemp("measured"), PROBES)
    for (probe, _fails, _host), record in records.items():
        for finding in record["findings"]:
            finding["repair"] = list(PROBES[probe])
    return info, records


@pytest.fixture
def cluster(tmp_path, three_probes):
    """`cluster.taken` lists each step as (node, step)."""
    cluster = RepairedCluster(tmp_path, three_probes)
    cluster.taken = []
    cluster.on_step = lambda node, step: cluster.taken.append((node, step))
    return cluster
