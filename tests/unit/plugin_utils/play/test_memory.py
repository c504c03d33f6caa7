import json

from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._play.memory import deduplicated

TEXT = '[{"a":1},{"a":1.0},{"a":true},{"a":1,"b":[0,0.0,false,null,"x"]},{"b":2,"a":1},{"a":1,"b":2},{},[]]'


def test_no_value_changes_its_type_or_its_order():
    assert json.dumps(deduplicated(json.loads(TEXT)), separators=(",", ":")) == TEXT


def test_equal_parts_of_two_events_are_one_object():
    first, second = (deduplicated(json.loads(TEXT)) for _ in range(2))
    assert first[0] is second[0]
