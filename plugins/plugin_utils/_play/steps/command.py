"""The step that installs the node command, together with the host's settings."""

from __future__ import annotations

import contextlib
from pathlib import Path

import yaml

from ....module_utils._core.input import BadInput, parse_boolean
from ....module_utils._core.untyped import Json
from ....module_utils._runner.job.packing import pack
from ....module_utils._runtime.command import ENTRY
from ....module_utils._worker.bootstrap import CODE_PATH
from ..._command.config import is_for_the_node
from ..._settings.plan import make_plan
from ..node_action import NodeAction
from ..shipment import packed_once, sources

_LIMIT_S = 300
_PACKAGE = "fleetcheck_command"
_NOT_ON_A_NODE = tuple(f"{_PACKAGE}/plugin_utils/{name}/" for name in ("_play", "_gate", "_store", "_report/page"))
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
    plugins = Path(CODE_PATH).parent
    files = {ENTRY: _ENTRY, f"{_PACKAGE}/__init__.py": "", **sources(Path(yaml.__file__).parent, "yaml/")}
    for part in ("module_utils", "plugin_utils"):
        files |= {f"{_PACKAGE}/{part}/__init__.py": "", **sources(plugins / part, f"{_PACKAGE}/{part}/")}
    return {name: text for name, text in files.items() if not name.startswith(_NOT_ON_A_NODE)}


def install_command(action: NodeAction) -> Json:
    variables, path = action.variables, action.variables.get("gpu_runtime_command", False)
    with contextlib.suppress(BadInput):
        if not parse_boolean(path, ""):
            return {"skipped": True}
        path = None
    # This refuses bad settings, which a prolog must not be the first to notice.
    plan = make_plan(variables, "validate", 0, False, lambda _message: None)
    names = list(filter(is_for_the_node, variables.names("gpu_")))
    settings = {
        "host": action.host,
        "variables": {name: variables.get(name) for name in names},
        "extra": [name for name in names if name in action.extra_names],
    }
    own_pythons = [options["python"] for options in plan["probes"].values() if options.get("python")]
    # In check mode the step before has not built the environment that would hold the libraries.
    unbuilt = action.check_mode and variables.flag("gpu_runtime_install", True)
    options = {"settings": pack([settings]), "path": path, "pythons": own_pythons, "libraries_will_come": unbuilt}
    code, runtime_path = packed_once("command", _code), plan["runtime"]["path"]
    return action.call(_LIMIT_S, step="install_command", code=code, options=options, runtime_path=runtime_path)
