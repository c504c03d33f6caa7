"""Runs in the guest: runs shell commands from a serial port. Each request and each answer is one line of JSON."""

import json
import os
import subprocess
import sys
import tempfile

if os.path.exists(sys.argv[2]):
    subprocess.call(["sh", sys.argv[2]])
with open(sys.argv[1], "r+b", buffering=0) as port:
    requests, answers = (open(port.fileno(), mode, closefd=False) for mode in ("r", "w"))  # noqa: SIM115
    print("{}", file=answers, flush=True)
    for line in requests:
        # Files, not pipes: a process that the command leaves behind would hold a pipe open.
        with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
            code = subprocess.call(json.loads(line), shell=True, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr)
            answer = {"returncode": code}
            for name, file in (("stdout", stdout), ("stderr", stderr)):
                file.seek(0)
                answer[name] = file.read().decode(errors="replace")
        print(json.dumps(answer), file=answers, flush=True)
