"""Installs the node command fleetcheck-gpu with the host's settings and Slurm's hooks, and keeps it up to date.

The playbook setup installs it. Afterwards, the call that starts a node's job carries digests of the command's code and
settings. If the installed command differs, a run that has a gate refreshes it, and any other run only warns.
"""

from __future__ import annotations

from collections import defaultdict

from ansible.errors import AnsibleError

from ....module_utils._core.input import BadInput
from ....module_utils._core.untyped import Json
from ....module_utils._runner.job.packing import pack
from ....module_utils._runner.job.plan import CommandPlan
from ....module_utils._runtime.command_lookup import settings_digest
from ..._report.text import one_line, sentence
from ..._settings.hostlists import fold_hosts
from ..._settings.plan import draft_plan, wants_the_command, wants_the_hooks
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

_INSTALL_LIMIT_S = 300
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
_MAX_CAUSE_LENGTH = 500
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


def install_command(action: NodeAction) -> Json:
    variables = action.variables
    if not wants_the_command(variables):
        return {"skipped": True}
    plan, settings = draft_plan(variables), host_settings(action)
    content = validated_content(settings)
    # A `python` given with -e is not saved in the node's settings. Offer it anyway, as an interpreter that may have the
    # libraries that fleetcheck-gpu needs.
    content["pythons"] += [options["python"] for options in plan["probes"].values() if options.get("python")]
    options = {
        "content": pack([content]),
        "path": configured_command_path(variables),
        "hooks": wants_the_hooks(variables),
        "host_root": plan["host_root"],
        # In check mode no earlier task has really built the node's Python environment, so its libraries are missing.
        "libraries_will_come": action.check_mode and variables.flag("gpu_runtime_install", True),
    }
    code, runtime_path = packed_code(), plan["runtime"]["path"]
    result = action.call(
        _INSTALL_LIMIT_S, step="install_command", code=code, options=options, runtime_path=runtime_path
    )
    if "path" in result:
        hooks = one_line(str(result["hooks"])) if result["hooks"] else None
        installed = store.Installed(
            action.host, hooks, variables_not_installed(action, settings), result.get("registered", True)
        )
        store.INSTALLED.write(installed, action.host)
    return result


def _show_slurm_conf_lines(action: Action, installed: list[store.Installed]) -> None:
    folders = sorted({entry.hooks for entry in installed if entry.hooks})
    if folders:
        action.show(_SLURM_CONF.format(folder=folders[0]))
    if len(folders) > 1:
        others = fold_hosts(entry.host for entry in installed if entry.hooks not in (None, folders[0]))
        action.warn(f"slurm.conf names one folder for all nodes, but {others} have the hooks in another: {folders[1]}.")


def conclude_setup(action: Action) -> Json:
    """Tell the user, once for all hosts, what is left to do after the command was installed."""
    installed = store.INSTALLED.read_all()
    store.INSTALLED.remove_all()
    if not installed:
        return {"skipped": True}
    if names := sorted({name for entry in installed for name in entry.left_out}):
        action.warn(
            f"Values from -e are not installed with the command, so these were left out: {', '.join(names)}. "
            "Put them in the inventory."
        )
    if hosts := [entry.host for entry in installed if not entry.registered]:
        action.warn(
            f"The command's place could not be noted beside the journal on {fold_hosts(hosts)}. Unless it is the usual "
            "one, set gpu_runtime_command in the inventory, or onboard and patrol will not keep the command up to date."
        )
    _show_slurm_conf_lines(action, installed)
    return {}


def plan_command(action: Action) -> CommandPlan:
    """Return the digests that fleetcheck-gpu on the node should have, and whether this run may update that command."""
    try:
        path, digest = configured_command_path(action.variables), settings_digest(host_settings(action))
    except (AnsibleError, BadInput):
        # Most nodes do not have fleetcheck-gpu installed, so do not fail. Where it is installed, the empty digest makes
        # it look stale, and command_with_content then reports this error.
        path, digest = None, ""
    refreshes = store.AWAITS_GATE.exists(action.host) and not action.check_mode
    return {"wanted": {"code": command_release().code_folder, "settings": digest, "path": path}, "refreshes": refreshes}


def _note(host: str, state: store.CommandState, cause: str = "") -> None:
    # A host can have two copies of fleetcheck-gpu, this user's and another user's. Keep the latest state of each.
    owner = "other" if state == "another_users" else "own"
    store.COMMAND_NEWS.write(store.CommandNews(host, state, cause), f"{owner} {host}")


def command_with_content(action: Action, command: CommandPlan, with_code: bool) -> CommandPlan | None:
    """Return the command's plan with the settings and code that the node asked for, or None for bad settings."""
    try:
        content = validated_content(host_settings(action))
    except (AnsibleError, BadInput) as error:
        _note(action.host, "failed", str(error))
        return None
    # Record a failure for now. note_refresh_result replaces it if the probe job reports how the update went.
    _note(action.host, "failed", "The node's job ended before it got to that.")
    return {**command, "content": content, "code": packed_code() if with_code else pack([{}])}


def note_stale_commands(host: str, started: Json) -> None:
    if started.get("own_command_is_stale"):
        _note(host, "stale")
    if started.get("other_command_is_stale"):
        _note(host, "another_users")


def note_refresh_result(host: str, events: list[Json]) -> None:
    for event in events:
        if event["event"] == "command":
            _note(host, "failed" if event["failure"] else "refreshed", str(event["failure"] or ""))


def show_command_news(action: Action) -> None:
    """Tell the user on which hosts fleetcheck-gpu is stale, was updated or failed to update. Each is told once."""
    by_state = defaultdict(list)
    with store.locked("command-news"):
        for news in sorted(store.COMMAND_NEWS.read_all()):
            by_state[news.state].append(news)
        store.COMMAND_NEWS.remove_all()
    for state, all_news in by_state.items():
        hosts, first = fold_hosts(news.host for news in all_news), all_news[0]
        if state == "refreshed":
            action.show(f"The command fleetcheck-gpu was brought up to date on {hosts}.")
        else:
            cause = sentence(first.cause, _MAX_CAUSE_LENGTH)
            action.warn(_WARNINGS[state].format(hosts=hosts, first=first.host, cause=cause))
