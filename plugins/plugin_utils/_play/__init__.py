"""All that needs a running play. Every plugin on the controller imports this first."""

import gc

from ansible.errors import AnsibleError

from ...module_utils._core.bytecode import cache_bytecode
from .._settings.libraries import missing_libraries

_PLUGINS = __name__.rsplit(".", 2)[0]
cache_bytecode(f"{_PLUGINS}.module_utils._", f"{_PLUGINS}.plugin_utils._")
gc.freeze()  # Otherwise our imports would have the collector go through all of Ansible's objects, several times.

if _missing := missing_libraries():
    raise AnsibleError(_missing)
