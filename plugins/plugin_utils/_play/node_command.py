"""What is installed as the node command: its code, and a host's settings. Set-up and a refresh install the same."""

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
_NOT_ON_A_NODE = tuple(f"{_PACKAGE}/plugin_utils/{name}/" for name in ("_play", "_alerts", "_store", "_report/page"))
_ENTRY = f"""\
import os, sys
here = os.path.dirname(os.path.abspath(__file__))
sys.path.insert(0, here)
end = sys.argv.index("--")  # Before it, the launcher names the folders of the libraries.
sys.path += sys.argv[1:end]
sys.dont_write_bytecode = True
try:
    from {_PACKAGE}.module_utils._core.bytecode import cache_bytecode
    cache_bytecode("{_PACKAGE}.", "yaml.")
    from {_PACKAGE}.plugin_utils._command.main import main
except Exception as error:  # Python's own exit code would read as a failed GPU.
    print("fleetcheck-gpu: It is damaged; run the playbook setup again.", repr(error), file=sys.stderr)
    sys.exit(2)
main(sys.argv[end + 1 :], installed_in=os.path.dirname(here))
"""


def _code() -> dict[str, str]:
    """A node need not have PyYAML, so it gets the controller's, which also runs without its C part."""
    files = {ENTRY_SCRIPT: _ENTRY, f"{_PACKAGE}/__init__.py": "", **read_sources(Path(yaml.__file__).parent, "yaml/")}
    for part in ("module_utils", "plugin_utils"):
        files |= {f"{_PACKAGE}/{part}/__init__.py": "", **read_sources(_PLUGINS / part, f"{_PACKAGE}/{part}/")}
    return {name: text for name, text in files.items() if not name.startswith(_NOT_ON_A_NODE)}


def packed_code() -> str:
    return packed_once("command", _code)


def command_release() -> store.CommandRelease:
    """It is the same for all hosts, so only one fork works it out."""
    if not store.COMMAND_RELEASE.exists():
        with store.locked("command-release"):
            if not store.COMMAND_RELEASE.exists():
                defaults: Json = {}
                for path in _PLUGINS.parent.glob("roles/*/defaults/main.yml"):
                    defaults |= yaml.safe_load(path.read_text(encoding="utf-8")) or {}
                store.COMMAND_RELEASE.write(store.CommandRelease(code_folder_name(_code()), defaults))
    return store.COMMAND_RELEASE.require()


def configured_command_path(variables: Variables) -> str | None:
    """gpu_runtime_command, unless it is only true or false."""
    given = variables.get("gpu_runtime_command", False)
    with contextlib.suppress(BadInput):
        parse_boolean(given, "")
        return None
    return str(given)


def _is_installed(name: str) -> bool:
    return (
        is_for_the_node(name) and name != RUNTIME_PATH_VARIABLE
    )  # The node adds that, as it knows where the command is.


def _lasting_values(action: Action) -> Json:
    """As they are without -e, which is for one run."""
    given = list(filter(_is_installed, action.extra_names))
    variables = action.variables_without_extra(given) if given else action.variables
    without_any_extra = functools.cache(lambda: action.variables_without_extra(action.extra_names))
    values = {}
    for name in filter(_is_installed, variables.names("gpu_")):
        written = variables.untemplated(name)
        try:
            is_a_template = any(start in str(to_plain(written)) for start in ("{{", "{%"))
            values[name] = (without_any_extra() if is_a_template else variables).templated(written)
        except AnsibleUndefinedVariable:  # The inventory asks for what only -e has, as with -e @secrets.yml.
            values[name] = variables.templated(written)
    return values


def host_settings(action: Action) -> Json:
    """Raises AnsibleError for a template that cannot be filled in."""
    # A play sees only the defaults of its own roles, and all plays must come to the same settings.
    defaults = command_release().role_defaults
    values = {
        name: None if value == "" else value
        for name, value in _lasting_values(action).items()
        if name not in defaults or value not in (defaults[name], None, "")
    }
    return dict(from_json(to_json({"host": action.host, "variables": values})))


def variables_not_installed(action: Action, settings: Json) -> list[str]:
    """The variables whose value in this run is not the one that is installed."""
    names, defaults = filter(_is_installed, action.variables.names("gpu_")), command_release().role_defaults
    installed = Variables(defaults | settings["variables"], lambda value: value)
    return [name for name in names if from_json(to_json(action.variables.get(name))) != installed.get(name)]


def validated_content(settings: Json) -> Json:
    """All of a `Content` but the code. It refuses bad settings, which a prolog must not be the first to notice."""
    values = settings["variables"] | {"gpu_gate_scheduler": "slurm"}
    variables = Variables(values, lambda value: value)
    plan = make_plan(variables, "validate", 0, False, lambda _message: None)
    read_gate_settings(variables, settings["host"], lambda _message: None)
    variables.flag("gpu_hooks_observe_only", False)
    pythons = [options["python"] for options in plan["probes"].values() if options.get("python")]
    return {"settings": settings, "host_root": plan["host_root"], "pythons": pythons}
