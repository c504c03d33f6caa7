"""How stand-in ranks meet: over loopback, at a thread in the process that made their id."""

import json
import socket
import threading


class PeerIsGone(Exception):
    pass


def _relay(listener):
    """Each time that all ranks have said something, all hear what all said. When one leaves, all are cut off."""
    lines, said = [], []
    while not said or len(said) < said[0]["ranks"]:
        connection = listener.accept()[0]
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        lines.append(connection.makefile("rw", buffering=1))
        connection.close()
        said.append(json.loads(lines[-1].readline()))
    listener.close()
    try:
        while True:
            answer = json.dumps(sorted(said, key=lambda each: each["rank"])) + "\n"
            for line in lines:
                line.write(answer)
                line.flush()
            said = [json.loads(line.readline()) for line in lines]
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
