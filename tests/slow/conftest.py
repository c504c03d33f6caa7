import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.support.kubernetes import TOOLS, Kubernetes


@pytest.fixture(scope="module")
def browser(need):
    need(shutil.which("chromium"), "Chromium (Debian: chromium)")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture(scope="module")
def api_server(need, tmp_path_factory):
    need(all(TOOLS.values()), "etcd, kube-apiserver and kubectl (conda-forge), and openssl, on PATH")
    with Kubernetes(tmp_path_factory.mktemp("kubernetes")) as running:
        yield running
