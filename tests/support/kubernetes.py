"""A real kube-apiserver and its etcd on high ports of the loopback interface. Node objects need no kubelet."""

import json
import secrets
import shutil
import subprocess
import time
from pathlib import Path

from tests.support.sshd import free_port

TOOLS = {name: shutil.which(name) for name in ("etcd", "kube-apiserver", "kubectl", "openssl")}


class Kubernetes:
    def __init__(self, root):
        self.root, self._processes = Path(root), []
        self.root.mkdir(parents=True, exist_ok=True)
        self._port = free_port()
        tokens = {"admin": secrets.token_hex(16), "reader": secrets.token_hex(16)}
        (self.root / "tokens").write_text(f"{tokens['admin']},admin,1,system:masters\n{tokens['reader']},reader,2\n")
        cluster = {"server": f"https://127.0.0.1:{self._port}", "certificate-authority": f"{self.root}/apiserver.crt"}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": name, "user": {"token": token}} for name, token in tokens.items()],
            "contexts": [{"name": name, "context": {"cluster": "test", "user": name}} for name in tokens],
            "current-context": "admin",
        }
        (self.root / "config").write_text(json.dumps(config))
        self.command = [TOOLS["kubectl"], f"--kubeconfig={self.root}/config", f"--cache-dir={self.root}/cache"]

    @property
    def gate_vars(self):
        return {"gpu_gate_scheduler": "kubernetes", "gpu_gate_kubectl": self.command}

    def kubectl(self, *arguments, given=""):
        return subprocess.run(
            [*self.command, *arguments], input=given, stdout=subprocess.PIPE, text=True, check=True
        ).stdout

    def add_nodes(self, **specs):
        nodes = [
            {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "spec": specs[name]} for name in specs
        ]
        self.kubectl("create", "--validate=false", "-f", "-", given="\n".join(map(json.dumps, nodes)))

    def job_on(self, node, resource="nvidia.com/gpu"):
        """Return a command that creates a pod on the node, as if the scheduler had placed it there."""
        container = {"name": "job", "image": "job", "resources": {"limits": {resource: "1"}}}
        spec = {"nodeName": node, "containers": [container]}
        path = self.root / f"pod-{node}.json"
        path.write_text(json.dumps({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": node}, "spec": spec}))
        return [*self.command, "create", "--validate=false", "-f", str(path)]

    def allocate(self, node, resource="nvidia.com/gpu"):
        return subprocess.run(self.job_on(node, resource), stdout=subprocess.DEVNULL).returncode == 0

    def nodes(self):
        return {
            node["metadata"]["name"]: node for node in json.loads(self.kubectl("get", "nodes", "-o", "json"))["items"]
        }

    def _start(self, tool, **options):
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
        with (self.root / "log").open("a") as log:
            self._processes.append(subprocess.Popen([TOOLS[tool], *flags], stdout=log, stderr=log))

    def __enter__(self):
        key, store, peer = self.root / "accounts.key", *(f"http://127.0.0.1:{free_port()}" for _ in range(2))
        subprocess.run([TOOLS["openssl"], "genrsa", "-out", key, "2048"], capture_output=True, check=True)
        self._start(
            "etcd",
            data_dir=self.root / "etcd",
            listen_client_urls=store,
            advertise_client_urls=store,
            listen_peer_urls=peer,
            initial_advertise_peer_urls=peer,
            initial_cluster=f"default={peer}",
            unsafe_no_fsync="true",
        )
        self._start(
            "kube-apiserver",
            etcd_servers=store,
            bind_address="127.0.0.1",
            advertise_address="127.0.0.1",
            secure_port=self._port,
            endpoint_reconciler_type="none",
            cert_dir=self.root,
            token_auth_file=self.root / "tokens",
            authorization_mode="RBAC",
            service_account_key_file=key,
            service_account_signing_key_file=key,
            service_account_issuer="https://127.0.0.1",
            service_cluster_ip_range="10.0.0.0/24",
            # No controller manager runs here to lift the not-ready taint or to make a pod's service account.
            disable_admission_plugins="TaintNodesByCondition,ServiceAccount",
        )
        for _ in range(240):
            if subprocess.run([*self.command, "get", "--raw=/readyz"], input=b"", capture_output=True).returncode == 0:
                return self
            if any(process.poll() is not None for process in self._processes):
                break
            time.sleep(0.5)
        self.__exit__()
        raise RuntimeError(f"kube-apiserver did not start: {(self.root / 'log').read_text()[-3000:]}")

    def __exit__(self, *_error):
        for process in reversed(self._processes):
            process.kill()
            process.wait()
