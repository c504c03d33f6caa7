"""The body that every judging module shares."""

from __future__ import annotations

from ansible.module_utils.basic import AnsibleModule

from ._findings import severity
from ._input import BadInput
from ._judge import summary
from ._probe import Probe
from ._run import run_probe
from ._settings import SHARED_ARGUMENTS
from ._worker import processes

_FAILS_FROM = {"fail": severity("error"), "warn": severity("warn"), "never": -1}


def run_module(probe: Probe) -> None:
    module = AnsibleModule(argument_spec=SHARED_ARGUMENTS | probe.arguments, supports_check_mode=True)
    processes.accept_stop_requests()
    try:
        facts = run_probe(probe, module.params, module.check_mode)
    except BadInput as error:
        module.fail_json(msg=str(error), status="error")
    record = facts[probe.fact]
    fails = severity(record["status"]) <= _FAILS_FROM[module.params["fail_on"]]
    finish = module.fail_json if fails else module.exit_json
    finish(changed=False, status=record["status"], msg=summary(record), ansible_facts=facts)
