"""The code that the probes' Ansible modules share. They supply the class AnsibleModule, so this imports no Ansible."""

from __future__ import annotations

import os
from typing import Any

from .._core import processes
from .._core.finding import Status, severity
from .._core.input import BadInput
from .._core.probe import Probe
from .._core.problem import problem_finding
from .._core.record import Record
from .._core.settings import SHARED_ARGUMENTS
from .._core.untyped import Json
from .._probes.declarations import parse_settings
from .._rules.judge import record_summary
from .._runtime.locate import find_python
from .job.packing import pack
from .journal import BY_A_MODULE, JournalSource, read_excerpt
from .runner import Runner, run_probe
from .unlogged import unlogged

_FAILS_FROM = {"fail": severity("error"), "warn": severity("warn"), "never": -1}


def fails_task(status: Status, fail_on: str) -> bool:
    return severity(status) <= _FAILS_FROM[fail_on]


def run_module(module_class: type, probe: Probe[Any]) -> None:
    """Run one probe as an Ansible module, and exit with its record as a fact."""
    module = unlogged(module_class)(argument_spec=SHARED_ARGUMENTS | probe.options.arguments, supports_check_mode=True)
    processes.accept_stop_requests()
    try:
        excerpt = read_excerpt(parse_settings(module.params).host_root)
        source = JournalSource(validation=os.urandom(8).hex(), run=BY_A_MODULE, level=None)
        facts = run_probe(probe, module.params, module.check_mode, source)
    except BadInput as error:
        module.fail_json(msg=str(error), status="error")
    record: Record = facts[probe.fact]
    finish = module.fail_json if fails_task(record["status"], module.params["fail_on"]) else module.exit_json
    journal = {"journal": pack([excerpt])} if excerpt["entries"] else {}
    finish(changed=False, status=record["status"], msg=record_summary(probe, record), ansible_facts=facts, **journal)


def return_facts_of_a_runtime(module: Any) -> None:
    """Like return_facts, but use the workers' Python from `runtime_path` unless the options name another."""
    return_facts(module, {"python": find_python(module.params["runtime_path"]), **module.params["options"]})


def return_facts(module: Any, options: Json) -> None:
    """List the node's GPUs, and exit the module with the fact `gpu_info`."""
    try:
        settings = parse_settings(options)
        with Runner() as runner:
            survey = runner.survey(settings)
        survey.gpus = survey.select(settings.gpus)
    except BadInput as error:
        module.fail_json(msg=str(error))
    for saved in filter(None, [survey.problem, *(gpu["problem"] for gpu in survey.gpus)]):
        found = problem_finding(saved)
        module.warn(f"GPU facts are incomplete. {found['message']} {found['action']}")
    module.exit_json(changed=False, ansible_facts={"gpu_info": survey.info()})
