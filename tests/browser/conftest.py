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


@pytest.fixture
def lab(browser, server):
    server.set_settings("nbdl:panel")
    with open_lab(browser, server) as lab:
        failures = []
        lab.page.on("pageerror", lambda error: failures.append(error.stack or ""))
        yield lab
        assert [stack for stack in failures if "/extensions/nbdl/" in stack] == []
