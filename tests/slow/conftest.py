import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.support.guest import machine
from tests.support.guest.node import START_FORK_SERVER, GuestNode, prepare
from tests.support.kubernetes import TOOLS, Kubernetes


@pytest.fixture(scope="module")
def browser(need):
    # The full browser starts its own user interface for each page, which costs more than the test.
    shell = shutil.which("chromium-headless-shell")
    need(shell, "Chromium's headless shell (Debian: chromium-headless-shell)")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shell)


@pytest.fixture
def open_page(browser, folder):
    """Return a function that opens report.html. The test fails if the page logs, raises or loads another file."""
    trouble, pages = [], []

    def opened(fragment="", within=folder, **options):
        pages.append(page := browser.new_page(**options))
        page.on("console", lambda message: trouble.append(message.text))
        page.on("pageerror", trouble.append)
        page.on("request", lambda request: request.is_navigation_request() or trouble.append(request.url))
        page.goto((within / "report.html").as_uri() + fragment)
        return page

    yield opened
    for page in pages:
        page.close()
    assert trouble == []


@pytest.fixture(scope="module")
def api_server(need, tmp_path_factory):
    need(all(TOOLS.values()), "etcd, kube-apiserver and kubectl (conda-forge), and openssl, on PATH")
    with Kubernetes(tmp_path_factory.mktemp("kubernetes")) as running:
        yield running


@pytest.fixture(scope="session")
def booted_guest(need, tmp_path_factory):
    """The QEMU guest, and the command's verdict on it before any test has put a fault into its kernel log."""
    need(machine.can_run(), machine.NEEDS)
    with machine.Guest(tmp_path_factory.mktemp("guest")) as running:
        prepare(running, START_FORK_SERVER)
        yield running, GuestNode(running).verdict()


@pytest.fixture
def at_boot(booted_guest):
    return booted_guest[1]


@pytest.fixture
def guest(booted_guest):
    """The tests share this guest, so each must undo what it does to the devices."""
    return booted_guest[0]


@pytest.fixture
def guest_node(guest):
    return GuestNode(guest)
