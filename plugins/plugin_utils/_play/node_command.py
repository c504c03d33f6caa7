"""Prepares, on the controller, what is installed on a node as the command fleetcheck-gpu: its code and settings.

The playbook setup uses this, and so does a later run that updates the installed command. Both thus install the same.
"""

from __future__ import annotations

import contextlib
import functools
from pathlib import Path

import yaml
from ansible.errors import AnsibleUndefinedVariable

from ...module_utils._core.input import BadInput, parse_boolean
from ...module_utils._core.untyped import Json, from_json, to_json
from ...module_utils._runtime.command_install import ENTRY_SCRIPT
from ...module_utils._runtime.command_lookup import RUNTIME_PATH_VARIABLE, code_folder_name
from ...module_utils._worker.bootstrap import CODE_PATH
from .._command.config import is_for_the_node
from .._gate.settings import read_gate_settings
from .._settings.plan import make_plan
from .._settings.variables import Variables, to_plain
from . import store
from .action import Action
from .shipment import packed_once, read_sources

_PLUGINS = Path(CODE_PATH).parent
_PACKAGE = "fleetcheck_command"
_CONTROLLER_ONLY = ("_play", "_fanout", "_alerts", "_store", "_report/page")
_NOT_ON_A_NODE = tuple(f"{_PACKAGE}/plugin_utils/{name}/" for name in _CONTROLLER_ONLY)
_ENTRY_SCRIPT_TEXT = f"""\
import os, sys
here = os.path.dirname(os.path.abspath(__file__))
sys.path.insert(0, here)
end = sys.argv.index("--")  # The launcher puts the libraries' folders before "--", and the user's arguments after it.
sys.path += sys.argv[1:end]
sys.dont_write_bytecode = True
try:
    from {_PACKAGE}.module_utils._core.bytecode import cache_bytecode
    cache_bytecode("{_PACKAGE}.")
    from {_PACKAGE}.plugin_utils._command.main import main
except Exception as error:  # An uncaught error would exit with 1, which means that the node has failed.
    print("fleetcheck-gpu: It is damaged; run the playbook setup again.", repr(error), file=sys.stderr)
    sys.exit(2)
main(sys.argv[end + 1 :], installed_in=os.path.dirname(here))
"""


def _code() -> dict[str, str]:
    """Return the text of each of the command's files, keyed by its path in the code's folder."""
    files = {ENTRY_SCRIPT: _ENTRY_SCRIPT_TEXT, f"{_PACKAGE}/__init__.py": ""}
    for part in ("module_utils", "plugin_utils"):
        files |= {f"{_PACKAGE}/{part}/__init__.py": "", **read_sources(_PLUGINS / part, f"{_PACKAGE}/{part}/")}
    return {name: text for name, text in files.items() if not name.startswith(_NOT_ON_A_NODE)}


def packed_code() -> str:
    return packed_once("command", _code)


def command_release() -> store.CommandRelease:
    """Return the name of the node's folder for this code, and the roles' defaults. They are computed once per run."""
    if not store.COMMAND_RELEASE.exists():
        with store.locked("command-release"):
            if not store.COMMAND_RELEASE.exists():
                defaults: Json = {}
                for path in _PLUGINS.parent.glob("roles/*/defaults/main.yml"):
                    defaults |= yaml.safe_load(path.read_text(encoding="utf-8")) or {}
                store.COMMAND_RELEASE.write(store.CommandRelease(code_folder_name(_code()), defaults))
    return store.COMMAND_RELEASE.require()


def configured_command_path(variables: Variables) -> str | None:
    """Return the path in gpu_runtime_command, or None if that variable is just true or false."""
    given = variables.get("gpu_runtime_command", False)
    with contextlib.suppress(BadInput):
        parse_boolean(given, "")
        return None
    return str(given)


def _is_installed_variable(name: str) -> bool:
    # gpu_runtime_path is not sent. The node fills it in, so that an update keeps the path that the playbook setup used.
    return is_for_the_node(name) and name != RUNTIME_PATH_VARIABLE


def _values_without_extra_vars(action: Action) -> Json:
    """Return the variables to install, with the values that they have without -e. A value from -e is for one run."""
    overridden = list(filter(_is_installed_variable, action.extra_names))
    variables = action.variables_without_extra(overridden) if overridden else action.variables
    without_any_extra = functools.cache(lambda: action.variables_without_extra(action.extra_names))
    values = {}
    for name in filter(_is_installed_variable, variables.names("gpu_")):
        raw_value = variables.untemplated(name)
        try:
            is_template = any(start in str(to_plain(raw_value)) for start in ("{{", "{%"))
            values[name] = (without_any_extra() if is_template else variables).templated(raw_value)
        except AnsibleUndefinedVariable:  # The template needs a variable that only -e gives, as with -e @secrets.yml.
            values[name] = variables.templated(raw_value)
    return values


def host_settings(action: Action) -> Json:
    """Return the settings to install on this host. Raises AnsibleError for a template that cannot be filled in."""
    # Leave out values that equal a role's default. A play sees only its own roles' defaults, so the playbooks setup and
    # patrol would otherwise compute different settings, and each would take the other's for outdated.
    defaults = command_release().role_defaults
    values = {
        name: None if value == "" else value
        for name, value in _values_without_extra_vars(action).items()
        if name not in defaults or value not in (defaults[name], None, "")
    }
    return dict(from_json(to_json({"host": action.host, "variables": values})))


def variables_not_installed(action: Action, settings: Json) -> list[str]:
    """Return the names of the variables whose value in this run differs from the installed value, as after -e."""
    names, defaults = filter(_is_installed_variable, action.variables.names("gpu_")), command_release().role_defaults
    installed = Variables(defaults | settings["variables"], lambda value: value)
    return [name for name in names if from_json(to_json(action.variables.get(name))) != installed.get(name)]


def validated_content(settings: Json) -> Json:
    """Return a CommandContent without the key `code`. Raises BadInput for settings that would break a prolog later."""
    values = settings["variables"] | {"gpu_gate_scheduler": "slurm"}
    variables = Variables(values, lambda value: value)
    plan = make_plan(variables, "validate", 0, False, lambda _message: None)
    read_gate_settings(variables, settings["host"], lambda _message: None)
    variables.flag("gpu_hooks_observe_only", False)
    pythons = [options["python"] for options in plan["probes"].values() if options.get("python")]
    return {"settings": settings, "host_root": plan["host_root"], "pythons": pythons}
