"""Runs in the guest: runs the commands that connection/guest.py leaves in a shared folder, as sshd would."""

import contextlib
import subprocess
import sys
import threading
import time
from pathlib import Path


def publish(path, text):
    draft = path.with_suffix(".draft")
    draft.write_text(text)
    draft.replace(path)


def answer(call):
    with contextlib.ExitStack() as files:
        streams = {
            name: files.enter_context(call.with_suffix(f".{name}").open(mode))
            for name, mode in (("stdin", "rb"), ("stdout", "wb"), ("stderr", "wb"))
        }
        status = subprocess.call(call.read_text(), shell=True, **streams)
    publish(call.with_suffix(".status"), str(status))


folder = Path(sys.argv[1])
for stale in folder.glob("*.waiting"):  # These calls came while the guest was down.
    stale.unlink(missing_ok=True)
publish(folder / "boot", Path("/proc/sys/kernel/random/boot_id").read_text().strip())
while True:
    for waiting in folder.glob("*.waiting"):
        with contextlib.suppress(FileNotFoundError):  # The caller has given up.
            threading.Thread(target=answer, args=[waiting.rename(waiting.with_suffix(".taken"))]).start()
    time.sleep(0.3)
