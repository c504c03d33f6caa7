"""Turns the callback `report` on for the playbooks beside this folder, so that users need no ansible.cfg for it."""

from ansible_collections.fleetcheck.gpu.plugins.callback import report


class CallbackModule(report.CallbackModule):
    CALLBACK_NEEDS_ENABLED = False
