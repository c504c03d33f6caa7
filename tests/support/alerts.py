"""A server on loopback that takes notices, and a reader of fleet.prom."""

import http.server
import json
import threading

from prometheus_client.parser import text_string_to_metric_families

from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._alerts.metrics import declared_families

PASSWORD = "hunter2-Zq9"


class Inbox:
    """An HTTP server with any number of named addresses.

    An address whose name is in `broken` answers with an error. An address in `silent` never answers.
    """

    def __init__(self):
        self.broken, self.silent, self._received, self._closing = set(), set(), [], threading.Event()
        inbox = self

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_POST(self):
                name, notice = self.path.split("/")[1], json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                if name in inbox.silent:
                    inbox._closing.wait()
                    return
                if name not in inbox.broken:
                    inbox._received.append((name, notice))
                self.send_response(500 if name in inbox.broken else 200)
                self.send_header("Content-Length", "0")
                self.end_headers()

            def log_message(self, *_arguments):
                pass

        self._server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)

    def address(self, name):
        return f"json://ops:{PASSWORD}@127.0.0.1:{self._server.server_port}/{name}/{PASSWORD}?rto=600"

    def take(self):
        """Return (address name, notice) for each notice that has arrived since the last call."""
        received, self._received = self._received, []
        return sorted(received, key=lambda pair: pair[0])

    def titles(self):
        return [(name, notice["title"]) for name, notice in self.take()]

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_error):
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()


def series(report_dir, name):
    """Return one metric's values in fleet.prom, keyed by host.

    If the metric has more labels, a key is a tuple: the host, then those labels' values in order of label name.
    """
    values = {}
    for family in text_string_to_metric_families((report_dir / "fleet.prom").read_text()):
        if family.name != f"fleetcheck_fleet_{name}":
            continue
        for sample in family.samples:
            assert set(sample.labels) == set(declared_families()[family.name].labels)
            host, others = sample.labels.get("host"), sorted(sample.labels.keys() - {"host"})
            key = (host, *(sample.labels[label] for label in others)) if others else host
            values[key] = sample.value
    return values


def verdicts(report_dir):
    return {host: status for (host, status), value in series(report_dir, "node_status").items() if value}


def gate_event(host, decision, **fields):
    """Return the gate's result for a host. `decision` is "admitted", "held", "deferred" or "not gated"."""
    result = {"admitted": decision == "admitted", "deferred": decision == "deferred", "undecided": False}
    result |= {"needs_retest": decision == "held", "trouble": "No." if decision == "not gated" else None}
    result |= {"status": "pass", "reason": None, "must_pass": None, "node": host, "scheduler": "slurm", "changes": []}
    result |= {"over_limit": False, "shared_fault": None, "last_load": None, "overdue": False}
    return {"event": "gate", "host": host, "gate": result | fields}


def add_gate_result(recording, host, decision, **fields):
    recording.add([gate_event(host, decision, **fields)])
