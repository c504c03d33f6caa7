"""Writes the sample of today's format into tests/histories/. Run it once for each format, with pytest and this path."""

import gzip
import json

from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._store.database import FORMAT
from tests.support.changed_facts import only, with_gpus
from tests.support.paths import TESTS


def test_make(facts, diary):
    folder = TESTS / f"histories/format-{FORMAT}"
    folder.mkdir()
    for fault, second in (("sound", 2), ("memtest", 2), ("sound", 2), ("stress", 3)):
        diary.run({"a": with_gpus(facts[fault], 1, second), "b": with_gpus(only(facts["sound"], "health"), 4, 5)})
    told = {name: diary.history.describe([name]) for name in ("a", "b", "S1", "S2", "S3")}
    assert "Standing failures:" in told["S3"]
    (folder / "expected.json").write_text(json.dumps(told, indent=1) + "\n")
    (folder / "history.sqlite.gz").write_bytes(gzip.compress(diary.history.path.read_bytes(), mtime=0))
