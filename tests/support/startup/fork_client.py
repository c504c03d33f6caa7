"""Asks tests/support/fork_server.py to run a module in this process's place. It imports little, to start quickly."""

import _imp
import _signal
import _socket
import marshal
import os
import sys

VARIABLE = "FLEETCHECK_TEST_FORK_SERVER"  # the folder of the server's socket
_PASSED_ON = (_signal.SIGHUP, _signal.SIGINT, _signal.SIGTERM)
_READ_AT_START = ("PYTHON", "LD_", "LANG", "LC_", "TZ", "ANSIBLE_COLLECTIONS_PATH")


def address():
    """Return the path of the socket of a server that was started as this process was.

    The name depends on what a fork of the server cannot take over. So a module that runs with another Python or
    collection, as another user, in a namespace or under other limits finds no server.
    """
    variables = sorted(item for item in os.environ.items() if item[0].startswith(_READ_AT_START))
    namespaces = [os.readlink(f"/proc/self/ns/{kind}") for kind in ("mnt", "net", "pid", "user", "uts")]
    with open("/proc/self/limits") as limits:
        start = (sys.executable, sys.flags, os.geteuid(), os.sched_getaffinity(0), variables, namespaces, limits.read())
    return f"{os.environ[VARIABLE]}/{_imp.source_hash(0, repr(start).encode()).hex()}"


def hand_over(arguments):
    """Have the server run Python's `arguments`, and exit with their status. Return if there is no such server."""
    server = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
    try:
        server.connect(address())
    except OSError:
        server.close()
        return
    streams = b"".join(number.to_bytes(4, sys.byteorder) for number in (0, 1, 2))
    request = marshal.dumps((arguments, dict(os.environ), os.getcwd(), os.umask(0)))
    _signal.pthread_sigmask(_signal.SIG_BLOCK, _PASSED_ON)  # until the module's process id is known
    server.sendmsg([request], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, streams)])
    pid = int(server.recv(16))
    for number in _PASSED_ON:
        _signal.signal(number, lambda number, _frame: os.kill(pid, number))
    _signal.pthread_sigmask(_signal.SIG_UNBLOCK, _PASSED_ON)
    status = int(server.recv(16))
    if -status in _PASSED_ON:
        _signal.signal(-status, _signal.SIG_DFL)
    if status < 0:
        os.kill(os.getpid(), -status)
    os._exit(status)
