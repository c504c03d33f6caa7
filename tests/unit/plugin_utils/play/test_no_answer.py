"""Only a node that shows no sign of life may be power-cycled."""

from unittest.mock import Mock

import pytest

from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._play.repair_calls import ask_status


@pytest.mark.parametrize(
    ("result", "is_unreachable"),
    [
        ({"unreachable": True, "msg": "ssh: connect to host n1 port 22: No route to host"}, True),
        ({"unreachable": True, "msg": "The host gave no answer within 35 s."}, True),
        ({"unreachable": True, "msg": "Host key verification failed."}, False),
        ({"unreachable": True, "msg": "root@n1: Permission denied (publickey)."}, False),
        ({"unreachable": True, "msg": "Failed to create temporary directory."}, False),
        ({"failed": True, "msg": "Missing sudo password"}, False),
        ({"answer": "not packed"}, False),
    ],
)
def test_which_failed_calls_show_that_the_node_is_down(result, is_unreachable):
    assert ask_status(Mock(call=Mock(return_value=result)), "/").is_unreachable is is_unreachable
