"""What the callback tells the actions. They run in forks of its process, so they see these as they were at the fork."""

from __future__ import annotations

import secrets

from .._runs.folder import new_run_id
from .recording import Recording

callback_on = False
run_id = new_run_id()  # The callback puts its folder's name here.
recording: Recording | None = None
cannot_record: str | None = None
# Tells this controller's jobs from those of another that started in the same second.
token = secrets.token_hex(8)
