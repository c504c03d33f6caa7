"""Turns the report on for this collection's own playbooks, with no ansible.cfg."""

from ansible_collections.fleetcheck.gpu.plugins.callback import report


class CallbackModule(report.CallbackModule):
    CALLBACK_NEEDS_ENABLED = False
