"""Everything that needs a running play: the actions and their steps, and what the callback records.

Every plugin on the controller imports this package first, so a missing library is reported here.
"""

from ansible.errors import AnsibleError

from .._settings.libraries import missing_libraries

if _missing := missing_libraries():
    raise AnsibleError(_missing)
