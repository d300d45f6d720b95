import uuid
from contextlib import contextmanager

import pytest

from tests.browser import chromium
from tests.browser.lab import open_lab, serve


@pytest.fixture(scope="module")
def browser():
    with chromium.launch() as browser:
        yield browser


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with serve(tmp_path_factory.mktemp("lab")) as server:
        yield server


@contextmanager
def without_page_errors(lab):
    failures = []

    def note(error):
        failures.append(error.stack or "")

    lab.page.on("pageerror", note)
    yield
    lab.page.remove_listener("pageerror", note)
    assert [stack for stack in failures if "/extensions/nbdl/" in stack] == []


@pytest.fixture
def lab(browser, server):
    """A new page, for the test to `visit` with."""
    server.set_settings("nbdl:panel")
    with open_lab(browser, server) as lab, without_page_errors(lab):
        yield lab


@pytest.fixture(scope="module")
def loaded(browser, server):
    server.set_settings("nbdl:panel")
    with open_lab(browser, server) as lab:
        lab.page.goto(f"{server.url}lab/workspaces/{uuid.uuid4().hex}?token={server.token}")
        lab.page.locator(".jp-Launcher").wait_for()
        lab.page.locator("#jupyterlab-splash").wait_for(state="detached")
        yield lab


@pytest.fixture
def shared_lab(loaded):
    """A page that the module's tests share, because loading one takes seconds. Each `open`s its notebooks."""
    with without_page_errors(loaded):
        yield loaded
    loaded.close_all()
