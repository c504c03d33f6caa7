"""The steps of set-up that install the node command, together with the host's settings and Slurm's hooks.

Keeps an installed node command in step with the inventory. A run that may release nodes refreshes it; others tell.

The call that starts a node's job carries two digests. Only a node whose command differs asks for more.

MERGED: rewrite this docstring.
"""

from __future__ import annotations

from collections import defaultdict

from ansible.errors import AnsibleError

from ....module_utils._core.input import BadInput
from ....module_utils._core.untyped import Json
from ....module_utils._runner.job.packing import pack
from ....module_utils._runner.job.plan import CommandPlan
from ....module_utils._runtime.command_lookup import settings_digest
from ..._report.text import fold_hosts, one_line, sentence
from ..._settings.plan import make_plan, wants_the_command, wants_the_hooks
from .. import store
from ..action import Action
from ..node_action import NodeAction
from ..node_command import (
    command_release,
    configured_command_path,
    host_settings,
    packed_code,
    validated_content,
    variables_not_installed,
)

_LIMIT_S = 300
_SLURM_CONF = """\
The hooks are in {folder}. Add these lines to slurm.conf, and restart the Slurm daemons:

  Prolog={folder}/prolog
  PrologFlags=Alloc
  SchedulerParameters=nohold_on_prolog_fail
  Epilog={folder}/epilog
  HealthCheckProgram={folder}/health-check
  HealthCheckInterval=300
  HealthCheckNodeState=ANY,CYCLE

If you already set PrologFlags or SchedulerParameters, add these values to yours.
To keep your own prolog, set Prolog=/etc/slurm/prolog.d/* and link both into that folder. Do the same for an epilog.
Slurm runs one HealthCheckProgram. To keep NHC, name a script that runs nhc and then our health-check."""


def install_command(action: NodeAction) -> Json:
    variables = action.variables
    if not wants_the_command(variables):
        return {"skipped": True}
    plan, settings = make_plan(variables, "validate", 0, False, lambda _message: None), host_settings(action)
    content = validated_content(settings)
    # A Python that -e names is not installed as a setting, but may be the one that has the libraries.
    content["pythons"] += [options["python"] for options in plan["probes"].values() if options.get("python")]
    options = {
        "content": pack([content]),
        "path": configured_command_path(variables),
        "hooks": wants_the_hooks(variables),
        "host_root": plan["host_root"],
        # In check mode the step before has not built the environment that would hold the libraries.
        "libraries_will_come": action.check_mode and variables.flag("gpu_runtime_install", True),
    }
    code, runtime_path = packed_code(), plan["runtime"]["path"]
    result = action.call(_LIMIT_S, step="install_command", code=code, options=options, runtime_path=runtime_path)
    if "path" in result:
        hooks = one_line(str(result["hooks"])) if result["hooks"] else None
        installed = store.Installed(
            action.host, hooks, variables_not_installed(action, settings), result.get("registered", True)
        )
        store.INSTALLED.write(installed, action.host)
    return result


def _tell_of_the_hooks(action: Action, installed: list[store.Installed]) -> None:
    folders = sorted({each.hooks for each in installed if each.hooks})
    if folders:
        action.show(_SLURM_CONF.format(folder=folders[0]))
    if len(folders) > 1:
        others = fold_hosts(each.host for each in installed if each.hooks not in (None, folders[0]))
        action.warn(f"slurm.conf names one folder for all nodes, but {others} have the hooks in another: {folders[1]}.")


def conclude_setup(action: Action) -> Json:
    """Speaks once for all hosts."""
    installed = store.INSTALLED.read_all()
    store.INSTALLED.remove_all()
    if not installed:
        return {"skipped": True}
    if names := sorted({name for each in installed for name in each.left_out}):
        action.warn(
            f"Values from -e are not installed with the command, so these were left out: {', '.join(names)}. "
            "Put them in the inventory."
        )
    if hosts := [each.host for each in installed if not each.registered]:
        action.warn(
            f"The command's place could not be noted beside the journal on {fold_hosts(hosts)}. Unless it is the usual "
            "one, set gpu_runtime_command in the inventory, or onboard and patrol will not keep the command up to date."
        )
    _tell_of_the_hooks(action, installed)
    return {}


_LONGEST_CAUSE = 500
_WARNINGS = {
    "stale": (
        "The command fleetcheck-gpu has stale settings or code on {hosts}. "
        "Run setup, onboard or patrol to bring it up to date."
    ),
    "another_users": (
        "The command fleetcheck-gpu has stale settings or code on {hosts}, where another user installed it. "
        "Run setup, onboard or patrol as that user; for root, with --become."
    ),
    "failed": (
        "The command fleetcheck-gpu could not be brought up to date on {hosts}. On {first}: {cause} "
        "Its hooks go by the old settings until you mend that and run setup."
    ),
}


def plan_command(action: Action) -> CommandPlan:
    try:
        path, digest = configured_command_path(action.variables), settings_digest(host_settings(action))
    except (AnsibleError, BadInput):  # Most nodes have no command. One that has is told why it cannot be refreshed.
        path, digest = None, ""
    refreshes = store.AWAITS_GATE.exists(action.host) and not action.check_mode
    return {"wanted": {"code": command_release().code_folder, "settings": digest, "path": path}, "refreshes": refreshes}


def _note(host: str, kind: store.CommandState, cause: str = "") -> None:
    store.COMMAND_NEWS.write(store.CommandNews(host, kind, cause), f"{kind == 'another_users'} {host}")


def with_the_content(action: Action, command: CommandPlan, with_code: bool) -> CommandPlan | None:
    """For a node that has asked for it. None if the settings are not fit to install."""
    try:
        content = validated_content(host_settings(action))
    except (AnsibleError, BadInput) as error:
        _note(action.host, "failed", str(error))
        return None
    _note(action.host, "failed", "The node's job ended before it got to that.")  # until the job says otherwise
    return {**command, "content": content, "code": packed_code() if with_code else pack([{}])}


def note_the_start(host: str, started: Json) -> None:
    if started.get("own_command_is_stale"):
        _note(host, "stale")
    if started.get("other_command_is_stale"):
        _note(host, "another_users")


def note_the_refresh(host: str, events: list[Json]) -> None:
    for event in events:
        if event["event"] == "command":
            _note(host, "failed" if event["failure"] else "refreshed", str(event["failure"] or ""))


def tell_of_the_commands(action: Action) -> None:
    """Once, for all hosts so far."""
    by_state = defaultdict(list)
    with store.locked("command-news"):
        for news in sorted(store.COMMAND_NEWS.read_all()):
            by_state[news.state].append(news)
        store.COMMAND_NEWS.remove_all()
    for state, alike in by_state.items():
        hosts, first = fold_hosts(news.host for news in alike), alike[0]
        if state == "refreshed":
            action.show(f"The command fleetcheck-gpu was brought up to date on {hosts}.")
        else:
            cause = sentence(first.cause, _LONGEST_CAUSE)
            action.warn(_WARNINGS[state].format(hosts=hosts, first=first.host, cause=cause))
