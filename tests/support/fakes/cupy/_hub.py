"""Connects stand-in ranks over loopback. A thread in the process that made their NCCL id relays their messages."""

import json
import socket
import threading


class PeerIsGone(Exception):
    pass


def _relay(listener):
    """Wait for a message from every rank, send all the messages to all, and repeat. If one rank leaves, drop all."""
    lines, messages = [], []
    while not messages or len(messages) < messages[0]["ranks"]:
        connection = listener.accept()[0]
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        lines.append(connection.makefile("rw", buffering=1))
        connection.close()
        messages.append(json.loads(lines[-1].readline()))
    listener.close()
    try:
        while True:
            answer = json.dumps(sorted(messages, key=lambda message: message["rank"])) + "\n"
            for line in lines:
                line.write(answer)
                line.flush()
            messages = [json.loads(line.readline()) for line in lines]
    except (OSError, ValueError):
        lines.clear()


def open_hub():
    listener = socket.create_server(("127.0.0.1", 0))
    threading.Thread(target=_relay, args=[listener], daemon=True).start()
    return listener.getsockname()[1]


class Line:
    def __init__(self, port):
        try:
            connection = socket.create_connection(("127.0.0.1", port))
        except OSError:
            raise PeerIsGone from None
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._file = connection.makefile("rw", buffering=1)

    def exchange(self, message):
        try:
            self._file.write(json.dumps(message) + "\n")
            self._file.flush()
            return json.loads(self._file.readline())
        except (OSError, ValueError):
            raise PeerIsGone from None
