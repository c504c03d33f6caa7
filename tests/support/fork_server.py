"""Runs the collection's modules in forks of one Python, which has made their slow imports once.

Most of a module's time goes into those imports, and the tests make thousands of calls. startup/sitecustomize.py hands
a call over, with its arguments, environment and streams. The probe job and the workers are always new processes,
and so is a module over ssh.
"""

import contextlib
import gc
import importlib
import marshal
import os
import runpy
import select
import signal
import socket
import sys
import threading

import fork_client

_LONGEST_REQUEST = 1 << 20
_PLUGINS = "ansible_collections.fleetcheck.gpu.plugins"
_IMPORTS = (
    f"{_PLUGINS}.modules.gpu_node_step",
    f"{_PLUGINS}.module_utils._probes.catalog",
    f"{_PLUGINS}.module_utils._runner.module",
    "zipfile",
)


def accept_in_a_fork():
    """Return a client's connection, in a new fork for each. The server itself exits when its input is closed."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(fork_client.address())
        listener.listen()
        print("ready", flush=True)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel then reaps the forks.
        while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
            client = listener.accept()[0]
            if not os.fork():
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                return client
            client.close()
    sys.exit()


def watch(pid, client):
    """Tell the client the module's process id and then its exit status. If the client is killed, kill the module."""

    def kill_after_the_client():
        with contextlib.suppress(ConnectionError):
            client.recv(1)
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)

    threading.Thread(target=kill_after_the_client).start()
    with contextlib.suppress(ConnectionError):
        client.send(b"%d" % pid)
    status = os.waitstatus_to_exitcode(os.wait()[1])
    with contextlib.suppress(ConnectionError):
        client.send(b"%d" % status)
    os._exit(0)


def forget(package):
    for name in [name for name in sys.modules if name.startswith(package)]:
        del sys.modules[name]


def run(arguments):
    if arguments[0] == "-m":
        sys.argv = arguments[1:]
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        # A probe's module starts its workers from the zip that Ansible sent, so it must import the collection from
        # there. gpu_node_step starts only code that it gets as an option.
        forget(f"{_PLUGINS}.modules" if arguments[0].endswith("_gpu_node_step.py") else "ansible_collections")
        sys.argv = arguments
        runpy.run_path(sys.argv[0], run_name="__main__")


def main():
    for name in _IMPORTS:
        importlib.import_module(name)
    gc.freeze()  # A collection would touch, and so copy, every page that the fork shares with the server.
    with accept_in_a_fork() as client:
        request, streams, *_ = socket.recv_fds(client, _LONGEST_REQUEST, 3)
        arguments, environment, folder, umask = marshal.loads(request)
        if pid := os.fork():
            for stream in streams:
                os.close(stream)
            watch(pid, client)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    os.umask(umask)
    run(arguments)


if __name__ == "__main__":
    main()
